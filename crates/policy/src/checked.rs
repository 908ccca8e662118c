//! A decision, put into words and into JSON.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Case, Decision, Policy, Reason, Verdict};

/// A decision, ready to print in either form.
#[derive(Serialize, Deserialize)]
pub struct Checked {
    pub verdict: Verdict,
    pub json: String,
    pub explanation: String,
}

impl Checked {
    pub fn new(case: &Case, decision: &Decision<'_>, policy: &Policy) -> Self {
        let mut json = json!({ "verdict": decision.verdict, "enforced": decision.enforced, "policy": policy.digest() });
        let by_unlisted = (decision.reason.is_none() && decision.entry.is_none()).then(|| "unlisted".to_owned());
        let source = decision.ceiling.map(str::to_owned).or(decision.entry.map(|entry| entry.source.to_string()));
        let rule = decision.entry.map(|entry| entry.rule.to_string()).or(by_unlisted);
        for (key, value) in
            [("reason", decision.reason.map(|reason| reason.to_string())), ("rule", rule), ("source", source)]
        {
            value.into_iter().for_each(|value| json[key] = value.into());
        }
        let explanation = match case.judge_refs(policy) {
            Some(push) if decision.reason == Some(Reason::RefRefused) && decision.enforced => {
                format!(" ({}): {}", Reason::RefRefused, push.detail)
            }
            _ => explanation(case, decision),
        };
        Self { verdict: decision.verdict, json: json.to_string(), explanation }
    }
}

/// What follows a verdict, for a person. It may quote what a file or a run wrote.
pub fn explanation(case: &Case, decision: &Decision<'_>) -> String {
    let why = match (decision.grounds(), decision.reason, &case.target.host) {
        (_, _, Err(error)) => error.what.clone(),
        (_, None, _) if decision.verdict == Verdict::Ask && !case.refs.is_empty() => "a person must approve it".into(),
        (Some(grounds), ..) => format!("by {grounds}"),
        (None, Some(reason), _) => reason.meaning().to_owned(),
        (None, None, _) => "by `unlisted`".to_owned(),
    };
    let reason = decision.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let suffix = match decision {
        Decision { enforced: false, .. } => "; a dry run lets it through",
        Decision { inspect: true, verdict: Verdict::Allow, .. } if case.method.is_none() => {
            "; each request is judged on its own"
        }
        _ => "",
    };
    format!("{reason}: {}{suffix}", why)
}
