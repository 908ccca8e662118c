//! `doorward check`: the judge's answer, with no lookup and no connection.

use std::net::IpAddr;
use std::process::ExitCode;

use policy::{Case, Decision, Verdict};
use serde_json::json;

use crate::flags::PolicyFlags;
use crate::output::{inert, painted, print};

#[derive(clap::Args)]
#[command(override_usage = "doorward check [OPTIONS] [METHOD] <TARGET>")]
pub(crate) struct Arguments {
    /// A URL or HOST[:PORT] (port 443 if none), with an HTTP method before it if you like
    #[arg(required = true, num_args = 1..=2, value_name = "TARGET")]
    words: Vec<String>,
    /// The address that the name would resolve to
    #[arg(long, value_name = "ADDRESS")]
    resolved: Option<IpAddr>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub(crate) fn check(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let case = Case::parse(&arguments.words.join(" "), arguments.resolved)?;
    let policy = arguments.policy.effective()?.policy;
    let decision = case.judge(&policy, &warden::this_machines_floor()?);
    if arguments.json {
        let mut answer =
            json!({ "verdict": decision.verdict, "enforced": decision.enforced, "policy": policy.digest() });
        if let Some(reason) = decision.reason {
            answer["reason"] = json!(reason);
        }
        match decision.entry {
            Some(entry) => (answer["rule"], answer["source"]) = (json!(entry.rule), json!(entry.source.to_string())),
            None if decision.reason.is_none() => answer["rule"] = json!("unlisted"),
            None => {}
        }
        print(answer)?;
    } else {
        let why = match (decision.entry, decision.reason, &case.target.host) {
            (_, _, Err(mistake)) => mistake.what.clone(),
            (Some(entry), ..) => format!("by the rule `{}` ({})", entry.rule, entry.source),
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
        print(format_args!("{}{reason}: {}{remark}", painted(decision.verdict, decision.verdict), inert(&why)))?;
    }
    Ok(ExitCode::from(match decision.verdict {
        Verdict::Allow => 0,
        Verdict::Deny => 1,
        Verdict::Ask => 3,
    }))
}
