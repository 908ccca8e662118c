//! `policy replay`: the recorded decisions that another policy would change.

use std::collections::BTreeSet;

use anyhow::Context;
use config::Places;
use mcp::PastCalls;
use policy::{Case, Policy, Verdict, explanation};
use record::History;

use super::test::{needs_a_journey, tool_verdict};
use crate::flags::PolicyFlags;
use crate::output::{inert, print, say, times};

/// Returns how many calls would go another way.
fn replay_tools(calls: &PastCalls, policy: &Policy) -> anyhow::Result<u64> {
    let (mut changed, mut doubts) = (0, BTreeSet::new());
    for ((call, was, _), count) in &calls.decided {
        let (decision, target) = (call.judge(policy), inert(&call.to_string()));
        if decision.verdict != *was {
            changed += count;
            print(format_args!("{target}{}: was {was}, would be {}", times(*count), tool_verdict(&decision)))?;
        }
        if decision.verdict != Verdict::Deny && call.has_conditions(policy) {
            doubts.insert(needs_a_journey(&target));
        }
        if call.lacks_annotations() {
            doubts.insert(format!("{target} has no pin here, so it is judged as a tool without annotations"));
        }
    }
    doubts.extend((calls.others > 0).then(|| format!("not judged: {}", other_calls(calls))));
    doubts.iter().for_each(say);
    Ok(changed)
}

pub(super) fn replay(runs: &[String], flags: &PolicyFlags) -> anyhow::Result<()> {
    let (history, calls) = read_history(runs, &Places::find()?)?;
    let policy = flags
        .effective_with(|sources| {
            sources.labels = history.labels.clone().into_iter().chain(sources.labels.clone()).collect()
        })?
        .policy;
    let (floor, mut changed) = (enforce::this_machines_floor()?, 0);
    for ((need, was, _), count) in &history.needs {
        let (case, target) = (need.case(), inert(&need.to_string()));
        let decision = case.judge(&policy, &floor);
        if History::would_change(*was, &decision) {
            changed += count;
            print(format_args!(
                "{target}{}: was {was}, would be {}{}",
                times(*count),
                decision.verdict,
                inert(&explanation(&case, &decision))
            ))?;
        } else if decision.inspect && need.request.is_none() && *was == Verdict::Allow {
            say(format_args!("{target} would be inspected; its requests were not seen, so they cannot be judged"));
        }
    }
    for (push, was, count) in &history.pushes {
        let Ok(case) = Case::parse(&push.to_string(), None) else { continue };
        let decision = case.judge(&policy, &floor);
        if History::would_change(*was, &decision) {
            changed += count;
            let (target, why) = (inert(&push.to_string()), inert(&explanation(&case, &decision)));
            print(format_args!("{target}{}: was {was}, would be {}{why}", times(*count), decision.verdict))?;
        }
    }
    changed += replay_tools(&calls, &policy)?;
    let pushes = history.pushes.iter().map(|(.., count)| count);
    let all: u64 = history.needs.values().chain(calls.decided.values()).chain(pushes).sum();
    print(format_args!("{changed} of {all} decisions would change"))
}

pub(super) fn read_history(runs: &[String], places: &Places) -> anyhow::Result<(History, PastCalls)> {
    let (mut history, mut calls) = (History::default(), PastCalls::default());
    let stored = places.runs();
    for wanted in runs {
        // A run that a daemon served has a chain for each time that it was taken up.
        for chain in stored.chains_of(&stored.find(wanted)?)? {
            let record = chain.record();
            history.add(&record, u64::MAX).with_context(|| format!("cannot read {}", record.display()))?;
            calls.add(&record, places)?;
        }
    }
    Ok((history, calls))
}

pub(super) fn other_calls(calls: &PastCalls) -> String {
    format!("{} of the tool calls, which another guard refused or another run judged", calls.others)
}
