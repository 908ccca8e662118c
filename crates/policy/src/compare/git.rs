//! Compares `git.push`. The requests that `[git]` allows are compared with the network's rules.

use std::collections::BTreeSet;

use super::Difference;
use crate::git::{exclusions, inclusions};
use crate::pattern::label_matches;
use crate::{Policy, PushRule};

type Patterns = fn(&PushRule) -> &BTreeSet<String>;
const KINDS: [(&str, Patterns); 2] = [("refs/heads/", |rule| &rule.branches), ("refs/tags/", |rule| &rule.tags)];

pub(super) fn compare(old: &Policy, new: &Policy, difference: &mut Difference) {
    let (old, new) = match [old, new].map(|policy| &policy.document().git.push.0) {
        [Some(old), Some(new)] => (old, new),
        [Some(_), None] => return difference.note(true, "git.push", "no longer given", "so any ref can be pushed"),
        [None, Some(_)] => return difference.note(false, "git.push", "newly given", "so it bounds every push"),
        [None, None] => return,
    };
    for (is_new, ours, theirs) in [(true, new, old), (false, old, new)] {
        for (rule, (prefix, patterns)) in ours.iter().flat_map(|rule| KINDS.map(|kind| (rule, kind))) {
            let is_covered = |pattern: &&str| theirs.iter().any(|other| covers(other, rule, pattern, patterns));
            for pattern in inclusions(patterns(rule)).filter(|pattern| !is_covered(pattern)) {
                let mut detail = String::from(if is_new { "added" } else { "removed" });
                detail.extend(exclusions(patterns(rule)).map(|name| format!(", but for {name}")));
                detail.extend(
                    [(rule.delete, ", with deleting"), (rule.ask, ", if approved")]
                        .map(|(is, words)| if is { words } else { "" }),
                );
                difference.note(is_new, "git.push", format!("push {} {prefix}{pattern}", rule.repo), detail);
            }
            // An entry that asks also holds back what other entries allow.
            let mut asking = theirs.iter().filter(|other| other.ask);
            let is_lifted = |pattern: &&str| {
                theirs.iter().any(|other| !other.ask && inclusions(patterns(other)).any(|it| may_overlap(it, pattern)))
            };
            if rule.ask && !asking.any(|other| inclusions(patterns(rule)).all(|it| covers(other, rule, it, patterns))) {
                for pattern in inclusions(patterns(rule)).filter(is_lifted) {
                    let detail = if is_new { "now asks" } else { "no longer asks" };
                    difference.note(!is_new, "git.push", format!("push {} {prefix}{pattern}", rule.repo), detail);
                }
            }
        }
    }
}

/// Whether `wide` allows all that one `pattern` of `narrow` does. In doubt, no.
fn covers(wide: &PushRule, narrow: &PushRule, pattern: &str, patterns: Patterns) -> bool {
    let is_left_out_too = |name: &str| exclusions(patterns(narrow)).any(|own| label_matches(own, name));
    wide.repo.covers(&narrow.repo)
        && (wide.delete || !narrow.delete)
        && (narrow.ask || !wide.ask)
        && inclusions(patterns(wide)).any(|own| label_matches(own, pattern))
        && exclusions(patterns(wide)).all(|name| is_left_out_too(name) || !may_overlap(name, pattern))
}

fn may_overlap(one: &str, other: &str) -> bool {
    let (one, other) = (one.to_lowercase(), other.to_lowercase());
    match one.split_once('*').zip(other.split_once('*')) {
        Some(((ours, _), (theirs, _))) => ours.starts_with(theirs) || theirs.starts_with(ours),
        None => label_matches(&one, &other) || label_matches(&other, &one),
    }
}
