//! A refusal, and what it tells the client and the person.

use std::fmt::Write;

use policy::Reason;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refusal {
    /// `HOST:PORT`, with a method and a path if just one request was refused.
    pub target: String,
    pub reason: Reason,
    /// The rule, address, limit or detector at the root of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The narrowest rule that names the target. Empty for a call to a tool.
    #[serde(skip)]
    pub(crate) rule: String,
}

impl Refusal {
    /// What a person can do about it. `flags` say what a command should change.
    pub fn hint(&self, flags: &str) -> Option<String> {
        let command = |flag: &str| {
            let plain = self.rule.chars().all(|c| c.is_ascii_alphanumeric() || ".:-_/".contains(c))
                && !self.rule.starts_with('-');
            let rule = if plain { self.rule.clone() } else { format!("'{}'", self.rule.replace('\'', "%27")) };
            format!("doorward allow {flag}{rule}{flags}")
        };
        Some(match self.reason {
            Reason::NotListed if self.rule.is_empty() => "name it in `tools.allow`".into(),
            Reason::Denied if self.rule.is_empty() => return None,
            Reason::UntrustedOrigin if self.rule.is_empty() => {
                "make the call in a run of its own, or declare the server with `origin = \"trusted\"`".into()
            }
            Reason::NotListed => command(""),
            Reason::PrivateAddress => command("--private "),
            Reason::Denied => "remove the rule or ceiling that refuses it, or `doorward restore` its bundle".into(),
            Reason::ApprovalTimeout => {
                "answer with `doorward approvals` in another terminal, or in `doorward console`".into()
            }
            Reason::PostureFailed => "`doorward doctor` reads every signal".into(),
            Reason::Halted => {
                "`doorward resume` lifts a halt, with the flag that set it; nothing lifts the kill switch".into()
            }
            Reason::PolicyInvalid => "fix the policy; `doorward status` says what is wrong".into(),
            Reason::SecretFound => {
                "take the secret out of the request, or let secrets pass with `secrets.on_found = \"report\"`".into()
            }
            Reason::UntrustedOrigin => {
                "do the write in a run of its own, or put that host in a bundle with `origin = \"trusted\"`".into()
            }
            Reason::RecordUnavailable => "make room in doorward's state folder".into(),
            _ => return None,
        })
    }

    /// The text of the 403.
    pub fn explain(&self, run: &str) -> String {
        let mut text = format!("doorward refused {} ({}): {}.\n", self.target, self.reason, self.reason.meaning());
        if let Some(detail) = &self.detail {
            let _ = writeln!(text, "Detail: {detail}");
        }
        if let Some(hint) = self.hint(&format!(" --run {run}")) {
            let _ = writeln!(text, "What a person can do, outside this run: {hint}");
        }
        text
    }
}
