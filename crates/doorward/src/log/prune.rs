//! `doorward log prune`

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use record::{Candidate, Key, Pruner, State, Verifier};
use store::index::Index;
use workspace::Snapshots;

use crate::database::update_embedded;
use crate::flags::parse_duration;
use crate::output::{inert, print, say};

const DEFAULT_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Remove just these, even if they are broken
    #[arg(value_name = "RUN", conflicts_with_all = ["older_than", "keep"])]
    runs: Vec<String>,
    /// Remove the runs that began longer ago than this; 30d if `--keep` is not given
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// Keep this many of the newest runs, whatever their age
    #[arg(long, value_name = "N", value_parser = |text: &str| text.parse::<usize>().map_err(|_| "write a whole number, such as 100"))]
    keep: Option<usize>,
    /// Remove a daemon's run that is named, even if it may go on
    #[arg(long, requires = "runs", conflicts_with_all = ["older_than", "keep"])]
    force: bool,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn prune(arguments: &Arguments, places: &config::Places) -> anyhow::Result<ExitCode> {
    let (state, runs) = (&places.state, places.runs());
    let (pruner, is_by_name) = (Pruner::new(&runs)?, !arguments.runs.is_empty());
    let all = &pruner.candidates;
    let age = arguments.older_than.unwrap_or(if arguments.keep.is_some() { Duration::ZERO } else { DEFAULT_AGE });
    let is_old = |began: &str| {
        humantime::parse_rfc3339(began)
            .is_ok_and(|began| SystemTime::now().duration_since(began).unwrap_or_default() >= age)
    };
    let older = all[..all.len().saturating_sub(arguments.keep.unwrap_or(0))].iter();
    let mut chosen = Vec::from_iter(older.filter(|run| !is_by_name && is_old(&run.began) && !run.is_live()));
    for wanted in &arguments.runs {
        let id = runs.find_listed(wanted)?.id;
        let found = all.iter().find(|run| run.chains.iter().any(|chain| chain.id == id));
        let run = found.with_context(|| format!("run {id} was pruned already"))?;
        if run.is_live() {
            bail!("run {} is live\n    hint: prune it once it has ended", run.id);
        }
        if run.may_go_on && !arguments.force {
            bail!(may_go_on_message(run));
        }
        if chosen.iter().all(|known| known.id != run.id) {
            chosen.push(run);
        }
    }

    let key = (!arguments.dry_run && !chosen.is_empty()).then(|| Key::find_or_make(state)).transpose()?;
    let (verb, mut count) = (if arguments.dry_run { "would prune" } else { "pruned" }, 0);
    let (snapshots, mut last) = (Snapshots::open(places), None);
    for run in chosen {
        let id = &run.id;
        match snapshots.only_here(id)? {
            Some(work) if is_by_name => say(format_args!("run {id} has {work}, which only it holds")),
            Some(work) => {
                say(format_args!(
                    "run {id} has {work}, so it stays\n    hint: see `doorward diff {id}`, then `doorward log prune {id}`"
                ));
                continue;
            }
            None => {}
        }
        if run.may_go_on && !is_by_name {
            say(may_go_on_message(run));
            continue;
        }
        let states = pruner.states_of(run, &Verifier::default());
        if states.contains(&State::Broken) && !is_by_name {
            say(format_args!(
                "run {id} is broken, so it stays\n    hint: see `doorward verify {id}`, then `doorward log prune {id}`"
            ));
            continue;
        }
        for (chain, was) in run.chains.iter().zip(states) {
            if let Some(key) = &key {
                pruner.prune(chain, was, key).with_context(|| format!("cannot prune run {}", chain.id))?;
            }
            print(inert(&format!("{verb} {} of {:.10}, which was {was}", chain.id, run.began)))?;
        }
        if !arguments.dry_run {
            snapshots.forget(id).with_context(|| format!("cannot remove the snapshot of run {id}"))?;
        }
        (count, last) = (count + 1, Some(id.as_str()));
    }
    if !arguments.dry_run && !tidy_up(places, &pruner, snapshots, last.zip(key.as_ref()))? {
        say("the snapshots are in use, so their room is freed another time");
    }
    let hint = match count == 0 && !is_by_name && arguments.keep.is_none() && arguments.older_than.is_none() {
        true => ": none began over 30 days ago, and `--older-than` or `--keep` chooses otherwise",
        false => "",
    };
    print(format_args!("{verb} {count} of {} runs{hint}", all.len()))?;
    Ok(ExitCode::SUCCESS)
}

/// `last` is the last run that was pruned. Returns false if the snapshots are in use.
pub(super) fn tidy_up(
    places: &config::Places,
    pruner: &Pruner<'_>,
    snapshots: Snapshots,
    last: Option<(&str, &Key)>,
) -> anyhow::Result<bool> {
    pruner.sweep_drafts();
    if let Some((run, key)) = last {
        pruner.note_checked(run, key)?;
        if Index::file(&places.state).exists() {
            update_embedded(&places.state, false)?;
        }
    }
    snapshots.free_room().context("cannot free the room of the snapshots")
}

fn may_go_on_message(Candidate { id, .. }: &Candidate) -> String {
    format!(
        "run {id} is a daemon's and may go on, so it stays\n    \
         hint: end it there first; if that daemon is gone for good, `doorward log prune --force {id}`"
    )
}
