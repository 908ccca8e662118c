//! Keeps one run's record from its first line to its seal: signs and syncs it as it grows, and hands
//! it to witnesses, collectors and the archive. None of that is on a connection's path.

mod anchor;
mod courier;
mod desk;
mod export;
mod job_page;
mod keeper;
mod otel;
mod retry_after;
mod telemetry;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use courier::Courier;
use desk::Desk;
pub use export::{Receipt, export, export_endpoint};
use job_page::JobPage;
use policy::{Mistake, Policy};
use record::{Contents, Delivery, Event, Key, Runs, Totals, Writer};
use settings::Reach;

use crate::{Ledger, lock, variable};

const ARCHIVE: &str = "evidence.zip";

pub struct Recorder {
    desk: Arc<Desk>,
    /// `None` once the record has ended.
    outlets: Mutex<Option<Outlets>>,
}

struct Outlets {
    settings: policy::Record,
    anchors: Vec<Courier>,
    collectors: Vec<Courier>,
    job_page: Option<JobPage>,
}

impl Recorder {
    /// Half of the second within which a line is signed and on the disk. The other half is the disk's.
    pub const TICK: std::time::Duration = std::time::Duration::from_millis(500);

    /// Starts a record with `start`. `open` makes the ledger through which all later lines go. The caller
    /// must [`tend`](Self::tend) it within a tick.
    pub fn begin(
        reach: &Reach,
        policy: &Policy,
        start: &Event<'_>,
        open: impl FnOnce(Writer) -> Arc<Ledger>,
    ) -> Result<Self, Mistake> {
        let key = Arc::new(Key::find_or_make(&reach.places.state)?);
        let id = record::new_id().map_err(|error| unavailable(reach, &error))?;
        Self::begin_as(reach, policy, (id, key), start, open)
    }

    /// The same with a given id and key.
    pub(crate) fn begin_as(
        reach: &Reach,
        policy: &Policy,
        (id, key): (String, Arc<Key>),
        start: &Event<'_>,
        open: impl FnOnce(Writer) -> Arc<Ledger>,
    ) -> Result<Self, Mistake> {
        let (runs, settings) = (Runs::new(&reach.places.state), policy.document().record.clone());
        let begun = runs.begin_as(id, key.clone(), settings.syncs(), start);
        let (run, writer) = begun.map_err(|error| unavailable(reach, &error))?;
        let desk = Arc::new(Desk::new(runs, run, key, writer.last_checkpoint(), open(writer)));
        if settings.seals() {
            desk.expect("seal", ARCHIVE);
        }
        match settings.exports().then(export_endpoint) {
            Some(Ok(endpoint)) => desk.expect("export", &endpoint.host),
            Some(Err(mistake)) => desk.report(Delivery::new("export", export::VARIABLE, Some(mistake.what))),
            None => {}
        }
        let outlets = Outlets {
            anchors: anchor::start(&desk, &settings),
            collectors: telemetry::start(&desk, policy, reach),
            job_page: (!reach.is_of_client()).then(|| JobPage::open(&desk, reach)).flatten(),
            settings,
        };
        Ok(Self { desk, outlets: Some(outlets).into() })
    }

    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.desk.ledger
    }

    /// Signs and syncs it once a tick, until it ends. The daemon calls `sign` and `sync` itself.
    pub fn tend(&self) {
        keeper::keep(&self.desk);
    }

    /// Signs what is new, and returns how many lines there are. `None` once the record has ended.
    pub fn sign(&self) -> Option<u64> {
        keeper::sign(&self.desk)
    }

    /// Waits until the disk has the lines so far.
    pub fn sync(&self) {
        let lines = self.desk.ledger.with_writer(|writer| writer.lines());
        lines
            .filter(|lines| *lines > self.desk.synced.load(Relaxed))
            .inspect(|lines| keeper::sync(&self.desk, *lines, false));
    }

    /// The kill switch's last step. If the run `is_ending`, its archive must wait for its last line.
    pub(crate) fn seal_now(&self, is_ending: bool) -> Result<(), String> {
        let (desk, mut outlets) = (&self.desk, lock(&self.outlets));
        outlets.as_mut().ok_or("the record has ended")?.settings.seal = Some(true);
        desk.ledger.with_writer(Writer::checkpoint).transpose().map_err(|error| error.to_string())?;
        if !is_ending {
            record::archive::seal(&desk.runs, &desk.run, &desk.key, &desk.run.folder.join(ARCHIVE))
                .map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    /// Writes `run.end` and the seal, and makes what the policy asks for of the record. Returns what the
    /// person must be told. Only the first call does anything.
    pub fn end(&self, status: i32, signal: Option<i32>) -> Vec<String> {
        self.end_with(|totals| Event::RunEnd { status, signal, totals })
    }

    pub(crate) fn end_with(&self, last: impl Fn(Totals) -> Event<'static>) -> Vec<String> {
        let Some(outlets) = lock(&self.outlets).take() else { return Vec::new() };
        // Asked first, so that a connection that closes meanwhile is not missing from both.
        let unclosed = self.ledger().with_writer(|writer| writer.unclosed()).unwrap_or(0);
        let (desk, totals) = (&self.desk, Totals { unclosed, ..self.ledger().summary().totals });
        desk.ledger.with_writer(|writer| writer.write_counts(true));
        // Before the seal, so that the record itself can say how these went.
        let _ = desk.end.set(last(totals));
        Courier::flush(outlets.anchors.iter().chain(&outlets.collectors));
        let end = last(totals);
        match desk.ledger.take_writer().map(|writer| desk.runs.seal(writer, &end)) {
            Some(Ok(seal)) => *lock(&desk.checkpoint) = seal,
            Some(Err(error)) => desk.report(Delivery::new("seal", "record.jsonl", Some(error.to_string()))),
            None => {}
        }
        Courier::flush(outlets.anchors.iter());

        let mut notes = Vec::from_iter(outlets.settings.seals().then(|| self.archive(&outlets.settings)).flatten());
        if let Some(page) = outlets.job_page {
            let proof = format!("Signed by the key {}", desk.key.public());
            let all = [&[proof], &notes[..], &desk.failures()].concat();
            page.write(desk, Contents::read(&desk.run.record(), u64::MAX).map(|contents| contents.markdown(&all)));
        }
        // A run that ended within its first tick and decided nothing is left to the kernel.
        let has_decided = matches!(end, Event::ChainEnd { .. }) || totals.connections + totals.refusals > 0;
        if !outlets.settings.syncs() && (has_decided || desk.synced.load(Relaxed) > 0) {
            keeper::sync(desk, u64::MAX, true);
        }
        notes.extend(desk.failures());
        notes
    }

    /// Seals an archive into the run's folder, and exports it if asked to. Returns what is missing.
    fn archive(&self, settings: &policy::Record) -> Option<String> {
        let (desk, path) = (&self.desk, self.desk.run.folder.join(ARCHIVE));
        let sealed = record::archive::seal(&desk.runs, &desk.run, &desk.key, &path).map_err(|error| error.to_string());
        let sha256 = sealed.as_ref().ok().map(|(_, sha256)| sha256.clone());
        desk.report(Delivery { sha256, ..Delivery::new("seal", ARCHIVE, sealed.as_ref().err().cloned()) });
        if let Some(Ok(endpoint)) = settings.exports().then(export_endpoint) {
            let file = sealed.as_ref().map_err(|_| "there is no archive".to_owned());
            let file = file.and_then(|_| std::fs::File::open(&path).map_err(|error| error.to_string()));
            desk.report(Receipt::delivery(&endpoint, &file.and_then(|file| export(&file, &endpoint))));
        }
        let missing = sealed.ok()?.0.missing;
        (!missing.is_empty()).then(|| format!("required evidence is missing: {}", missing.join(", ")))
    }
}

fn unavailable(reach: &Reach, error: &std::io::Error) -> Mistake {
    let what = format!("cannot start a record in {}: {error}", reach.places.state.display());
    Mistake::new(what, "check that the folder is writable and has room")
}

/// Two destinations on one host must not share a name, or one's success would hide the other's failure.
fn distinct_name(hosts: &mut Vec<String>, host: &str) -> String {
    hosts.push(host.into());
    match hosts.iter().filter(|earlier| *earlier == host).count() {
        1 => host.into(),
        number => format!("{host} ({number})"),
    }
}
