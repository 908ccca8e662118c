//! Whether a run's record verifies.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use config::Stamp;
use record::{FindError, Key, Run, Runs, Verified, Verifier};
use sandbox::lock;

use crate::background::Background;
use crate::display;

/// A growing record is verified again only after so many times as long as that took.
const PAUSE_FACTOR: u32 = 20;

#[derive(Default)]
pub(crate) struct Verifications(Mutex<HashMap<String, Background<Verification>>>);

#[derive(Clone)]
struct Verification {
    /// Of the record and the ledger, from before they were read.
    stamps: [Option<Stamp>; 2],
    was_live: bool,
    paused_until: Instant,
    finding: Finding,
}

#[derive(Clone)]
pub(crate) struct Finding {
    pub class: &'static str,
    pub word: &'static str,
    pub detail: String,
}

impl Finding {
    fn of(verified: Result<Verified, FindError>, is_live: bool) -> Self {
        let (class, word, detail) = match verified {
            Err(why) => ("refused", "Cannot be verified", why.to_string()),
            Ok(Verified { broken: Some(found), .. }) => ("refused", "Broken", format!("It is {found}.")),
            Ok(Verified { pruned: Some((time, _)), .. }) => ("event", "Pruned", format!("It was pruned at {time}.")),
            Ok(Verified { sealed: true, goes_on: true, lines, .. }) => {
                let signed = format!("All {} lines are as they were signed.", display::count(lines));
                ("allowed", "Holds so far", format!("{signed} The run goes on in another chain."))
            }
            Ok(Verified { sealed: true, lines, .. }) => (
                "allowed",
                "Intact",
                format!("All {} lines are as they were signed and sealed.", display::count(lines)),
            ),
            Ok(Verified { signed, .. }) => {
                let signed = format!("The first {} lines are as they were signed.", display::count(signed));
                match is_live {
                    true => ("allowed", "Holds so far", format!("{signed} It is sealed when the run ends.")),
                    false => ("held", "Unsealed", format!("{signed} Its supervisor died, so its end may be missing.")),
                }
            }
        };
        Self { class, word, detail: display::lines(&detail) }
    }
}

impl Verifications {
    /// `None` while it is being verified.
    pub(crate) fn finding(&self, state: &Path, run: &Run, is_live: bool) -> Option<Finding> {
        let runs = Runs::new(state);
        let stamps = [Stamp::of(&run.record()), Stamp::of(runs.ledger_file())];
        let background = lock(&self.0).entry(run.id.clone()).or_default().clone();
        let is_current = |check: &Verification| match is_live {
            true => check.stamps == stamps || Instant::now() < check.paused_until,
            false => check.stamps == stamps && !check.was_live,
        };
        if !background.latest().is_some_and(|check| is_current(&check)) {
            let (state, run) = (state.to_owned(), run.clone());
            background.renew(move || {
                let (began, own) = (Instant::now(), Key::find(&state).ok().flatten().map(|key| key.public()));
                let verified = Verifier { own, ..Verifier::default() }.run(&runs, &run);
                let finding = Finding::of(verified, is_live);
                Verification {
                    stamps,
                    was_live: is_live,
                    paused_until: Instant::now() + began.elapsed() * PAUSE_FACTOR,
                    finding,
                }
            });
        }
        // What was found of an ended run's record says nothing once that has changed.
        background
            .latest()
            .filter(|check| is_live || check.stamps[0] == stamps[0] && !check.was_live)
            .map(|check| check.finding)
    }
}
