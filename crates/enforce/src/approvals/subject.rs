//! What a person is asked, what they can answer, and what comes of that.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use policy::{Decision, List, Reason, Rule};
use record::ApprovalTarget;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct ApprovalSubject {
    /// One line. Like all that is shown, it has any secret masked.
    pub what: String,
    pub why: String,
    pub about: QuestionDetails,
    /// An approval for a time covers every subject of the same scope.
    pub scope: String,
    /// Subjects that agree in this and in scope share one question. With `None`, it shares none.
    pub fingerprint: Option<String>,
    pub always: Option<PolicyEdit>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QuestionDetails {
    #[serde(flatten)]
    pub target: ApprovalTarget,
    /// These are shown to the person, and not recorded.
    pub query: Option<String>,
    /// Its start.
    pub body: Option<String>,
    pub arguments: Option<Value>,
}

/// The edit of the policy that answers a question for good.
#[derive(Clone, Debug)]
pub struct PolicyEdit {
    pub list: List,
    pub rule: Rule,
    /// The rule is the one that asks, and is moved.
    pub was_asked: bool,
}

/// An open question, as commands, the console, hooks and webhooks get it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pending {
    pub id: String,
    pub run: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<String>,
    pub what: String,
    pub why: String,
    /// How many connections, requests or calls it holds.
    pub waiting: usize,
    pub asked: String,
    pub expires: String,
    /// The rule that the answer "always" would add, if it can be given.
    pub always: Option<String>,
    #[serde(flatten)]
    pub about: QuestionDetails,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Once,
    For(Duration),
    Always,
    No,
}

#[derive(Debug, thiserror::Error)]
pub enum ReplyError {
    #[error("its `for` is not a duration")]
    InvalidDuration,
    #[error("its `for` goes only with `approve`")]
    DurationWithReject,
    #[error("its answer is neither `approve` nor `reject`")]
    Unknown,
}

impl Reply {
    /// From the fields `answer` and `for`, as a webhook or a caller of the daemon's routes gives them.
    pub fn parse(answer: &str, lasts: Option<&str>) -> Result<Self, ReplyError> {
        match (answer, lasts.map(policy::Period::parse)) {
            ("approve", None) => Ok(Self::Once),
            ("approve", Some(Ok(lasts))) => Ok(Self::For(lasts.0)),
            ("approve", Some(Err(_))) => Err(ReplyError::InvalidDuration),
            ("reject", None) => Ok(Self::No),
            ("reject", Some(_)) => Err(ReplyError::DurationWithReject),
            _ => Err(ReplyError::Unknown),
        }
    }
}

impl PolicyEdit {
    /// `exact` names just what is asked about, as a rule would. `None` where no edit allows that and no
    /// more: since `ask` beats `allow`, a wider rule that asks would have to go as a whole.
    pub(crate) fn of(decision: &Decision<'_>, list: List, exact: &str) -> Option<Self> {
        let rule = Rule::parse(exact, list, &mut Vec::new())
            .ok()
            .filter(|_| !exact.contains('*') && decision.ceiling.is_none())?;
        let Some(asking) = decision.entry.map(|entry| &entry.rule) else {
            return Some(Self { list, rule, was_asked: false });
        };
        // A rule without a port names both ports of the web, and that is as narrow as people write.
        let on_the_web = Rule::parse(&exact.replacen(":443", "", 1).replacen(":80", "", 1), list, &mut Vec::new());
        (rule.covers(asking) || on_the_web.is_ok_and(|rule| rule.covers(asking))).then(|| Self {
            list,
            rule: asking.clone(),
            was_asked: true,
        })
    }
}

/// A person's approval.
#[derive(Clone, Debug)]
pub struct Consent {
    pub id: Arc<str>,
    pub(crate) scope: Arc<str>,
    pub(crate) until: Option<Instant>,
}

/// Why there is no approval.
#[derive(Clone, Debug)]
pub struct Unapproved {
    pub reason: Reason,
    pub detail: String,
}

impl Unapproved {
    pub(crate) fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

/// What a person has approved of one connection.
#[derive(Clone, Default)]
pub(crate) struct Consents {
    pub name: Option<Consent>,
    /// The private address that the name turned out to have.
    pub address: Option<(IpAddr, Consent)>,
}

impl Consents {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Consent> {
        self.address.iter().map(|(_, consent)| consent).chain(&self.name)
    }
}

impl Pending {
    /// The oldest first. In a stable sort, those of one second stay in the order in which their run asked them.
    pub fn order(&self, other: &Self) -> std::cmp::Ordering {
        (&self.asked, &self.run).cmp(&(&other.asked, &other.run))
    }

    /// What a reply to it has done, in words.
    pub fn outcome(&self, reply: Reply) -> String {
        match reply {
            Reply::No => format!("rejected {}", self.what),
            Reply::For(lasts) => format!("approved {} for {}", self.what, humantime::format_duration(lasts)),
            Reply::Once | Reply::Always => format!("approved {} once", self.what),
        }
    }
}
