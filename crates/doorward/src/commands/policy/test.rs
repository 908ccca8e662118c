//! `policy test`: a team's own expected verdicts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use config::{Places, RegistryLookup};
use mcp::NamedCall;
use policy::{Case, Floor, Reason, Tools, UserError, Verdict, explanation};
use serde::Deserialize;

use crate::flags::PolicyFlags;
use crate::output::{inert, print, say, unreadable};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expectations {
    /// From the folder of this file.
    policy: Option<PathBuf>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    /// From a verdict, or a refusal's reason, to what `check` takes.
    #[serde(default)]
    expect: BTreeMap<String, Vec<String>>,
    /// The same, to `SERVER/TOOL` and its annotations.
    #[serde(default)]
    expect_tools: BTreeMap<String, Vec<String>>,
}

fn each(lists: &BTreeMap<String, Vec<String>>) -> impl Iterator<Item = (&String, &String)> {
    lists.iter().flat_map(|(expected, cases)| cases.iter().map(move |case| (expected, case)))
}

fn holds(expected: &str, verdict: Verdict, reason: Option<Reason>) -> bool {
    verdict.to_string() == expected || reason.is_some_and(|reason| reason.word() == expected)
}

pub(super) fn test(file: &Path, flags: &PolicyFlags) -> anyhow::Result<ExitCode> {
    let hint =
        "the file holds `policy = \"doorward.toml\"` and, under `[expect]`, lists such as `allow = [\"example.com\"]`";
    let bytes = config::read_bounded(file).map_err(unreadable(file))?;
    let written: Expectations = toml::from_str(&policy::decode_values(&bytes)?)
        .map_err(|error| UserError::new(format!("{}: {}", file.display(), error.to_string().trim_end()), hint))?;
    let named = written.policy.map(|policy| file.parent().unwrap_or(file).join(policy));
    let places = Places::find()?;
    let mut sources = flags.sources(&places, &sandbox::User::current(), None)?;
    sources.named = sources.named.or(named);
    // Nothing runs, so a test may be of another user or machine, and a found file needs no trust.
    sources.labels.extend(written.labels.into_iter().chain(flags.label.iter().cloned()));
    // The tester's own layers must not decide whether it holds.
    let mut files = Vec::from_iter(sources.files(&places).into_iter().filter(|file| !file.optional));
    files.iter_mut().try_for_each(|file| file.refresh(&mut Vec::new()))?;
    let policy = sources.compile(&places, files, &Default::default(), RegistryLookup::Local)?.policy;

    let known =
        Vec::from_iter(["allow", "ask", "deny"].into_iter().chain(Reason::ALL.iter().map(|reason| reason.word())));
    if let Some(word) =
        written.expect.keys().chain(written.expect_tools.keys()).find(|it| !known.contains(&it.as_str()))
    {
        bail!("{}: {}", file.display(), UserError::unknown("verdict or reason", word, &known));
    }
    let (mut count, mut failed) = (0, 0);
    for (expected, text) in each(&written.expect) {
        let (resolved, target) = match text.trim().strip_prefix("--resolved ").and_then(|rest| rest.split_once(' ')) {
            Some((address, target)) => {
                (Some(address.parse().with_context(|| format!("`{address}` in `{text}`"))?), target)
            }
            None => (None, text.as_str()),
        };
        let case = Case::parse(target, resolved).with_context(|| format!("{}: `{text}`", file.display()))?;
        // Without this machine's own addresses, so that it holds anywhere.
        let decision = case.judge(&policy, &Floor::default());
        count += 1;
        if !holds(expected, decision.verdict, decision.reason) {
            failed += 1;
            print(format_args!(
                "{}: expected {expected}, got {}{}",
                inert(text),
                decision.verdict,
                inert(&explanation(&case, &decision))
            ))?;
        }
    }
    for (expected, text) in each(&written.expect_tools) {
        let call = NamedCall::parse(text).with_context(|| format!("{}: `{text}`", file.display()))?;
        let decision = call.judge(&policy);
        count += 1;
        if !holds(expected, decision.verdict, decision.reason) {
            failed += 1;
            print(format_args!("{}: expected {expected}, got {}", inert(text), tool_verdict(&decision)))?;
        }
        if decision.verdict != Verdict::Deny && call.has_conditions(&policy) {
            say(needs_a_journey(&inert(text)));
        }
    }
    if written.expect_tools.is_empty() && policy.tool_rules().any(|rules| *rules != Tools::default()) {
        say("`[expect]` is about the network, so the policy's `[tools]` is not tested\n    hint: add `[expect_tools]`");
    }
    if count == 0 {
        bail!(UserError::new(format!("{} expects nothing", file.display()), hint));
    }
    print(format_args!("{} of {count} hold", count - failed))?;
    Ok(u8::from(failed > 0).into())
}

/// A tool's verdict, with its reason and its rule.
pub(super) fn tool_verdict(decision: &policy::ToolDecision) -> String {
    let reason = decision.reason.map(|reason| format!(" ({reason})"));
    let rule = decision.rule.as_ref().map(|rule| format!(" by {}", inert(rule)));
    format!("{}{}{}", decision.verdict, reason.unwrap_or_default(), rule.unwrap_or_default())
}

/// What to say of a call whose verdict may not be the last word.
pub(super) fn needs_a_journey(call: &str) -> String {
    format!("{call} has a constraint, a rate or a posture signal, which only a journey can judge")
}
