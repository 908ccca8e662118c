//! What the person is told once the command has ended, and the screen is theirs again.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::Duration;

use config::{PackageManager, Places};
use enforce::{CountedRefusal, HintScope, Summary};
use record::units::{counted, span_of_ms, times};

use crate::command_words::Mentions;
use crate::{Options, say};

/// Of each kind. The report has the rest.
const MAX_LINES: usize = 3;
const MAX_NOTICES: usize = 10;
const MAX_NAMES: usize = 20;
/// A run that took longer gets its last line even if it did nothing of note.
const SHORT: Duration = Duration::from_secs(30);

/// `None` for a short run that did nothing of note.
pub(crate) fn last_line(
    summary: &Summary,
    changes: Option<&workspace::Summary>,
    lasted: Duration,
    run: &str,
) -> Option<String> {
    let (changed, held) = changes.map_or((0, 0), |it| (it.counts.iter().flatten().sum(), it.held.len() as u64));
    let refused =
        summary.refusals.iter().filter(|it| it.enforced && !it.refusal.is_telemetry()).map(|it| it.count).sum();
    let kept_in = summary.refusals.iter().filter(|it| it.refusal.drew_secret());
    let secrets = summary.findings.values().sum::<u64>() + kept_in.count() as u64;
    let counts = [
        (changed, "changed file"),
        (changes.map_or(0, |it| it.changed_refs), "changed ref"),
        (secrets, "secret"),
        (held, "held change"),
        (refused, "refusal"),
        (summary.pushes, "push"),
    ];
    let cost = (!summary.spent.is_nothing()).then(|| {
        let caveats = String::from_iter(summary.spent.caveats().iter().map(|caveat| format!(" ({caveat})")));
        format!(", cost {}{caveats}", summary.spent.cost())
    });
    let counts =
        counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, thing)| format!(", {}", counted(count, thing)));
    let facts = String::from_iter(cost.into_iter().chain(counts));
    (!facts.is_empty() || lasted > SHORT)
        .then(|| format!("{}{facts}; see `doorward report {run}`", span_of_ms(lasted.as_millis() as u64)))
}

pub(crate) fn tell(mut summary: Summary, run: &str, options: &Options, places: &Places, named_policy: Option<&Path>) {
    if !options.quiet {
        offer_own_bundles(&mut summary.refusals, options, places);
        // The hints must change the file that this run used.
        tell_refusals(&summary.refusals, run, named_policy.map_or(HintScope::Project, HintScope::File));
        summary.notices.iter().take(MAX_NOTICES).for_each(say);
        for ((detector, host, action), count) in summary.findings.iter().take(MAX_LINES) {
            say(format_args!("a secret ({detector}) on its way to {host} was {action}{}", times(*count)));
        }
    }
    // Missing these could do harm, so `-q` does not silence them.
    if let Some(error) = &summary.record_failure {
        say(format_args!("some lines could not be recorded, and what depended on them was refused: {error}"));
    }
}

/// `-q` does not silence these either.
pub(crate) fn tell_of_files(made: &[PathBuf], changed: &[PathBuf], places: &Places) {
    for (what, paths) in
        [("the run made", made), ("changed during the run, on a rung that cannot protect it:", changed)]
    {
        let mut names = Vec::from_iter(paths.iter().take(MAX_NAMES).map(|path| places.shown(path)));
        names.extend((paths.len() > names.len()).then(|| format!("and {} more", paths.len() - names.len())));
        if !names.is_empty() {
            say(format_args!(
                "{what} {}\n    hint: your own tools may run or obey what is in there, so read it first",
                names.join(", ")
            ));
        }
    }
}

/// The door knows only the built-in hosts. Those of the user's bundles and registries take files and tools to find.
fn offer_own_bundles(refusals: &mut [CountedRefusal], options: &Options, places: &Places) {
    if !refusals.iter().any(|counted| counted.refusal.lacks_bundle()) {
        return;
    }
    let mentions = Mentions::of(&options.command, &places.working);
    let names = mentions.names();
    let is_likely = |manager: &PackageManager| {
        names.iter().any(|name| manager.has_program(name))
            || [&places.project, &places.working].into_iter().any(|folder| manager.file_in(folder).is_some())
    };
    let bundles = config::offers(places, is_likely);
    refusals.iter_mut().for_each(|counted| counted.refusal.offer(&bundles));
}

fn tell_refusals(refusals: &[CountedRefusal], run: &str, scope: HintScope<'_>) {
    let (telemetry, mut refusals): (Vec<_>, Vec<_>) = refusals.iter().partition(|it| it.refusal.is_telemetry());
    if let Some(first) = telemetry.first() {
        let verb = if first.enforced { "refused" } else { "would have refused" };
        let count = times(telemetry.iter().map(|counted| counted.count).sum());
        say(format_args!("{verb} telemetry such as {}{count}; an agent works without it", first.refusal.target));
    }
    refusals.sort_by_key(|counted| Reverse(counted.count));
    for counted in refusals.iter().take(MAX_LINES) {
        let refusal = &counted.refusal;
        let verb = if counted.enforced { "refused" } else { "would have refused" };
        let detail = refusal.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        let hint = refusal.hint(scope).map(|hint| format!("\n    hint: {hint}")).unwrap_or_default();
        let by = refusal.program().map(|name| format!(", from {name}")).unwrap_or_default();
        say(format_args!("{verb} {} ({}){}{detail}{by}{hint}", refusal.target, refusal.reason, times(counted.count)));
    }
    if refusals.len() > MAX_LINES {
        say(format_args!("and {} more; `doorward log {run} --verdict deny` has them all", refusals.len() - MAX_LINES));
    }
}
