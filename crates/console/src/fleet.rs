//! The runs of the state folder: how each began, and what the live ones say of themselves.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use config::Places;
use control::{LiveStatus, Peer, Request};
use enforce::Status;
use record::{Reader, Run};
use serde_json::Value;

use crate::slow::Slow;
use crate::{Console, Problem, lock, words};

/// A run that has not answered for so long is no longer shown as it last was.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Fleet(Mutex<HashMap<String, Known>>);

#[derive(Clone)]
struct Known {
    start: Arc<Start>,
    /// `None` once it has ended.
    asking: Option<Slow<Option<LiveStatus>>>,
    /// The file of its `--policy`, if it was seen live with one.
    named: Option<PathBuf>,
}

/// From a record's first line.
pub(crate) struct Start {
    pub second: u64,
    /// Its name, or else its id.
    pub title: String,
    pub command: String,
    pub rung: String,
    pub folder: PathBuf,
    pub labels: Vec<String>,
}

pub(crate) struct Member {
    pub run: Run,
    pub start: Arc<Start>,
    pub is_live: bool,
    /// `None` unless it is live and answers.
    pub status: Option<LiveStatus>,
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
    pub(crate) fn places(&self, console: &Console) -> Places {
        console.places.at(&self.start.folder)
    }

    pub(crate) fn own(&self) -> Option<&Status> {
        self.status.as_ref().map(|status| &status.own)
    }

    pub(crate) fn halted_by(&self) -> String {
        words::lines(self.own().and_then(|status| status.halted_by.as_deref()).unwrap_or_default())
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.own()?.problem.as_deref().map(words::lines)
    }

    /// The lists in its status: each with its title, its first items, and how many more there are.
    pub(crate) fn lists(&self) -> Vec<(&'static str, Vec<String>, usize)> {
        const MAX_ITEMS: usize = 5;
        let Some(status) = self.own() else { return Vec::new() };
        let (bundles, rules) = (status.bundles.iter().collect(), &status.rules);
        let lists = [
            ("Bundles", bundles),
            ("Allows", rules.allow.iter().collect()),
            ("Asks", rules.ask.iter().collect()),
            ("Denies", rules.deny.iter().collect()),
        ];
        let shortened = |(title, items): (_, Vec<&String>)| {
            let first = items.iter().take(MAX_ITEMS).map(|item| words::short(item)).collect();
            (title, first, items.len().saturating_sub(MAX_ITEMS))
        };
        lists.map(shortened).into()
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.own().is_some_and(|status| status.state == record::RunState::Halted)
    }
}

impl Console {
    /// The newest first.
    pub(crate) fn members(&self) -> Result<Vec<Member>, Problem> {
        let all = self.runs.all().map_err(Problem::internal)?;
        let newest_first = self.runs.oldest_first(all).into_iter().rev();
        Ok(self.look_at(newest_first.filter(|run| self.runs.elsewhere(&run.id).is_some()).collect()))
    }

    pub(crate) fn member(&self, id: &str) -> Result<Member, Problem> {
        self.look_at(vec![self.run(id)?]).pop().ok_or_else(|| Problem::internal("the run is gone"))
    }

    /// All are asked before any is awaited.
    fn look_at(&self, runs: Vec<Run>) -> Vec<Member> {
        let asked = Vec::from_iter(runs.into_iter().map(|run| (self.ask(&run), run)));
        let members = asked.into_iter().map(|(Known { start, asking, mut named }, run)| {
            let answer = asking.as_ref().filter(|asking| asking.delay() < SILENCE).and_then(Slow::latest);
            let status = answer.flatten();
            if let Some(file) = status.as_ref().and_then(|status| status.own.policy_file.as_ref()) {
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
            asking.renew(move || Peer::of(&state, &id)?.ask(&Request::Status).ok().map(|response| response.status));
        }
        known.clone()
    }
}
