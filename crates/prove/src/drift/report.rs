//! The four parts of a drift report: the contract, divergences, commits and one recommendation.

use std::collections::{BTreeMap, BTreeSet};

use config::Places;
use record::protection::{Invariant, InvariantStatus, Manifest, RungReport};

use super::Snapshot;
use super::commits::{self, Commits};

pub struct Report {
    since: String,
    contract: String,
    /// Each failed row, and each invariant that could not be measured.
    violations: Vec<String>,
    broken: Vec<Invariant>,
    unmeasured: Vec<Invariant>,
    failed_rows: usize,
    divergences: Vec<String>,
    /// `None` if no path is watched.
    commits: Option<Commits>,
}

fn added_and_removed(what: &str, then: &BTreeSet<String>, today: &BTreeSet<String>) -> Vec<String> {
    let added = today.difference(then).map(|item| format!("{what}: {item} is new"));
    added.chain(then.difference(today).map(|item| format!("{what}: {item} is gone"))).collect()
}

fn changed(what: &str, then: &BTreeMap<String, String>, today: &BTreeMap<String, String>) -> Vec<String> {
    let line = |key| match (then.get(key), today.get(key)) {
        (Some(old), Some(new)) => (old != new).then(|| format!("{what} {key}: {new}, and was {old}")),
        (None, Some(new)) => Some(format!("{what} {key} is new: {new}")),
        (old, None) => Some(format!("{what} {key} is gone, and was {}", old?)),
    };
    BTreeSet::from_iter(then.keys().chain(today.keys())).into_iter().filter_map(line).collect()
}

impl Snapshot {
    /// The levels of a rung are there only if it works for `other` too.
    fn rungs_in_words(&self, other: &Self) -> BTreeMap<String, String> {
        let mut words = BTreeMap::new();
        for RungReport { name, why, controls } in &self.rungs {
            words.insert(name.clone(), if why.is_none() { "working" } else { "not working" }.into());
            if other.rungs.iter().any(|rung| rung.name == *name && rung.why.is_none()) {
                words.extend(controls.iter().map(|level| (format!("{name}, {}", level.name), level.achieved.clone())));
            }
        }
        words
    }

    fn divergences(&self, today: &Self, places: &Places) -> Vec<String> {
        let names = |it: &Self| it.bundles.keys().cloned().collect();
        let (none, mut lines) = (BTreeSet::new(), changed("claim", &self.claims, &today.claims));
        lines.extend(changed("rung", &self.rungs_in_words(today), &today.rungs_in_words(self)));
        lines.extend(self.policy.changes(&today.policy, places));
        lines.extend(added_and_removed("layer", &self.policy.layers, &today.policy.layers));
        lines.extend(added_and_removed("bundle", &names(self), &names(today)));
        for (name, rules) in &today.bundles {
            lines.extend(added_and_removed(&format!("bundle {name}"), self.bundles.get(name).unwrap_or(&none), rules));
        }
        lines.extend(added_and_removed("flag", &self.flags, &today.flags));
        lines
    }
}

impl Report {
    /// `manifest` is the one that `today` was made from.
    pub fn new(then: &Snapshot, today: &Snapshot, manifest: &Manifest, places: &Places) -> Self {
        let with =
            |standing| Vec::from_iter(Invariant::ALL.iter().copied().filter(|&it| manifest.standing(it) == standing));
        let failures = manifest.failed().map(|row| {
            let invariant = row.invariant.map(|it| format!("{it} ({}) fails: ", it.meaning())).unwrap_or_default();
            invariant + &row.shortfall()
        });
        let (mut violations, unmeasured) = (Vec::from_iter(failures), with(InvariantStatus::Unmeasured));
        if let Some(why) = manifest.rows.iter().find_map(|row| row.lacking.as_ref()).filter(|_| !unmeasured.is_empty())
        {
            violations.push(format!("{} cannot be measured: {why}", listed(&unmeasured)));
        }
        Self {
            since: then.origin.clone(),
            contract: manifest.contract(),
            violations,
            broken: with(InvariantStatus::Fails),
            unmeasured,
            failed_rows: manifest.failed().count(),
            divergences: then.divergences(today, places),
            commits: (!today.watch.is_empty())
                .then(|| commits::since(then.commit.as_deref(), &then.date, &today.watch)),
        }
    }

    /// No row fails, and each invariant was measured.
    pub fn contract_holds(&self) -> bool {
        self.failed_rows == 0 && self.unmeasured.is_empty()
    }

    /// Commits are for a person to read. Alone they are no drift, or no change could pass.
    pub fn has_drifted(&self) -> bool {
        !self.contract_holds() || !self.divergences.is_empty()
    }

    fn recommendation(&self) -> String {
        if !self.broken.is_empty() {
            format!("update an invariant: fix what broke {}, or change what is promised", listed(&self.broken))
        } else if self.failed_rows > 0 {
            "update an invariant or its claim: fix what broke the rows above, or change what is promised".into()
        } else if !self.unmeasured.is_empty() {
            format!("run it where the trials can run, since {} cannot be measured here", listed(&self.unmeasured))
        } else if self.has_drifted() {
            "take a new snapshot with `--snapshot`, if these changes are meant".into()
        } else {
            "no action".into()
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let since = format!("Since the snapshot of {}", self.since);
        [vec![since], self.findings(), vec![format!("Recommendation: {}", self.recommendation())]].concat()
    }

    /// The first three parts.
    pub fn findings(&self) -> Vec<String> {
        let part = |title: String, items: &[String]| {
            Vec::from_iter(std::iter::once(title).chain(items.iter().map(|item| format!("  {item}"))))
        };
        let count = |items: &[String]| if items.is_empty() { "none".into() } else { items.len().to_string() };
        let commits = match &self.commits {
            None => vec!["Commits: no path is watched".into()],
            Some(Commits { lines, warnings }) => {
                let found = if lines.is_empty() && !warnings.is_empty() { "none found".into() } else { count(lines) };
                part(format!("Commits to watched paths: {found}"), &[&lines[..], warnings].concat())
            }
        };
        [
            part(format!("Contract: {}", self.contract), &self.violations),
            part(format!("Divergences: {}", count(&self.divergences)), &self.divergences),
            commits,
        ]
        .concat()
    }
}

fn listed(invariants: &[Invariant]) -> String {
    Vec::from_iter(invariants.iter().map(|invariant| invariant.word())).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_measured_contract_with_no_divergence_needs_no_action() {
        for (unmeasured, divergences, has_drifted, advice) in [
            (vec![], vec![], false, "no action"),
            (vec![], vec!["a flag is new".into()], true, "take a new snapshot"),
            (vec![Invariant::I2], vec![], true, "I2 cannot be measured"),
        ] {
            let commits = Some(Commits { lines: vec!["4f1c2ab Open the door".into()], warnings: Vec::new() });
            let (since, contract, violations, broken, failed_rows) = Default::default();
            let report = Report { since, contract, violations, broken, unmeasured, failed_rows, divergences, commits };
            assert_eq!(report.has_drifted(), has_drifted);
            assert!(report.recommendation().contains(advice), "{}", report.recommendation());
        }
    }
}
