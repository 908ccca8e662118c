//! The runs of the state folder: how each began, and what the live ones say of themselves.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use record::{Reader, Run};
use serde_json::Value;
use settings::Places;
use warden::{Ask, Peer};

use super::slow::Slow;
use super::{Console, Problem, lock, words};

/// A run that has not answered for so long is no longer shown as it last was.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Fleet(Mutex<HashMap<String, Known>>);

#[derive(Clone)]
struct Known {
    start: Arc<Start>,
    /// `None` once it has ended.
    asking: Option<Slow<Option<Value>>>,
    /// The file of its `--policy`, if it was seen live with one.
    named: Option<PathBuf>,
}

/// From a record's first line.
pub(super) struct Start {
    pub second: u64,
    /// Its name, or else its id.
    pub title: String,
    pub command: String,
    pub rung: String,
    pub folder: PathBuf,
    pub labels: Vec<String>,
}

pub(super) struct Member {
    pub run: Run,
    pub start: Arc<Start>,
    pub is_live: bool,
    /// Null unless it is live and answers.
    pub status: Value,
    pub named: Option<PathBuf>,
}

impl Start {
    fn read(run: &Run) -> Self {
        let first = Reader::open(&run.record()).and_then(|mut reader| reader.next_line()).ok().flatten();
        let line = Value::Object(first.map(|line| line.fields()).unwrap_or_default());
        let labels = line["labels"].as_object().into_iter().flatten().take(32);
        Self {
            second: line["time"].as_str().and_then(words::second_of).unwrap_or_default(),
            title: words::short(line["name"].as_str().unwrap_or(&run.id)),
            command: words::text(&line["command"]),
            rung: words::text(&line["rung"]),
            folder: line["folder"].as_str().unwrap_or_default().into(),
            labels: labels.map(|(key, value)| words::short(&format!("{key}={}", record::plain(value)))).collect(),
        }
    }
}

impl Member {
    /// The places as the run found them.
    pub(super) fn places(&self, console: &Console) -> Places {
        console.places.at(&self.start.folder)
    }

    pub(super) fn said(&self, key: &str) -> String {
        words::lines(&record::plain(&self.status[key]))
    }

    /// The first items of a list in its status, and how many more there are.
    pub(super) fn listed(&self, key: &str) -> (Vec<String>, usize) {
        const MOST: usize = 5;
        let items = self.status[key].as_array().map_or(&[][..], Vec::as_slice);
        (items.iter().take(MOST).map(words::text).collect(), items.len().saturating_sub(MOST))
    }

    pub(super) fn is_halted(&self) -> bool {
        self.status["state"] == "halted"
    }
}

impl Console {
    /// The newest first.
    pub(super) fn members(&self) -> Result<Vec<Member>, Problem> {
        let all = self.runs.all().map_err(Problem::internal)?;
        let newest_first = self.runs.oldest_first(all).into_iter().rev();
        Ok(self.look_at(newest_first.filter(|run| self.runs.elsewhere(&run.id).is_some()).collect()))
    }

    pub(super) fn member(&self, id: &str) -> Result<Member, Problem> {
        self.look_at(vec![self.run(id)?]).pop().ok_or_else(|| Problem::internal("the run is gone"))
    }

    /// All are asked before any is awaited.
    fn look_at(&self, runs: Vec<Run>) -> Vec<Member> {
        let asked = Vec::from_iter(runs.into_iter().map(|run| (self.ask(&run), run)));
        let members = asked.into_iter().map(|(Known { start, asking, mut named }, run)| {
            let answer = asking.as_ref().filter(|asking| asking.delay() < SILENCE).and_then(Slow::latest);
            let status = answer.flatten().unwrap_or_default();
            if let Some(file) = status["policy_file"].as_str() {
                named = Some(file.into());
                lock(&self.fleet.0).entry(run.id.clone()).and_modify(|known| known.named.clone_from(&named));
            }
            Member { run, start, is_live: asking.is_some(), status, named }
        });
        members.collect()
    }

    fn ask(&self, run: &Run) -> Known {
        let mut fleet = lock(&self.fleet.0);
        let first_seen = || Known { start: Start::read(run).into(), asking: Some(Slow::default()), named: None };
        let known = fleet.entry(run.id.clone()).or_insert_with(first_seen);
        known.asking.take_if(|_| !run.is_live());
        if let Some(asking) = &known.asking {
            let (state, id) = (self.places.state.clone(), run.id.clone());
            asking.renew(move || Peer::of(&state, &id)?.ask(&Ask::Status).ok());
        }
        known.clone()
    }
}
