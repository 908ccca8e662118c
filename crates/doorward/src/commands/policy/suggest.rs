//! `policy suggest`: the narrowest policy that would have let recorded runs through.

use std::collections::{BTreeMap, BTreeSet};

use config::{Catalogue, Places, RegistryLookup};
use mcp::PastCalls;
use policy::{Git, List, Need, Reason, Tools, Verdict};
use record::{History, Push};

use super::replay::{other_calls, read_history};
use crate::output::{inert, print};

pub(super) fn suggest(runs: &[String]) -> anyhow::Result<()> {
    let (places, floor) = (Places::find()?, enforce::this_machines_floor()?);
    let (history, calls) = read_history(runs, &places)?;
    let mut last = history.documents.last().cloned().unwrap_or_default();
    let (denied, needs): (Vec<_>, Vec<_>) = history.needs.keys().partition(|(_, verdict, reason)| {
        *reason == Some(Reason::Denied) || (*verdict == Verdict::Ask && reason.is_some())
    });

    // An agent's bundle brings files and keys too, so it is offered only where it was in use.
    let in_use: BTreeMap<_, _> = history.documents.iter().flat_map(|document| document.bundles.clone()).collect();
    let mut beside = config::bundles_beside(&places, RegistryLookup::None);
    let shared =
        config::shared_bundles(&places).into_keys().chain(Catalogue::new(&places, RegistryLookup::None).names());
    let names: BTreeSet<String> =
        shared.filter(|name| config::agent_bundle(name.as_ref()).is_none()).chain(in_use.keys().cloned()).collect();
    let mut find = |name: &str| in_use.get(name).cloned().map_or_else(|| beside(name), Ok);
    let bundles = Vec::from_iter(names.iter().filter_map(|name| policy::bundle_alone(name, &mut find)));
    // What a bundle in use allows is no new offer.
    let is_in_use = |need: &Need| {
        let mut own = bundles.iter().filter(|(name, _)| in_use.contains_key(name));
        own.any(|(_, bundle)| bundle.rules().iter().any(|entry| need.is_named_by(&entry.rule)))
    };
    let why_not = |need: &Need| match () {
        () if is_in_use(need) => None,
        () if need.is_telemetry() => Some("it is an agent's telemetry"),
        () => history.sent_secrets.contains(&need.host.to_string()).then_some("a secret was on its way to that host"),
    };
    let (withheld, needs): (Vec<_>, Vec<_>) = needs.into_iter().partition(|(need, ..)| why_not(need).is_some());
    let pushes_left_out = suggest_git(&history, &mut last.git, &needs);
    // A bundle in use may lend the token that git needs.
    let unmet = needs.iter().map(|(need, ..)| need).filter(|need| !need.is_named_in(&last.git) || is_in_use(need));
    let found = policy::suggest(unmet.cloned().collect(), &bundles, &floor);

    // All but the hosts and the tools stays as the last run had it.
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
    let left_out = suggest_tools(&calls, &mut last.tools);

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
    let unused =
        rules.into_iter().filter(|(_, rule)| !needs.iter().chain(&withheld).any(|(need, ..)| need.is_named_by(rule)));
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
    lines.extend(BTreeSet::from_iter(
        withheld.iter().filter_map(|(need, ..)| {
            Some(format!("# left out, since {}: {}", why_not(need)?, inert(&need.to_string())))
        }),
    ));
    lines.extend(left_out.into_iter().chain(pushes_left_out));
    print(lines.join("\n").trim_end())
}

/// Makes `[git]` name just what was fetched and pushed, and returns a comment on each push that it leaves out.
fn suggest_git(history: &History, git: &mut Git, needs: &[&(Need, Verdict, Option<Reason>)]) -> BTreeSet<String> {
    let is_left_out = |push: &Push| git.push_rules().any(|rule| push.refs.iter().any(|it| rule.leaves_out(it)));
    let (left_out, wanted): (Vec<_>, Vec<_>) =
        history.pushes.iter().partition(|(push, was, _)| *was == Verdict::Deny && is_left_out(push));
    // An entry that asks admits its pushes already.
    let wanted = wanted.iter().filter(|(_, was, _)| *was != Verdict::Ask);
    let mut rules = policy::suggest_pushes(wanted.flat_map(|(push, ..)| push.refs.iter().map(|it| (&*push.repo, it))));
    rules.extend(git.push_rules().filter(|rule| rule.ask).cloned());
    git.push.0 = (git.push.0.is_some() || !rules.is_empty()).then_some(rules);
    git.fetch.retain(|repo| {
        let alone = Git { fetch: [repo.clone()].into(), ..Git::default() };
        needs.iter().any(|(need, ..)| need.is_named_in(&alone))
    });
    left_out
        .iter()
        .map(|(push, ..)| format!("# left out, since a `!` names it: {}", inert(&push.to_string())))
        .collect()
}

/// Makes `tools.allow` name just what was called, and returns a comment on each call that it leaves out.
fn suggest_tools(calls: &PastCalls, tools: &mut Tools) -> BTreeSet<String> {
    let (mut allowed, mut left_out) = (BTreeSet::new(), BTreeSet::new());
    for (call, was, reason) in calls.decided.keys() {
        let why = match call.rules() {
            _ if *reason == Some(Reason::Denied) => "a deny or a ceiling refused it",
            // `tools.ask` admits it already.
            _ if *was == Verdict::Ask => continue,
            None => "no rule can name just that",
            Some(rules) => {
                allowed.extend(rules);
                continue;
            }
        };
        left_out.insert(format!("# left out, since {why}: the tool {}", inert(&call.to_string())));
    }
    if !calls.decided.is_empty() {
        tools.allow.0 = Some(allowed);
    }
    left_out.extend((calls.others > 0).then(|| format!("# left out: {}", other_calls(calls))));
    left_out
}
