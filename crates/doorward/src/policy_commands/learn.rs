//! `policy suggest` and `policy replay`: what recorded runs say about a policy.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use policy::{Document, Layer, List, Policy, Reason, Verdict};
use record::Runs;
use settings::{Catalogue, Learning, Places};
use warden::History;

use crate::check::Checked;
use crate::flags::PolicyFlags;
use crate::output::{inert, print, say, times};

fn read_history(runs: &[String], places: &Places) -> anyhow::Result<History> {
    let mut history = History::default();
    for wanted in runs {
        let record = Runs::new(&places.state).find(wanted)?.record();
        history.add(&record, u64::MAX).with_context(|| format!("cannot read {}", record.display()))?;
    }
    Ok(history)
}

pub(super) fn suggest(runs: &[String]) -> anyhow::Result<()> {
    let (places, floor) = (Places::find()?, warden::this_machines_floor()?);
    let history = read_history(runs, &places)?;
    let mut last = history.documents.last().cloned().unwrap_or_default();
    let (denied, needs): (Vec<_>, Vec<_>) = history.needs.keys().partition(|(_, verdict, reason)| {
        *reason == Some(Reason::Denied) || (*verdict == Verdict::Ask && reason.is_some())
    });

    // An agent's bundle brings files and keys too, so it is offered only where it was in use.
    let in_use: BTreeMap<_, _> = history.documents.iter().flat_map(|document| document.bundles.clone()).collect();
    let mut beside = settings::bundles_beside(&places, Learning::None);
    let shared = settings::shared_bundles(&places).into_keys().chain(Catalogue::new(&places, Learning::None).names());
    let names: BTreeSet<String> =
        shared.filter(|name| settings::agent_bundle(name.as_ref()).is_none()).chain(in_use.keys().cloned()).collect();
    let alone = |name: String| {
        let layer =
            Layer { name: "".into(), document: Document { uses: [name.clone()].into(), ..Document::default() } };
        Some((
            name,
            Policy::compile(vec![layer], &Default::default(), |name| {
                in_use.get(name).cloned().map_or_else(|| beside(name), Ok)
            })
            .ok()?,
        ))
    };
    let bundles = Vec::from_iter(names.into_iter().filter_map(alone));
    let found = policy::suggest(needs.iter().map(|(need, ..)| need.clone()).collect(), &bundles, &floor);

    // All but the hosts stays as the last run had it.
    let gives_more_than_hosts = |name: &&String| {
        in_use[*name].grants.files != Default::default() || in_use[*name].grants.env != Default::default()
    };
    last.uses = found.uses.iter().chain(last.uses.iter().filter(gives_more_than_hosts)).cloned().collect();
    last.bundles =
        in_use.clone().into_iter().filter(|(name, _)| last.uses.contains(name) && beside(name).is_err()).collect();
    let network = &mut last.grants.network;
    (network.allow, network.allow_private) = (found.grants.network.allow, found.grants.network.allow_private);
    network.deny.retain(|deny| !needs.iter().any(|(need, ..)| need.is_named_by(&deny.as_grant(List::Deny))));
    (network.unlisted, last.mode) = (None, None);

    let mut lines = vec![
        format!("# What {} needed. Read it before you use it: nothing was applied.", inert(&runs.join(", "))),
        last.to_toml(),
    ];
    let rules: BTreeSet<_> = history
        .documents
        .iter()
        .flat_map(|document| document.grants.network.rules())
        .filter(|(list, _)| *list < List::Ask)
        .collect();
    let unused = rules.into_iter().filter(|(_, rule)| !needs.iter().any(|(need, ..)| need.is_named_by(rule)));
    lines.extend(unused.map(|(list, rule)| format!("# never used: {list} {rule}")));
    let is_unused = |name: &&String| {
        !bundles.iter().any(|(own, bundle)| {
            own == *name
                && bundle.rules().iter().any(|entry| needs.iter().any(|(need, ..)| need.is_named_by(&entry.rule)))
        })
    };
    lines.extend(in_use.keys().filter(is_unused).map(|name| format!("# never used: the hosts of the bundle {name}")));
    lines.extend(denied.iter().map(|(need, ..)| {
        format!("# left out, since an ask, a deny or a ceiling refused it: {}", inert(&need.to_string()))
    }));
    print(lines.join("\n").trim_end())
}

pub(super) fn replay(runs: &[String], flags: &PolicyFlags) -> anyhow::Result<()> {
    let history = read_history(runs, &Places::find()?)?;
    let policy = flags
        .effective_with(|sources| {
            sources.labels = history.labels.clone().into_iter().chain(sources.labels.clone()).collect()
        })?
        .policy;
    let (floor, mut changed) = (warden::this_machines_floor()?, 0);
    for ((need, was, _), count) in &history.needs {
        let (case, target) = (need.case(), inert(&need.to_string()));
        let decision = case.judge(&policy, &floor);
        if History::would_change(*was, &decision) {
            changed += count;
            print(format_args!(
                "{target}{}: was {was}, would be {}{}",
                times(*count),
                decision.verdict,
                Checked::new(&case, &decision, policy.digest()).words
            ))?;
        } else if decision.inspect && need.request.is_none() && *was == Verdict::Allow {
            say(format_args!("{target} would be inspected; its requests were not seen, so they cannot be judged"));
        }
    }
    print(format_args!("{changed} of {} decisions would change", history.needs.values().sum::<u64>()))
}
