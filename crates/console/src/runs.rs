//! The runs of the state folder: how each began, and what the live ones say of themselves.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use config::Places;
use control::{LiveStatus, Peer, Request};
use enforce::Status;
use record::{FirstLine, Run};
use sandbox::lock;

use crate::background::Background;
use crate::display;

/// A run that has not answered for so long is no longer shown as it last was.
const STATUS_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct RunCache(Mutex<HashMap<String, Known>>);

#[derive(Clone)]
struct Known {
    start: Arc<Start>,
    /// `None` once it has ended.
    status_query: Option<Background<Option<LiveStatus>>>,
    /// The file of its `--policy`, if it was seen live with one.
    named: Option<PathBuf>,
}

/// From a record's first line.
#[derive(Default)]
pub(crate) struct Start {
    pub second: u64,
    /// Its name, or else its id.
    pub title: String,
    pub command: String,
    pub rung: String,
    pub folder: PathBuf,
    pub labels: Vec<String>,
}

pub(crate) struct RunView {
    pub run: Run,
    pub start: Arc<Start>,
    pub is_live: bool,
    /// `None` unless it is live and answers.
    pub status: Option<LiveStatus>,
    pub named: Option<PathBuf>,
}

impl Start {
    fn read(run: &Run) -> Self {
        let Some(FirstLine { time, start, .. }) = run.first_line() else {
            return Self { title: display::short(&run.id), ..Self::default() };
        };
        Self {
            second: display::second_of(&time).unwrap_or_default(),
            title: display::short(start.name.as_ref().unwrap_or(&run.id)),
            command: display::short(&start.command.join(" ")),
            rung: display::short(&start.rung),
            folder: start.folder.unwrap_or_default().into(),
            labels: start
                .labels
                .iter()
                .take(32)
                .map(|(key, value)| display::short(&format!("{key}={value}")))
                .collect(),
        }
    }
}

impl RunView {
    /// The places as the run found them. `own` are the console's.
    pub(crate) fn places(&self, own: &Places) -> Places {
        own.at(&self.start.folder)
    }

    pub(crate) fn own(&self) -> Option<&Status> {
        self.status.as_ref().map(|status| &status.own)
    }

    pub(crate) fn halted_by(&self) -> String {
        display::lines(self.own().and_then(|status| status.halted_by.as_deref()).unwrap_or_default())
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.own()?.problem.as_deref().map(display::lines)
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
            let first = items.iter().take(MAX_ITEMS).map(|item| display::short(item)).collect();
            (title, first, items.len().saturating_sub(MAX_ITEMS))
        };
        lists.map(shortened).into()
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.own().is_some_and(|status| status.state == record::RunState::Halted)
    }
}

impl RunCache {
    /// All are asked before any is awaited.
    pub(crate) fn views_of(&self, state: &Path, runs: Vec<Run>) -> Vec<RunView> {
        let asked = Vec::from_iter(runs.into_iter().map(|run| (self.ask(state, &run), run)));
        let views = asked.into_iter().map(|(Known { start, status_query, mut named }, run)| {
            let answer = status_query
                .as_ref()
                .filter(|status_query| status_query.delay() < STATUS_TIMEOUT)
                .and_then(Background::latest);
            let status = answer.flatten();
            if let Some(file) = status.as_ref().and_then(|status| status.own.policy_file.as_ref()) {
                named = Some(file.into());
                lock(&self.0).entry(run.id.clone()).and_modify(|known| known.named.clone_from(&named));
            }
            RunView { run, start, is_live: status_query.is_some(), status, named }
        });
        views.collect()
    }

    fn ask(&self, state: &Path, run: &Run) -> Known {
        let mut run_cache = lock(&self.0);
        let first_seen =
            || Known { start: Start::read(run).into(), status_query: Some(Background::default()), named: None };
        let known = run_cache.entry(run.id.clone()).or_insert_with(first_seen);
        known.status_query.take_if(|_| !run.is_live());
        if let Some(status_query) = &known.status_query {
            let (state, id) = (state.to_owned(), run.id.clone());
            status_query
                .renew(move || Peer::of(&state, &id)?.ask(&Request::Status).ok().map(|response| response.status));
        }
        known.clone()
    }
}
