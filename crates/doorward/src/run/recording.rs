//! A run's record, from its first line to its last.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use confine::{Control, Exit, Inside, Notice};
use policy::Mode;
use record::Event;
use serde_json::json;
use settings::{Reach, Sources};
use warden::{Generation, Ledger, Recorder, Scanner, Standing};

use super::Arguments;
use crate::output::say;

pub(super) struct Recording {
    pub id: String,
    pub ledger: Arc<Ledger>,
    scanner: Arc<Scanner>,
    pub recorder: Arc<Recorder>,
}

/// How the run is confined.
pub(super) struct Confinement<'a> {
    pub rung: &'a str,
    pub standing: Standing,
    pub controls: &'a [Control],
}

impl Recording {
    /// Call it once signals are held for the command, since it may start threads.
    pub(super) fn begin(
        arguments: &Arguments,
        sources: &Sources,
        reach: &Reach,
        generation: &Generation,
        Confinement { rung, standing, controls }: Confinement<'_>,
        inside: &Arc<Inside>,
    ) -> anyhow::Result<Self> {
        let places = &reach.places;
        let scanner = generation.scanner();
        let (command, labels) = (masked_words(&scanner, &arguments.command), scanner.masked_labels(&sources.labels));
        let start = Event::RunStart {
            format: record::FORMAT,
            doorward: env!("CARGO_PKG_VERSION"),
            name: arguments.name.as_deref(),
            command: &command,
            folder: &places.working.to_string_lossy(),
            rung,
            state: standing.state(generation.policy.mode() == Mode::DryRun),
            planned: &controls.iter().map(|control| (control.name, control.planned)).collect(),
            achieved: &controls.iter().map(|control| (control.name, control.achieved)).collect(),
            labels: &labels,
        };
        let recorder = Recorder::begin(reach, &generation.policy, &start, |writer| {
            let status = json!({
                "run": writer.run(),
                "name": arguments.name,
                "started": record::now(),
                "command": command,
                "labels": labels,
                "rung": rung,
                "project": places.project.to_string_lossy(),
                "policy_file": sources.named.as_ref().map(|file| places.working.join(file).display().to_string()),
            });
            Ledger::new(writer, status, standing, status_file(inside))
        })?;
        let ledger = recorder.ledger().clone();
        Ok(Self { id: ledger.run.clone(), ledger, scanner, recorder: Arc::new(recorder) })
    }

    /// Records what the run did to protected paths.
    pub(super) fn note_files(&self, event: &str, paths: &[PathBuf]) {
        for path in paths {
            self.ledger.note(&Event::File { path: &self.scanner.masked(&path.to_string_lossy()), event, gap_ms: None });
        }
    }

    /// Call it once the door has closed and every process of the run has ended.
    pub(super) fn end(&self, exit: Exit) {
        let signal = if let Exit::Signal(signal) = exit { Some(signal) } else { None };
        // Whoever relies on the evidence must hear that it is not there, so `-q` does not silence these.
        self.recorder.end(exit.status(), signal).iter().for_each(say);
    }
}

impl Drop for Recording {
    /// A run that fails before its command starts is sealed too. After `end`, this does nothing.
    fn drop(&mut self) {
        self.end(Exit::Status(record::FAILED.into()));
    }
}

pub(super) fn masked_words(scanner: &Scanner, words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| scanner.masked(&word.to_string_lossy()).into_owned()).collect()
}

pub(super) fn status_file(inside: &Arc<Inside>) -> impl Fn(&[u8]) -> std::io::Result<()> + use<> {
    let inside = inside.clone();
    move |status| inside.write("STATUS.json", status)
}

pub(super) fn note(ledger: &Ledger, Notice::ProtectedAgain { path, gap }: Notice) {
    ledger.note(&Event::File {
        path: &path.to_string_lossy(),
        event: "protected-again",
        gap_ms: Some(gap.as_millis() as u64 + 1),
    });
}
