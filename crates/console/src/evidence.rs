//! Whether a run's record verifies, and its archive.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Mutex;
use std::time::Instant;

use axum::extract::{Path, State};
use config::Stamp;
use record::{Key, Run, Runs, Verified, Verifier};

use crate::slow::Slow;
use crate::{Answer, Console, Problem, Shared, blocking, lock, words};

/// A growing record is verified again only after so many times as long as that took.
const REST: u32 = 20;

#[derive(Default)]
pub(crate) struct Checks(Mutex<HashMap<String, Slow<Check>>>);

#[derive(Clone)]
struct Check {
    /// Of the record and the ledger, from before they were read.
    stamps: [Option<Stamp>; 2],
    was_live: bool,
    rests_until: Instant,
    finding: Finding,
}

#[derive(Clone)]
pub(crate) struct Finding {
    pub class: &'static str,
    pub word: &'static str,
    pub detail: String,
}

impl Finding {
    fn of(verified: Result<Verified, String>, is_live: bool) -> Self {
        let (class, word, detail) = match verified {
            Err(why) => ("refused", "Cannot be verified", why),
            Ok(Verified { broken: Some(found), .. }) => ("refused", "Broken", format!("It is {found}.")),
            Ok(Verified { pruned: Some((time, _)), .. }) => ("event", "Pruned", format!("It was pruned at {time}.")),
            Ok(Verified { sealed: true, goes_on: true, lines, .. }) => {
                let signed = format!("All {} lines are as they were signed.", words::count(lines));
                ("allowed", "Holds so far", format!("{signed} The run goes on in another chain."))
            }
            Ok(Verified { sealed: true, lines, .. }) => {
                ("allowed", "Intact", format!("All {} lines are as they were signed and sealed.", words::count(lines)))
            }
            Ok(Verified { signed, .. }) => {
                let signed = format!("The first {} lines are as they were signed.", words::count(signed));
                match is_live {
                    true => ("allowed", "Holds so far", format!("{signed} It is sealed when the run ends.")),
                    false => ("held", "Unsealed", format!("{signed} Its supervisor died, so its end may be missing.")),
                }
            }
        };
        Self { class, word, detail: words::lines(&detail) }
    }
}

impl Console {
    /// `None` while it is being verified.
    pub(crate) fn finding(&self, run: &Run, is_live: bool) -> Option<Finding> {
        let [record, _, _, ledger, _] = self.runs.files_of(run);
        let stamps = [Stamp::of(&record), Stamp::of(&ledger)];
        let slow = lock(&self.checks.0).entry(run.id.clone()).or_default().clone();
        let stands = |check: &Check| match is_live {
            true => check.stamps == stamps || Instant::now() < check.rests_until,
            false => check.stamps == stamps && !check.was_live,
        };
        if !slow.latest().is_some_and(|check| stands(&check)) {
            let (state, run) = (self.places.state.clone(), run.clone());
            slow.renew(move || {
                let (began, own) = (Instant::now(), Key::find(&state).ok().flatten().map(|key| key.public()));
                let verified = Verifier { own, ..Verifier::default() }.run(&Runs::new(&state), &run);
                let finding = Finding::of(verified.map_err(|error| error.to_string()), is_live);
                Check { stamps, was_live: is_live, rests_until: Instant::now() + began.elapsed() * REST, finding }
            });
        }
        // What was found of an ended run's record says nothing once that has changed.
        slow.latest()
            .filter(|check| is_live || check.stamps[0] == stamps[0] && !check.was_live)
            .map(|check| check.finding)
    }

    /// The file has no name by the time it is returned, so nothing is left behind.
    fn archive(&self, run: &Run) -> Result<File, Problem> {
        let key = Key::find_or_make(&self.places.state).map_err(Problem::internal)?;
        let folder = tempfile::TempDir::with_prefix_in(".evidence", &self.places.state).map_err(Problem::internal)?;
        let path = folder.path().join("evidence.zip");
        record::archive::seal(&self.runs, run, &key, &path)
            .map_err(|error| Problem::refused(format!("run {} is not sealed into evidence: {error}", run.id)))?;
        File::open(path).map_err(Problem::internal)
    }
}

pub(crate) async fn download(State(console): Shared, Path(id): Path<String>) -> Answer {
    blocking(move || {
        let file = console.archive(&console.run(&id)?)?;
        crate::download(file, "application/zip", &format!("doorward-{id}.zip")).map_err(Problem::internal)
    })
    .await
}
