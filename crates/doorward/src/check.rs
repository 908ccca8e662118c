//! `doorward check`: the judge's answer, with no lookup and no connection.

use std::net::IpAddr;
use std::process::ExitCode;

use policy::{Case, Decision, Digest, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::flags::PolicyFlags;
use crate::output::{inert, painted, print};
use crate::run::{Binding, Request, ask_supervisor};

#[derive(clap::Args)]
#[command(
    override_usage = "doorward check [OPTIONS] [METHOD] <TARGET>",
    after_help = "Exit status: 0 allow, 1 deny, 3 ask."
)]
pub(crate) struct Arguments {
    /// A URL or HOST[:PORT] (port 443 if none), with an HTTP method before it if you like
    #[arg(required = true, num_args = 1..=2, value_name = "TARGET")]
    words: Vec<String>,
    /// The address that the name would resolve to
    #[arg(long, value_name = "ADDRESS", value_parser = |text: &str| text.parse::<IpAddr>().map_err(|_| "write an IP address, such as 192.0.2.7"))]
    resolved: Option<IpAddr>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

/// A decision, ready to print in either form.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checked {
    verdict: Verdict,
    json: String,
    explanation: String,
}

impl Checked {
    pub(crate) fn new(case: &Case, decision: &Decision<'_>, policy: &Digest) -> Self {
        let mut json = json!({ "verdict": decision.verdict, "enforced": decision.enforced, "policy": policy });
        let by_unlisted = (decision.reason.is_none() && decision.entry.is_none()).then(|| "unlisted".to_owned());
        let source = decision.ceiling.map(str::to_owned).or(decision.entry.map(|entry| entry.source.to_string()));
        let rule = decision.entry.map(|entry| entry.rule.to_string()).or(by_unlisted);
        for (key, value) in
            [("reason", decision.reason.map(|reason| reason.to_string())), ("rule", rule), ("source", source)]
        {
            value.into_iter().for_each(|value| json[key] = value.into());
        }
        Self { verdict: decision.verdict, json: json.to_string(), explanation: explanation(case, decision) }
    }
}

/// What follows a verdict, for a person.
pub(crate) fn explanation(case: &Case, decision: &Decision<'_>) -> String {
    let why = match (decision.grounds(), decision.reason, &case.target.host) {
        (_, _, Err(mistake)) => mistake.what.clone(),
        (Some(grounds), ..) => format!("by {grounds}"),
        (None, Some(reason), _) => reason.meaning().to_owned(),
        (None, None, _) => "by `unlisted`".to_owned(),
    };
    let reason = decision.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let remark = match decision {
        Decision { enforced: false, .. } => "; a dry run lets it through",
        Decision { inspect: true, verdict: Verdict::Allow, .. } if case.method.is_none() => {
            "; each request is judged on its own"
        }
        _ => "",
    };
    format!("{reason}: {}{remark}", inert(&why))
}

pub(crate) fn check(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let (text, resolved) = (arguments.words.join(" "), arguments.resolved);
    let case = Case::parse(&text, resolved)?;
    let checked = if crate::is_inside_a_run() {
        let request = Request::Check { case: text, resolved, binding: Binding::of(&arguments.policy)?.0 };
        ask_supervisor(&request)?
    } else {
        let policy = arguments.policy.effective()?.policy;
        Checked::new(&case, &case.judge(&policy, &warden::this_machines_floor()?), policy.digest())
    };
    print(if arguments.json {
        checked.json
    } else {
        painted(checked.verdict, checked.verdict) + &checked.explanation
    })?;
    Ok(ExitCode::from(match checked.verdict {
        Verdict::Allow => 0,
        Verdict::Deny => 1,
        Verdict::Ask => 3,
    }))
}
