//! The fleet as the console shows it to one caller.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use config::Halts;
use console::{Action, ErrorPage, Listed, Rights, RunView, Source, Spending};
use control::LiveStatus;
use control::remote::{self, Changed, Pending, Selection};
use enforce::BudgetBalance;
use policy::UserError;
use record::Run;
use sandbox::lock;

use crate::caller::{Caller, in_words};
use crate::console_cache::ListCache;
use crate::failure::Failure;
use crate::node::Node;
use crate::selection::{Selected, Selector};
use crate::status::MAX_DELETED;
use crate::tables::{Labels, Phase, Role, Row, Stored, UsageColumn, UsageFilter};

/// In the state folder.
const COPIES: &str = "console";
/// What is kept for the pages is dropped after so long, and with it what was pruned meanwhile.
const KEEP_FOR: Duration = Duration::from_secs(300);
/// Of runs that differ in their labels or their policy.
const MAX_ASKED_FOR_BUDGETS: usize = 200;

pub(crate) struct FleetSource {
    pub node: &'static Node,
    pub caller: Caller,
}

impl From<Failure> for ErrorPage {
    fn from(failure: Failure) -> Self {
        Self::of(failure.status, failure.text)
    }
}

impl Node {
    fn listed(&self, row: &Row) -> Listed {
        let states =
            [None, Some(record::RunState::Killed), Some(record::RunState::Expired), Some(record::RunState::Deleted)];
        Listed {
            id: row.id.clone(),
            name: Some(row.name.clone()),
            started: Some(row.started),
            rung: "external".into(),
            labels: row.spec.labels.clone(),
            is_live: row.phase == Phase::Live,
            ended_as: states[row.phase as usize],
            ..Listed::default()
        }
    }

    /// So that no copy outlives a run that was pruned.
    pub(crate) fn remove_unused_copies(&self) -> std::io::Result<()> {
        let mut copies = lock(&self.console.copies);
        copies.retain(|_, (_, wanted)| wanted.elapsed() < KEEP_FOR);
        let is_unused = |entry: &fs::DirEntry| entry.file_name().to_str().is_none_or(|id| !copies.contains_key(id));
        let mut unused = config::files::entries_of(&self.places.state.join(COPIES)).filter(is_unused);
        unused.try_for_each(|unused| fs::remove_dir_all(unused.path()))
    }

    /// A chain in the state folder, or else a copy from the database that grows with it.
    fn readable(&self, chain: &str) -> Stored<Option<Run>> {
        let Some(own) = self.runs.elsewhere(chain) else { return Ok(None) };
        if own.record().exists() || !self.store.is_shared() {
            return Ok(own.record().exists().then_some(own));
        }
        self.remove_unused_copies()?;
        let (folder, mut copies) = (self.places.state.join(COPIES), lock(&self.console.copies));
        let (copy, (mut lines, _)) =
            (Run { id: chain.into(), folder: folder.join(chain) }, copies.remove(chain).unwrap_or((0, Instant::now())));
        record::make_private_folder(&copy.folder)?;
        let mut file = std::io::BufWriter::new(File::options().create(true).append(true).open(copy.record())?);
        self.with_index(|index| {
            index.read(chain, lines..u64::MAX, |line| writeln!(file, "{line}").map(|()| lines += 1))
        })?;
        file.flush()?;
        copies.insert(chain.into(), (lines, Instant::now()));
        Ok((lines > 0).then_some(copy))
    }
}

impl FleetSource {
    fn budgets(&self) -> Stored<Vec<BudgetBalance>> {
        let (node, settings) = (self.node, self.node.settings());
        let mut live = node.visible(&self.caller);
        live.retain(|entry| entry.row().phase == Phase::Live);
        let kinds = BTreeMap::from_iter(
            live.iter().map(|it| ((it.row().spec.labels.clone(), it.row().spec.digest.clone()), it)),
        );
        let policies = kinds.into_iter().take(MAX_ASKED_FOR_BUDGETS);
        let policies = Vec::from_iter(
            policies.filter_map(|((labels, _), it)| Some((node.policy_now(it)?, settings.labels(&labels)))),
        );
        let budgets =
            policies.iter().flat_map(|(policy, labels)| policy.budgets().map(move |(name, it)| (name, it, labels)));
        enforce::budget_balances(&**node.budgets(), budgets)
    }

    fn carry_out(&self, action: Action) -> Result<Changed, Failure> {
        let Self { node, caller } = self;
        caller.require(if let Action::Answer { .. } = action { Role::Approver } else { Role::Operator })?;
        let said = |done: &str, Selected { runs, mut notes, lagging }: Selected| {
            notes.extend((!lagging.is_empty()).then(|| format!("not confirmed yet by {}", lagging.join(", "))));
            Changed { result: format!("{done} {}", record::units::counted(runs.len() as u64, "run")), notes }
        };
        Ok(match action {
            Action::Answer { id, reply } => {
                Changed { result: node.answer_as(caller, &id, reply, None)?, notes: Vec::new() }
            }
            Action::Halt { halted, selection } => {
                let selector = match selection {
                    Selection::All => Selector::All(true),
                    Selection::AllOnly => Selector::All(false),
                    Selection::Run(run) => Selector::Run(run),
                    Selection::Labels(labels) => Selector::Labels(labels),
                };
                if halted {
                    said("halted", node.halt(caller, &selector)?)
                } else {
                    said("lifted that halt from", node.resume(caller, &selector)?)
                }
            }
            Action::Kill { run } => {
                let cause = format!("killed by {}, from the console", caller.name);
                said("killed", node.kill_selected(caller, &Selector::Run(run), &cause)?)
            }
            Action::Change { run, request } => {
                let response = node.answer_for(caller, &run, request.clone()).map_err(|error| match error {
                    control::ControlError::Store(error) => {
                        error.downcast().map_or_else(Failure::conflict, |failure| *failure)
                    }
                    error => Failure::conflict(error),
                })?;
                remote::outcome_of(&request, &response.status)
            }
        })
    }
}

impl Source for FleetSource {
    fn rights(&self) -> Rights {
        let Caller { name, role, labels, .. } = &self.caller;
        let within = if labels.is_empty() { String::new() } else { format!(" of {}", in_words(labels)) };
        Rights {
            who: Some(format!("{name}, {role}{within}")),
            answers: *role >= Role::Approver,
            operates: *role >= Role::Operator,
            sees_settings: self.caller.has_all_runs(),
            edits_files: false,
        }
    }

    fn list(&self) -> Result<Vec<Arc<Listed>>, ErrorPage> {
        let (node, mut cache) = (self.node, lock(&self.node.console.listed));
        if cache.since.is_none_or(|since| since.elapsed() > KEEP_FOR) {
            *cache = ListCache { since: Some(Instant::now()), ..ListCache::default() };
        }
        // Without its database, a node still shows the runs that it knows.
        let newly = node.unready().is_none().then(|| node.store.deleted_since(cache.deleted_up_to, MAX_DELETED).ok());
        for row in newly.flatten().unwrap_or_default() {
            cache.deleted_up_to = cache.deleted_up_to.max(row.revision);
            cache.deleted.push(node.listed(&row).into());
        }
        let mut all = Vec::new();
        for row in node.entries().iter().map(|entry| entry.row()).filter(|row| row.phase != Phase::Deleted) {
            let known =
                cache.runs.get(&row.id).filter(|(revision, _)| *revision == row.revision).map(|(_, it)| it.clone());
            all.push(known.unwrap_or_else(|| {
                cache.runs.entry(row.id.clone()).insert_entry((row.revision, node.listed(&row).into())).get().1.clone()
            }));
        }
        let (mut seen, settings) = (BTreeSet::new(), node.settings());
        all.extend(cache.deleted.iter().filter(|deleted| seen.insert(&deleted.id)).cloned());
        let is_seen =
            |it: &Arc<Listed>| self.caller.sees(it.name.as_deref().unwrap_or_default(), &settings.labels(&it.labels));
        all.retain(|listed| self.caller.has_all_runs() || is_seen(listed));
        Ok(all)
    }

    fn views(&self, listed: Vec<Arc<Listed>>) -> Vec<RunView> {
        let view = |listed: Arc<Listed>| {
            let own = Some(self.node.own.clone()).filter(|own| own.row().id == listed.id);
            let entry = own.or_else(|| self.node.entry_of(&listed.id)).filter(|_| listed.is_live);
            let status =
                entry.as_ref().map(|entry| LiveStatus { own: self.node.brief_status(entry), ..LiveStatus::default() });
            RunView { listed, status, named: None, open: entry.map(|entry| self.node.connections_of(&entry)) }
        };
        listed.into_iter().map(view).collect()
    }

    fn view(&self, wanted: &str) -> Result<RunView, ErrorPage> {
        let entry = self.node.run_ever_named(&self.caller, wanted)?;
        let view = || {
            let (node, row) = (self.node, entry.row());
            let chains = node
                .chains_of(&entry)?
                .iter()
                .filter_map(|chain| node.readable(chain).transpose())
                .collect::<Stored<_>>()?;
            let status = (row.phase == Phase::Live).then(|| node.live_status(&entry)).transpose()?;
            let listed = Listed { chains, ..node.listed(&row) }.into();
            Stored::Ok(RunView { listed, status, named: None, open: Some(node.connections_of(&entry)) })
        };
        Ok(view().map_err(Failure::from)?)
    }

    fn questions(&self) -> Result<Vec<(String, Pending)>, ErrorPage> {
        let all = self.node.questions_for(&self.caller).into_iter();
        Ok(all.map(|asked| (asked.name, Pending { run: asked.part_of, ..asked.pending })).collect())
    }

    fn halts(&self) -> Result<Halts, UserError> {
        let mut halts = self.node.halts_for(&self.caller);
        halts.all |= halts.labels.remove(&self.caller.labels);
        Ok(halts)
    }

    fn spending(&self, since: SystemTime) -> Result<Option<Spending>, ErrorPage> {
        let columns = [UsageColumn::Day, UsageColumn::Model, UsageColumn::Labels];
        let filter = UsageFilter { since: Some(since), only_calls: true, ..UsageFilter::default() };
        let spending = || {
            let is_whole = self.node.advance_feed()? == 0;
            let (uses, budgets) = (self.node.uses(&self.caller, &columns, &filter, &Labels::new())?, self.budgets()?);
            Stored::Ok(is_whole.then_some(Spending { uses, budgets, broken: Vec::new() }))
        };
        Ok(spending().map_err(Failure::from)?)
    }

    fn act(&self, action: Action) -> Result<Changed, ErrorPage> {
        Ok(self.carry_out(action)?)
    }

    fn note_refusal(&self, only_reads: bool, path: &str, status: u16) {
        // A read that finds nothing is no refusal, unless the token's labels may be the reason.
        if !only_reads || !self.caller.has_all_runs() {
            let line = self.caller.did(if only_reads { "read" } else { "change" }, path);
            self.node.note(record::Operator { refused: Some(status), ..line });
        }
    }

    fn evidence(&self, run: &str) -> Result<File, ErrorPage> {
        Ok(self.node.evidence(&self.caller, run)?.1)
    }
}
