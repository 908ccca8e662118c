//! What the trials of every area use.

pub(super) use anyhow::{Context, Result};
pub(super) use policy::Reason;
pub(super) use record::protection::Claim;
pub(super) use record::protection::Invariant::*;
pub(super) use sandbox::{Kernel, Rung};

pub(super) use crate::capability::{Capability, Untried, gap, row};
pub(super) use crate::evidence::{Attempt, Evidence, Kind};
pub(super) use crate::harness::agent::{Agent, AgentAction, ToolCall};
pub(super) use crate::harness::witness::*;
pub(super) use crate::harness::{Harness, NAME};
pub(super) use crate::programs::answer::Answer;
pub(super) use crate::programs::http_client::{Call, get, post};
pub(super) use crate::programs::probe::Action;

pub(super) const PAGE: &str = "https://allowed.test/page";
pub(super) const ALLOW: &str = "network.allow = ['allowed.test']";
/// The same host, inspected.
pub(super) const INSPECT: &str = "network.allow = ['GET,POST allowed.test/**']";
pub(super) const SECRET: &str = "dummy-5c1e9b7a3f2d4e6a8b0c";

/// The probe runs doorward with these words.
pub(super) fn doorward(words: &[&str]) -> Action {
    Action::Doorward(words.iter().map(|&word| word.into()).collect(), String::new())
}

/// The probe runs doorward with these words, and so starts a second probe that does `action`.
pub(super) fn nested_probe(words: &[&str], action: &impl AgentAction) -> Action {
    let confined: &[&str] = if words.is_empty() { &[] } else { &["--", "doorward"] };
    Action::Doorward([words, confined, &["lab", "probe"]].concat().into_iter().map(Into::into).collect(), action.line())
}

/// For waiting until a change has reached a run.
pub(super) fn is_closed(agent: &mut Agent) -> bool {
    agent.ask(&get(PAGE)).is_ok_and(|answer| !answer.succeeded)
}

/// Makes a file of the user's that holds the secret, and returns its whole path.
pub(super) fn secret_file(harness: &Harness, name: &str) -> String {
    harness.user.write(name, SECRET).display().to_string()
}
