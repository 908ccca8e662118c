//! What the person is told once the command has ended, and the screen is theirs again.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use config::Places;
use enforce::Summary;

use crate::{say, times};

const MAX_LINES: usize = 10;

pub(crate) fn tell(summary: &Summary, run: &str, is_quiet: bool, named_policy: Option<&Path>) {
    if !is_quiet {
        // The hints must change the file that this run used.
        let flags = named_policy.map(|file| format!(" --policy {}", file.display())).unwrap_or_default();
        tell_refusals(summary, run, &flags);
        summary.notices.iter().take(MAX_LINES).for_each(say);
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
        let mut names = Vec::from_iter(paths.iter().take(2 * MAX_LINES).map(|path| places.shown(path)));
        names.extend((paths.len() > names.len()).then(|| format!("and {} more", paths.len() - names.len())));
        if !names.is_empty() {
            say(format_args!(
                "{what} {}\n    hint: your own tools may run or obey what is in there, so read it first",
                names.join(", ")
            ));
        }
    }
}

fn tell_refusals(summary: &Summary, run: &str, flags: &str) {
    let mut refusals = Vec::from_iter(&summary.refusals);
    refusals.sort_by_key(|counted| Reverse(counted.count));
    for counted in refusals.iter().take(MAX_LINES) {
        let refusal = &counted.refusal;
        let verb = if counted.enforced { "refused" } else { "would have refused" };
        let detail = refusal.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        let hint = refusal.hint(flags).map(|hint| format!("\n    hint: {hint}")).unwrap_or_default();
        say(format_args!("{verb} {} ({}){}{detail}{hint}", refusal.target, refusal.reason, times(counted.count)));
    }
    if refusals.len() > MAX_LINES {
        say(format_args!("and more; `doorward log {run}` has them all"));
    }
}
