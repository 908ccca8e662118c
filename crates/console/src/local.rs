//! The runs of the state folder: how each began and ended, and what the live ones say of themselves.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use config::{Halts, Places};
use control::remote::{self, Changed, Pending, pending_in};
use control::{LiveStatus, Peer, Request};
use enforce::BudgetBalance;
use policy::UserError;
use record::{FirstLine, Key, Run, Runs};
use sandbox::lock;
use store::budgets::Amount;

use crate::background::{Background, PAGE_WAIT};
use crate::display;
use crate::local_spending::LocalSpending;
use crate::response::ErrorPage;
use crate::source::{Action, Listed, Rights, RunView, Source, Spending};

/// A run that has not answered for so long is no longer shown as it last was.
const STATUS_TIMEOUT: Duration = Duration::from_secs(3);
/// How the record names who acted.
const VIA: &str = "console";

pub(crate) struct LocalSource {
    places: Places,
    runs: Runs,
    /// By the id of each record. What has ended is not read again.
    records: Mutex<HashMap<String, Arc<Listed>>>,
    asked: Mutex<HashMap<String, Asked>>,
    spending: LocalSpending,
}

/// Of a run that was seen live.
#[derive(Clone, Default)]
struct Asked {
    status: Background<Option<LiveStatus>>,
    named: Option<PathBuf>,
}

/// One record, under the id of its whole run.
fn read(chain: Run) -> Listed {
    // In this order, so that one which ends meanwhile does not pass for cut off.
    let is_live = chain.is_live();
    let end = (!is_live).then(|| chain.end()).flatten().map(|(_, end)| end);
    let (first, bare) = (chain.first_line(), Listed { id: chain.id.clone(), is_live, end, ..Listed::default() });
    let chains = chain.copies().into_iter().chain([chain]).collect();
    let Some(FirstLine { time, start, .. }) = first else { return Listed { chains, ..bare } };
    Listed {
        id: start.part_of.unwrap_or(bare.id),
        name: start.name,
        started: humantime::parse_rfc3339(&time).ok(),
        command: display::short(&start.command.join(" ")),
        rung: display::short(&start.rung),
        folder: start.folder.unwrap_or_default().into(),
        labels: start.labels,
        chains,
        ..bare
    }
}

/// Two chains of a daemon's run.
fn joined(one: &Listed, other: &Listed) -> Listed {
    let (earlier, later) =
        if (one.is_live, one.started) < (other.is_live, other.started) { (one, other) } else { (other, one) };
    let new = later.chains.iter().filter(|chain| earlier.chains.iter().all(|known| known.id != chain.id));
    Listed {
        started: earlier.started.min(later.started),
        chains: earlier.chains.iter().chain(new).cloned().collect(),
        ..later.clone()
    }
}

impl LocalSource {
    /// It begins to read the runs at once, so that the first page need not.
    pub(crate) fn new(places: Places) -> Arc<Self> {
        let (runs, (records, asked, spending)) = (Runs::new(&places.state), Default::default());
        let source = Arc::new(Self { places, runs, records, asked, spending });
        let early = source.clone();
        drop(std::thread::Builder::new().spawn(move || early.list().map(drop)));
        source
    }

    fn live_views(&self) -> Result<Vec<RunView>, ErrorPage> {
        // Each live run has a socket, so the ended ones need not be listed.
        let sockets = config::files::entries_of(&self.places.state.join("live"));
        let live = sockets.filter_map(|entry| self.runs.elsewhere(entry.file_name().to_str()?));
        let listed =
            Vec::from_iter(live.map(|chain| Self::known(&mut lock(&self.records), chain)).filter(|it| it.is_live));
        Ok(self.views(listed))
    }

    fn known(records: &mut HashMap<String, Arc<Listed>>, chain: Run) -> Arc<Listed> {
        match records.get(&chain.id) {
            Some(known) if !known.is_live || chain.is_live() => known.clone(),
            _ if !chain.folder.exists() => read(chain).into(),
            _ => records.entry(chain.id.clone()).insert_entry(read(chain).into()).get().clone(),
        }
    }

    fn ask(&self, listed: &Listed) -> Option<Asked> {
        let chain = listed.chains.last().filter(|_| listed.is_live)?.id.clone();
        let (asked, state) =
            (lock(&self.asked).entry(listed.id.clone()).or_default().clone(), self.places.state.clone());
        asked
            .status
            .renew(move || Peer::of(&state, &chain)?.ask(&Request::Status).ok().map(|response| response.status));
        Some(asked)
    }
}

impl Source for LocalSource {
    fn rights(&self) -> Rights {
        Rights { who: None, answers: true, operates: true, sees_settings: true, edits_files: true }
    }

    fn list(&self) -> Result<Vec<Arc<Listed>>, ErrorPage> {
        let (all, mut records) = (self.runs.all().map_err(ErrorPage::internal)?, lock(&self.records));
        let mut wholes = HashMap::<String, Arc<Listed>>::with_capacity(all.len());
        for chain in all.into_iter().filter(|chain| record::is_id(&chain.id)) {
            let listed = Self::known(&mut records, chain);
            wholes
                .entry(listed.id.clone())
                .and_modify(|known| *known = joined(known, &listed).into())
                .or_insert(listed);
        }
        records.retain(|_, listed| wholes.contains_key(&listed.id));
        Ok(wholes.into_values().collect())
    }

    /// All are asked before any is awaited.
    fn views(&self, listed: Vec<Arc<Listed>>) -> Vec<RunView> {
        let asked = Vec::from_iter(listed.into_iter().map(|listed| (self.ask(&listed), listed)));
        let view = |(asked, listed): (Option<Asked>, Arc<Listed>)| {
            let status =
                asked.filter(|it| it.status.delay() < STATUS_TIMEOUT).and_then(|it| it.status.latest(PAGE_WAIT)?);
            let mut all = lock(&self.asked);
            let named = all.get_mut(&listed.id).and_then(|known| {
                known.named = status
                    .as_ref()
                    .and_then(|it| it.own.policy_file.as_ref())
                    .map(PathBuf::from)
                    .or(known.named.take());
                known.named.clone()
            });
            RunView { listed, status, named, open: None }
        };
        asked.into_iter().map(view).collect()
    }

    /// No text from a request becomes a path.
    fn view(&self, wanted: &str) -> Result<RunView, ErrorPage> {
        let all = self.list()?;
        let by_id = all.iter().find(|it| it.id == wanted || it.chains.iter().any(|chain| chain.id == wanted));
        let by_name = || {
            all.iter().filter(|it| wanted == "last" || it.name.as_deref() == Some(wanted)).max_by_key(|it| it.started)
        };
        let hint = "It may have been pruned. Start from the runs.";
        let by_start = || {
            let mut fitting = all.iter().filter(|it| it.id.starts_with(wanted));
            fitting.next().filter(|_| fitting.next().is_none())
        };
        let found = by_id.or_else(by_name).or_else(by_start).and_then(|listed| self.views(vec![listed.clone()]).pop());
        found.ok_or_else(|| ErrorPage::new(StatusCode::NOT_FOUND, "There is no such run", hint))
    }

    /// From each run's own status, so that one which is suspended holds up no other's questions.
    fn questions(&self) -> Result<Vec<(String, Pending)>, ErrorPage> {
        let views = self.live_views()?;
        let pending =
            pending_in(views.iter().filter_map(|view| Some((view.listed.id.as_str(), view.status.as_ref()?))));
        let named = |(_, pending): (String, Pending)| match lock(&self.records).get(&pending.run) {
            Some(listed) => (listed.title(), Pending { run: listed.id.clone(), ..pending }),
            None => (pending.run.clone(), pending),
        };
        Ok(pending.into_iter().map(named).collect())
    }

    fn halts(&self) -> Result<Halts, UserError> {
        Halts::read(&self.places)
    }

    fn spending(&self, since: SystemTime) -> Result<Option<Spending>, ErrorPage> {
        let Some(mut spending) =
            self.spending.since(&self.places.state, since).transpose().map_err(ErrorPage::internal)?
        else {
            return Ok(None);
        };
        for view in self.live_views()? {
            spending.budgets.extend(view.own().filter(|own| !own.budget.is_none()).map(|own| {
                let (cost, tokens) = (
                    policy::Dollars::from_number(own.spent.cost_usd).0,
                    own.spent.input_tokens.saturating_add(own.spent.output_tokens),
                );
                BudgetBalance {
                    name: format!("the run {}", view.listed.title()),
                    limit: own.budget,
                    spent: Amount { cost, tokens },
                }
            }));
        }
        Ok(Some(spending))
    }

    fn act(&self, action: Action) -> Result<Changed, ErrorPage> {
        let (places, without_notes) = (&self.places, |result| Changed { result, notes: Vec::new() });
        let done = match action {
            Action::Answer { id, reply } => remote::answer(places, &id, reply, VIA).map(without_notes),
            Action::Halt { halted, selection } => remote::set_halt(places, halted, &selection),
            Action::Kill { run } => {
                remote::kill(places, &run, VIA).map(|()| without_notes(format!("killed run {run}")))
            }
            Action::Change { run, request } => remote::change_run(places, &run, &request),
        };
        done.map_err(ErrorPage::refused)
    }

    fn evidence(&self, run: &str) -> Result<File, ErrorPage> {
        let (chain, state) = (self.view(run)?.listed.chains.last().cloned(), &self.places.state);
        let (chain, key) = (
            chain.ok_or_else(|| ErrorPage::internal("it has no record"))?,
            Key::find_or_make(state).map_err(ErrorPage::internal)?,
        );
        // It is removed once the file is open, so nothing is left behind.
        let folder = tempfile::TempDir::with_prefix_in(".evidence", state).map_err(ErrorPage::internal)?;
        let path = folder.path().join("evidence.zip");
        record::archive::seal(&self.runs, &chain, &key, &path, None)
            .map_err(|error| ErrorPage::refused(format!("run {run} is not sealed into evidence: {error}")))?;
        File::open(path).map_err(ErrorPage::internal)
    }
}
