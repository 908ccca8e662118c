//! `doorward check`: the judge's answer, with no lookup and no connection.

use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::bail;
use policy::{Decision, Floor, Host, Policy, Question, Reason, Request, Target, Verdict};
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

/// A target, with the method if it is a request.
pub(crate) struct Case {
    method: Option<String>,
    target: Target,
    resolved: Option<IpAddr>,
}

impl Case {
    pub(crate) fn parse(text: &str, resolved: Option<IpAddr>) -> anyhow::Result<Self> {
        let (method, target) = match text.trim().split_once(char::is_whitespace) {
            Some((method, target)) if method.chars().all(|c| c.is_ascii_alphabetic() || c == '-') => {
                (Some(method.to_ascii_uppercase()), target)
            }
            Some((first, _)) => {
                bail!("`{first}` is not an HTTP method\n    hint: give one target, such as `GET https://example.com/`")
            }
            None => (None, text),
        };
        let target = Target::parse(target)?;
        if resolved.is_some() && matches!(target.host, Ok(Host::Address(_))) {
            bail!("the target is an address already\n    hint: `--resolved` goes with a name");
        }
        Ok(Self { method: method.or_else(|| target.path.as_ref().map(|_| "GET".into())), target, resolved })
    }

    pub(crate) fn judge<'p>(&self, policy: &'p Policy, floor: &Floor) -> Decision<'p> {
        let Ok(host) = &self.target.host else { return Decision::refusal(Reason::InvalidName) };
        let request = self
            .method
            .as_ref()
            .map(|method| Request::new(method, self.target.path.as_deref().unwrap_or("/"), self.target.secure));
        // `localhost` is the one name whose address is known without a lookup.
        let resolved = self.resolved.or_else(|| {
            matches!(host, Host::Name(name) if name.is_localhost()).then(|| std::net::Ipv4Addr::LOCALHOST.into())
        });
        let question = Question { host, port: self.target.port, resolved: None, request: request.as_ref() };
        // As at the door, a name that is refused is never resolved.
        match policy.judge(&question, floor) {
            by_name if by_name.verdict == Verdict::Deny && by_name.enforced => by_name,
            _ => policy.judge(&Question { resolved, ..question }, floor),
        }
    }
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
