//! A refusal, and what it tells the client and the person.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use policy::{Need, Origin, Policy, Reason};
use serde::{Deserialize, Serialize};

/// The place of a finding.
pub const IN_A_PUSH: &str = "the push";
/// The end of the detail of a refused comment at GitLab.
pub const QUICK_ACTION: &str = "a quick action";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// `HOST:PORT`, with a method and a path if just one request was refused.
    pub target: String,
    pub reason: Reason,
    /// The rule, address, limit or detector at the root of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// `None` for a call to a tool.
    #[serde(skip)]
    pub(crate) destination: Option<Box<Destination>>,
}

/// What a hint needs to know of where a refused connection or request was going.
#[derive(Clone, Debug)]
pub(crate) struct Destination {
    pub need: Need,
    /// As the record names it.
    pub host: String,
    /// The `seq` of the decision's line.
    pub line: u64,
    /// The narrowest rule that names it.
    pub rule: String,
    pub bundle: Option<Offer>,
    /// A secret was on its way to that host.
    pub drew_secret: bool,
    pub caller: record::Caller,
    /// It is a connection with a line of its own, and no request has been seen on it yet.
    pub is_unseen: Arc<AtomicBool>,
}

/// A bundle that would allow what was refused.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    name: String,
    is_trusted: bool,
}

/// What the command in a hint should change.
#[derive(Clone, Copy)]
pub enum HintScope<'a> {
    Project,
    File(&'a Path),
    Run(&'a str),
}

impl Refusal {
    pub fn new(target: String, reason: Reason, detail: Option<String>) -> Self {
        Self { target, reason, detail, destination: None }
    }

    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.target, self.reason, &self.detail) == (&other.target, other.reason, &other.detail)
    }

    fn unlisted(&self) -> Option<&Destination> {
        self.destination.as_deref().filter(|_| matches!(self.reason, Reason::NotListed | Reason::PrivateAddress))
    }

    /// The name of the program that was refused, if that is known.
    pub fn program(&self) -> Option<&str> {
        self.destination.as_ref()?.caller.name()
    }

    pub fn drew_secret(&self) -> bool {
        self.reason == Reason::SecretFound || self.unlisted().is_some_and(|to| to.drew_secret)
    }

    pub fn is_telemetry(&self) -> bool {
        self.unlisted().is_some_and(|to| to.need.is_telemetry())
    }

    /// Whether its hint would be better for a bundle.
    pub fn lacks_bundle(&self) -> bool {
        self.unlisted().is_some_and(|to| to.bundle.is_none() && !to.need.is_telemetry())
    }

    /// Has its hint name the one of `bundles` that fits, if any does.
    pub fn offer(&mut self, bundles: &[(String, Policy)]) {
        let is_wanted = self.lacks_bundle();
        if let Some(to) = self.destination.as_mut().filter(|_| is_wanted) {
            to.bundle = policy::fitting_bundle(&to.need, bundles).map(|(name, alone)| {
                let bundle = alone.document().bundles.get(name);
                let is_trusted = bundle.is_some_and(|bundle| bundle.origin == Some(Origin::Trusted));
                Offer { name: name.clone(), is_trusted }
            });
        }
    }

    fn how_to_allow(&self, to: &Destination, scope: HintScope<'_>) -> String {
        let quoted = |word: &str| {
            let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || ".:-_/".contains(c));
            if is_plain && !word.starts_with('-') { word.to_owned() } else { format!("'{word}'") }
        };
        let (file, run) = match scope {
            HintScope::Project => Default::default(),
            HintScope::File(file) => {
                (format!(" --policy {}", quoted(&file.display().to_string().replace('\'', r"'\''"))), String::new())
            }
            HintScope::Run(run) => (String::new(), format!(" --run {run}")),
        };
        let private = if self.reason == Reason::PrivateAddress { "--private " } else { "" };
        let allow = format!("doorward allow {private}{}{file}{run}", quoted(&to.rule.replace('\'', "%27")));
        match &to.bundle {
            _ if to.need.is_telemetry() => "nothing: it is an agent's telemetry, which the agent does without".into(),
            // A client shows its own key to its model's host, which that bundle is for.
            Some(offer) if to.drew_secret && offer.is_trusted => format!("doorward use {}{file}", quoted(&offer.name)),
            _ if to.drew_secret => {
                "a secret was on its way there, so find out why first: `doorward log --kind finding`".into()
            }
            Some(offer) => {
                // A bundle gives more than was refused, and may lend a login.
                let gives =
                    config::built_in_description(&offer.name).map(|text| format!("{text}. ")).unwrap_or_default();
                format!("doorward use {}{file}    # {gives}Or just this: {allow}", quoted(&offer.name))
            }
            None => allow,
        }
    }

    /// What a person can do about it.
    pub fn hint(&self, scope: HintScope<'_>) -> Option<String> {
        if let Some(to) = self.unlisted() {
            return Some(self.how_to_allow(to, scope));
        }
        let is_of_tool = self.destination.is_none();
        Some(match self.reason {
            Reason::NotListed => "name it in `tools.allow`".into(),
            Reason::Denied if is_of_tool => return None,
            Reason::UntrustedOrigin if is_of_tool => {
                "make the call in a run of its own, or declare the server with `origin = \"trusted\"`".into()
            }
            Reason::Denied if self.detail.as_ref().is_some_and(|it| it.ends_with(QUICK_ACTION)) => {
                "`gitlab:contribute` allows none: send the text as JSON, with backticks around such a word".into()
            }
            Reason::Denied => "remove the rule or ceiling that refuses it, or `doorward restore` its bundle".into(),
            Reason::ApprovalTimeout => {
                "answer with `doorward approvals` in another terminal, or in `doorward console`".into()
            }
            Reason::PostureFailed => "`doorward doctor` reads every signal".into(),
            Reason::Halted => {
                "`doorward resume` lifts a halt, with the words that set it; nothing lifts the kill switch".into()
            }
            Reason::PolicyInvalid => "fix the policy; `doorward status` says what is wrong".into(),
            Reason::SecretFound if self.detail.as_ref().is_some_and(|it| it.ends_with(IN_A_PUSH)) => {
                "take the secret out of every commit that is pushed, as with `git commit --amend`".into()
            }
            Reason::SecretFound => {
                "take the secret out of the request, or let secrets pass with `secrets.on_found = \"report\"`".into()
            }
            Reason::UntrustedOrigin => {
                "do the write in a run of its own, or put that host in a bundle with `origin = \"trusted\"`".into()
            }
            Reason::ForeignCredential => {
                "if it is yours, start the run with it in the bundle's variable or `env.pass`, or sign in outside"
                    .into()
            }
            Reason::RefRefused => "push to a branch that `git.push` in the policy allows, or add this one there".into(),
            Reason::ModelRefused => {
                "`[models]` in the policy says which models and providers' tools are allowed".into()
            }
            Reason::BudgetSpent if self.detail.as_ref().is_some_and(|it| it.starts_with("the run has")) => {
                match scope {
                    HintScope::Run(run) => {
                        format!("`doorward budget {run} DOLLARS` raises the limit, and `--tokens` that on tokens")
                    }
                    _ => "raise `--budget`, or `cost` or `tokens` under `[limits]`".into(),
                }
            }
            Reason::BudgetSpent => {
                match self.detail.as_ref().and_then(|it| it.strip_prefix("the price of `")?.rsplit_once('`')) {
                    Some((model, _)) => format!(
                        "give its dollars a million tokens in the policy: models.prices.{model:?} = {{ input = IN, output = OUT }}"
                    ),
                    None => "change `[budgets]` or `[limits]` in the policy".into(),
                }
            }
            Reason::RecordUnavailable => "make room in doorward's state folder".into(),
            _ => return None,
        })
    }

    /// The same for an API's error, of which a client may show only the start.
    pub fn in_one_line(&self, run: &str) -> String {
        let why = self.detail.as_deref().unwrap_or(self.reason.meaning());
        let hint = self.hint(HintScope::Run(run)).map(|hint| format!(" A person can act, outside this run: {hint}"));
        format!("doorward refused {} ({}): {why}.{}", self.target, self.reason, hint.unwrap_or_default())
    }

    /// The same for git, which prints it beside each ref.
    pub fn beside_a_ref(&self, run: &str) -> String {
        let why = self.detail.as_deref().unwrap_or(self.reason.meaning());
        let hint = self.hint(HintScope::Run(run)).map(|hint| format!("; hint: {hint}"));
        format!("doorward: {}: {why}{}", self.reason, hint.unwrap_or_default())
    }

    /// The text of the 403.
    pub fn explain(&self, run: &str) -> String {
        let mut text = format!("doorward refused {} ({}): {}.\n", self.target, self.reason, self.reason.meaning());
        if let Some(detail) = &self.detail {
            let _ = writeln!(text, "Detail: {detail}");
        }
        if let Some(hint) = self.hint(HintScope::Run(run)) {
            let _ = writeln!(text, "What a person can do, outside this run: {hint}");
        }
        text
    }
}
