//! Compares whole policies and whole files.

use std::collections::{BTreeMap, BTreeSet};

use super::{Change, Difference, git, models, network, sections, tools};
use crate::path::{PathPattern, kinds_of_path};
use crate::{Bundle, Context, Document, Layer, List, Mode, Policy, UserError, Verdict};

/// What `new` allows that `old` does not, and the other way round.
pub fn compare(old: &Policy, new: &Policy, context: &Context) -> Difference {
    let mut difference = compare_network(old, new);
    sections::compare(old, new, context, &mut difference);
    tools::compare(old, new, &mut difference);
    models::compare(old, new, &mut difference);
    git::compare(old, new, &mut difference);
    difference
}

pub fn compare_network(old: &Policy, new: &Policy) -> Difference {
    let mut difference = Difference::default();
    network::compare(old, new, &mut difference);
    difference
}

/// Compares two files for every set of labels that their `[[when]]` can tell apart, and for whoever else uses
/// a bundle that one of them redefines.
pub fn compare_documents(
    old: &Document,
    new: &Document,
    context: &Context,
    mut catalogue: impl FnMut(&str) -> Result<Bundle, UserError>,
) -> Result<Difference, Vec<UserError>> {
    let (mut difference, mut known) = (Difference::default(), BTreeSet::new());
    let mut compare_under = |labels: &BTreeMap<String, String>, used: Option<&String>| {
        let context = Context { labels: labels.clone(), resolve: context.resolve.clone(), ..Context::default() };
        let mut compile = |document: &Document| {
            let mut document = document.clone();
            document.uses.extend(used.cloned());
            Policy::compile(vec![Layer { name: "the file".into(), document }], &context, &mut catalogue)
        };
        Ok(compare(&compile(old)?, &compile(new)?, &context))
    };
    let label_sets = label_sets(old, new);
    for labels in label_sets.iter().flatten() {
        let flags = String::from_iter(labels.iter().map(|(key, value)| format!("--label {key}={value} ")));
        match compare_under(labels, None) {
            Ok(found) => difference.add_under(&flags, found, &mut known),
            Err(errors) if labels.is_empty() => return Err(errors),
            Err(_) => {
                difference.note(true, "when", flags.trim_end(), "one of the two does not compile with these labels")
            }
        }
    }
    if label_sets.is_none() {
        difference.add_under("", compare_under(&BTreeMap::new(), None)?, &mut known);
        difference.note(true, "when", "[[when]]", "there are too many combinations of labels to compare");
    }
    let names: BTreeSet<&String> = old.bundles.keys().chain(new.bundles.keys()).collect();
    for name in names.into_iter().filter(|name| old.bundles.get(*name) != new.bundles.get(*name)) {
        // A bundle that only one side knows at all cannot be in use on the other.
        if let Ok(found) = compare_under(&BTreeMap::new(), Some(name)) {
            difference.add_under(&format!("--use {name} "), found, &mut known);
        }
    }
    Ok(difference)
}

/// The refusals and strict values that `old` gives and `new` does not. Alone they may decide nothing,
/// but over another layer they do.
pub fn lifted(old: &Document, new: &Document) -> Vec<Change> {
    let mut difference = Difference::default();
    let (ours, theirs) = (&old.grants.network, &new.grants.network);
    for (list, rule) in ours.rules().filter(|(list, _)| *list >= List::Ask) {
        if !theirs.rules().any(|(other, kept)| other >= list && kept.as_grant(other).covers(&rule.as_grant(list))) {
            difference.note(
                true,
                "network",
                rule.to_string(),
                format!("no longer in `{list}`, so another layer can allow it"),
            );
        }
    }
    // It may have switched something off, as `npm_config_ignore_scripts` does.
    for name in old.grants.env.set.keys().filter(|name| !new.grants.env.set.contains_key(*name)) {
        difference.note(true, "env.set", name, "no longer set, so its program does what it would by itself");
    }
    // Alone a first `allow` narrows.
    if old.tools.allow.0.is_none() && new.tools.allow.0.as_ref().is_some_and(|allowed| !allowed.is_empty()) {
        difference.note(true, "tools.allow", "newly given", "so it adds to another layer's");
    }
    if old.git.push.0.is_none() && new.git.push_rules().next().is_some() {
        difference.note(true, "git.push", "newly given", "so it adds to another layer's");
    }
    for (section, old, new) in [
        ("models.allow", &old.models.allow, &new.models.allow),
        ("models.provider_tools", &old.models.provider_tools, &new.models.provider_tools),
    ] {
        if old.0.is_none() && new.0.as_ref().is_some_and(|allowed| !allowed.is_empty()) {
            difference.note(true, section, "newly given", "so it adds to another layer's");
        }
    }
    for (section, is_dropped) in [
        ("mode", old.mode == Some(Mode::Enforce) && new.mode.is_none()),
        ("network.unlisted", ours.unlisted > Some(Verdict::Allow) && theirs.unlisted.is_none()),
        ("files.snapshot", old.grants.files.snapshot == Some(true) && new.grants.files.snapshot.is_none()),
        ("files.copy", old.grants.files.copy == Some(true) && new.grants.files.copy.is_none()),
        (
            "files.nested_sandboxes",
            old.grants.files.nested_sandboxes == Some(false) && new.grants.files.nested_sandboxes.is_none(),
        ),
    ] {
        if is_dropped {
            difference.note(true, section, "no longer given", "so another layer decides");
        }
    }
    difference.wider
}

/// One set of labels for each way of matching the documents' selectors, the empty one first.
fn label_sets(old: &Document, new: &Document) -> Option<Vec<BTreeMap<String, String>>> {
    const MAX_LABEL_SETS: usize = 1024;
    let mut patterns: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
    for (key, pattern) in old.when.iter().chain(&new.when).flat_map(|when| &when.labels) {
        patterns.entry(key).or_default().insert(pattern);
    }
    let mut label_sets = vec![BTreeMap::new()];
    for (key, patterns) in patterns {
        let patterns = Vec::from_iter(patterns.into_iter().map(|pattern| PathPattern::of_label(pattern)));
        let kinds = kinds_of_path(&Vec::from_iter(&patterns))?;
        let values = Vec::from_iter(
            kinds
                .iter()
                .filter(|(_, matched)| matched.contains(&true))
                .map(|(path, _)| String::from_utf8_lossy(&path[2..])),
        );
        let with = |labels: &BTreeMap<String, String>, value: &str| {
            labels.clone().into_iter().chain([(key.clone(), value.to_owned())]).collect()
        };
        let more: Vec<_> = label_sets
            .iter()
            .flat_map(|labels| values.iter().map(move |value| with(labels, value)))
            .take(MAX_LABEL_SETS)
            .collect();
        label_sets.extend(more);
        if label_sets.len() > MAX_LABEL_SETS {
            return None;
        }
    }
    Some(label_sets)
}
