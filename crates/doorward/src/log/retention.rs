//! Prunes old runs unasked, after a run has ended.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use config::Places;
use policy::{Period, Record, Size};
use record::units::span;
use record::{Candidate, Key, Pruner, RunStart, State, Verifier};

use super::prune::tidy_up;
use crate::output::say;

const LIMIT: &str = "DOORWARD_RECORD_LIMIT";
const DEFAULT_LIMIT: u64 = 2 << 30;
const EVERY: Duration = Duration::from_secs(3600);
/// What is left waits for the next run.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// After the user is told, an earlier version's runs stay for so long.
const NOTICE: Duration = Duration::from_secs(7 * 24 * 3600);
/// No run is pruned before its user could look at it.
const MIN_AGE: Duration = Duration::from_secs(24 * 3600);

/// Files in the state folder, each with a time: when this last ran, and when the user was told.
const LAST: &str = "pruned-at";
const TOLD: &str = "told-of-pruning";

fn age(time: &str) -> Option<Duration> {
    SystemTime::now().duration_since(humantime::parse_rfc3339(time).ok()?).ok()
}

fn age_in(file: &Path) -> Option<Duration> {
    age(&fs::read_to_string(file).ok()?)
}

/// `keep` is the `record.keep` of the run that has just ended. It lengthens the life of stored runs too.
pub(crate) fn prune_when_due(keep: Option<Period>) {
    let Ok(places) = Places::find() else { return };
    let last = places.state.join(LAST);
    let given = config::text_variable(LIMIT);
    let pruned = match given.as_deref().map_or(Ok(DEFAULT_LIMIT), |text| Size::parse(text).map(|size| size.0)) {
        _ if given.as_deref() == Some("off") => return,
        Err(error) => Err(anyhow::anyhow!("{LIMIT}: {error}")),
        Ok(_) if age_in(&last).is_some_and(|age| age < EVERY) || fs::write(&last, record::now()).is_err() => return,
        Ok(limit) => prune(&places, limit, keep.map_or(MIN_AGE, |keep| keep.0.max(MIN_AGE))),
    };
    match pruned {
        Ok(true) => {}
        Ok(false) => drop(fs::remove_file(last)),
        Err(error) => say(format_args!("cannot prune old runs: {error:#}")),
    }
}

fn size_of(run: &Candidate) -> u64 {
    let files = run.chains.iter().flat_map(|chain| config::files::entries_of(&chain.folder));
    files.filter_map(|file| file.metadata().ok()).map(|found| found.len()).sum()
}

/// Returns whether it has finished.
fn prune(places: &Places, limit: u64, min_age: Duration) -> anyhow::Result<bool> {
    let (runs, began) = (places.runs(), Instant::now());
    let (pruner, snapshots) = (Pruner::new(&runs)?, workspace::Snapshots::open(places));
    let (told, mut untold) = (age_in(&places.state.join(TOLD)), 0);
    // A daemon's runs are its own to keep.
    let own = pruner
        .candidates
        .iter()
        .filter_map(|run| Some((run, run.chains.first()?, run.chains.first()?.first_line()?.start)));
    let own = Vec::from_iter(own.filter(|(.., start)| start.node.is_none()));
    let chosen = |start: &RunStart| start.keep.clone().filter(|keep| keep != "default");
    let mut size = own.iter().filter(|(.., start)| chosen(start).is_none()).map(|(run, ..)| size_of(run)).sum::<u64>();
    let (mut last, mut has_finished) = (None, true);
    for &(run, chain, ref start) in &own {
        let is_due = |age: Duration| {
            age > min_age
                && match chosen(start) {
                    Some(keep) => Period::parse(&keep).is_ok_and(|keep| age > keep.0),
                    None => age > Record::DEFAULT_KEEP.0 || size > limit,
                }
        };
        let ended_long_ago = || chain.end().is_none_or(|(time, _)| age(&time).is_some_and(is_due));
        if !age(&run.began).is_some_and(is_due) || !ended_long_ago() || run.is_live() {
            continue;
        }
        // If it must stay, newer runs do not go in its place.
        size -= if chosen(start).is_none() { size_of(run).min(size) } else { 0 };
        if snapshots.only_here(&run.id)?.is_some() {
            continue;
        }
        if start.keep.is_none() && told.is_none_or(|since| since < NOTICE) {
            untold += 1;
            continue;
        }
        if last.is_some() && began.elapsed() > TIME_LIMIT {
            has_finished = false;
            break;
        }
        // A broken record is evidence, and a person must look at it.
        let Some(was) = pruner.states_of(run, &Verifier::default()).pop().filter(|was| *was != State::Broken) else {
            continue;
        };
        let key = last.take().map_or_else(|| Key::find_or_make(&places.state), |(_, key)| Ok(key))?;
        pruner
            .prune(chain, was, &key)
            .and_then(|()| snapshots.forget(&run.id))
            .with_context(|| format!("run {}", run.id))?;
        last = Some((run.id.as_str(), key));
    }
    if untold > 0 && told.is_none() {
        say(format_args!(
            "old runs are now pruned by themselves, after {} or beyond {} of records; {untold} that an earlier version stored will go in {}\n    \
             hint: put a longer `record.keep` in your own policy, or set {LIMIT}=off to keep all",
            span(Record::DEFAULT_KEEP.0.as_secs()),
            Size(limit),
            span(NOTICE.as_secs())
        ));
        fs::write(places.state.join(TOLD), record::now())?;
    }
    if let Some((run, key)) = &last {
        tidy_up(places, &pruner, snapshots, Some((run, key)))?;
    }
    Ok(has_finished)
}
