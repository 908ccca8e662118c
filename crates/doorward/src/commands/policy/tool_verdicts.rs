//! How `policy test` and `policy replay` word a tool's verdict.

use crate::output::inert;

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
