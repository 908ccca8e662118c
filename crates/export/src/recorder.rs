//! A record's life: its start, its checkpoints, its seal, and what is then made of it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use config::RunScope;
use policy::{Policy, UserError};
use record::{Delivery, Event, Key, RecordSummary, RunEnd, RunStart, Runs, SharedWriter, Writer};
use sandbox::lock;

use crate::exporter::Exporter;
use crate::job_page::JobPage;
use crate::shared_state::{DeliveryListener, SharedState};
use crate::upload::{self, Receipt, export, export_endpoint};
use crate::{DeliveryError, checkpoints, telemetry, witnesses};

const ARCHIVE: &str = "evidence.zip";

pub struct Recorder {
    shared: Arc<SharedState>,
    /// `None` once the record has ended.
    destinations: Mutex<Option<Destinations>>,
    /// It is one chain of a daemon's run, whose archive is made of all its chains when it is asked for.
    is_chain: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SealFailure {
    #[error("the record has ended")]
    Ended,
    #[error(transparent)]
    Checkpoint(#[from] std::io::Error),
    #[error(transparent)]
    Archive(#[from] record::archive::SealError),
}

struct Destinations {
    settings: policy::Record,
    anchors: Vec<Exporter>,
    collectors: Vec<Exporter>,
    job_page: Option<JobPage>,
}

impl Recorder {
    /// Starts a record. `open` makes the log through which all later lines go. Without a `key`, the state folder's
    /// signs. The caller must call [`Self::sign_periodically`] within a tick.
    pub fn begin<L: DeliveryListener + 'static>(
        run_scope: &RunScope,
        policy: &Policy,
        (id, key): (Option<String>, Option<Arc<Key>>),
        start: &RunStart,
        open: impl FnOnce(&str, Arc<SharedWriter>) -> Arc<L>,
    ) -> Result<(Self, Arc<L>), UserError> {
        let key = key.map_or_else(|| Key::find_or_make(&run_scope.places.state).map(Arc::new), Ok)?;
        let id = id.map_or_else(record::new_id, Ok).map_err(|error| unavailable(run_scope, &error))?;
        let (runs, settings) = (Runs::new(&run_scope.places.state), policy.document().record.clone());
        let begun = runs.begin_as(id, key.clone(), settings.syncs(), start);
        let (run, writer) = begun.map_err(|error| unavailable(run_scope, &error))?;
        let writer = Arc::new(SharedWriter::new(writer));
        let log = open(&run.id, writer.clone());
        let shared = Arc::new(SharedState::new(runs, run, key, writer, log.clone()));
        if settings.seals() {
            shared.expect("seal", ARCHIVE);
        }
        match settings.exports().then(export_endpoint) {
            Some(Ok(endpoint)) => shared.expect("export", &endpoint.host),
            Some(Err(error)) => shared.report(Delivery::new("export", upload::VARIABLE, Some(error.what))),
            None => {}
        }
        let destinations = Destinations {
            anchors: witnesses::start(&shared, &settings),
            collectors: telemetry::start(&shared, policy, run_scope),
            job_page: (!run_scope.is_of_client()).then(|| JobPage::open(&shared, run_scope)).flatten(),
            settings,
        };
        Ok((Self { shared, destinations: Some(destinations).into(), is_chain: run_scope.is_of_client() }, log))
    }

    /// Signs and syncs it once a tick, until it ends. The daemon calls `sign` and `sync` itself.
    pub fn sign_periodically(&self) {
        checkpoints::sign_periodically(&self.shared);
    }

    /// Signs what is new, and returns how many lines there are. `None` once the record has ended.
    pub fn sign(&self) -> Option<u64> {
        checkpoints::sign(&self.shared)
    }

    /// Waits until the disk has the lines so far.
    pub fn sync(&self) {
        let lines = self.shared.writer.with(|writer| writer.lines());
        lines
            .filter(|lines| *lines > self.shared.synced.load(Relaxed))
            .inspect(|lines| checkpoints::sync(&self.shared, *lines, false));
    }

    /// The kill switch's last step. If the run `is_ending`, its archive must wait for its last line.
    pub fn seal_now(&self, is_ending: bool) -> Result<(), SealFailure> {
        let (shared, mut destinations) = (&self.shared, lock(&self.destinations));
        let settings = &mut destinations.as_mut().ok_or(SealFailure::Ended)?.settings;
        if !self.is_chain {
            settings.seal = Some(true);
        }
        shared.writer.with(Writer::checkpoint).transpose()?;
        if !is_ending {
            record::archive::seal(&shared.runs, &shared.run, &shared.key, &shared.run.folder.join(ARCHIVE), None)?;
        }
        Ok(())
    }

    /// Writes `run.end` and the seal, and makes what the policy asks for of the record. Returns what the
    /// person must be told. Only the first call does anything.
    pub fn end(&self, end: RunEnd) -> Vec<String> {
        let Some(destinations) = lock(&self.destinations).take() else { return Vec::new() };
        let (shared, totals) = (&self.shared, self.shared.writer.with(|writer| writer.totals()).unwrap_or_default());
        let end = Event::RunEnd(RunEnd { totals, ..end });
        shared.writer.with(|writer| writer.write_counts(true));
        // Before the seal, so that the record itself can say how these went.
        let _ = shared.end.set(end.clone());
        Exporter::flush(destinations.anchors.iter().chain(&destinations.collectors));
        match shared.writer.take().map(|writer| shared.runs.seal(writer, &end)) {
            Some(Ok(seal)) => *lock(&shared.checkpoint) = seal,
            Some(Err(error)) => shared.report(Delivery::new("seal", "record.jsonl", Some(error.to_string()))),
            None => {}
        }
        Exporter::flush(destinations.anchors.iter());

        let mut notes =
            Vec::from_iter(destinations.settings.seals().then(|| self.archive(&destinations.settings)).flatten());
        if let Some(page) = destinations.job_page {
            let proof = format!("Signed by the key {}", shared.key.public());
            let all = [&[proof], &notes[..], &shared.failures()].concat();
            page.write(
                shared,
                RecordSummary::read(&shared.run.record(), u64::MAX)
                    .map(|summary| format!("\n{}", summary.report.markdown(&all))),
            );
        }
        // A run that ended within its first tick and decided nothing is left to the kernel.
        let has_decided = self.is_chain || totals.connections + totals.refusals > 0;
        if !destinations.settings.syncs() && (has_decided || shared.synced.load(Relaxed) > 0) {
            checkpoints::sync(shared, u64::MAX, true);
        }
        notes.extend(shared.failures());
        notes
    }

    /// Seals an archive into the run's folder, and exports it if asked to. Returns what is missing.
    fn archive(&self, settings: &policy::Record) -> Option<String> {
        let (shared, path) = (&self.shared, self.shared.run.folder.join(ARCHIVE));
        let sealed = record::archive::seal(&shared.runs, &shared.run, &shared.key, &path, None);
        let sha256 = sealed.as_ref().ok().map(|(_, sha256)| sha256.clone());
        shared.report(Delivery {
            sha256,
            ..Delivery::new("seal", ARCHIVE, sealed.as_ref().err().map(ToString::to_string))
        });
        if let Some(Ok(endpoint)) = settings.exports().then(export_endpoint) {
            let file = sealed.as_ref().map_err(|_| DeliveryError::NoArchive);
            let file = file.and_then(|_| Ok(std::fs::File::open(&path)?));
            shared.report(Receipt::delivery(&endpoint, &file.and_then(|file| export(&file, &endpoint))));
        }
        let missing = sealed.ok()?.0.missing;
        (!missing.is_empty()).then(|| format!("required evidence is missing: {}", missing.join(", ")))
    }
}

fn unavailable(run_scope: &RunScope, error: &std::io::Error) -> UserError {
    let what = format!("cannot start a record in {}: {error}", run_scope.places.state.display());
    UserError::new(what, "check that the folder is writable and has room")
}
