//! What the events that carry a verdict have in common.

use std::net::IpAddr;

use policy::{Host, Need, Reason, Verdict};

use crate::{ApprovalTarget, Caller, Event, Totals};

/// An event's verdict, and what it rests on.
pub struct Ruling<'a> {
    pub verdict: Verdict,
    /// False if a dry run let it through.
    pub enforced: bool,
    pub reason: Option<Reason>,
    pub detail: Option<&'a str>,
    pub rule: Option<&'a str>,
    pub approval: Option<&'a str>,
    pub credential: Option<&'a str>,
    pub address: Option<IpAddr>,
}

impl Ruling<'_> {
    fn new(verdict: Verdict) -> Self {
        let (reason, detail, rule, approval, credential, address) = Default::default();
        Self { verdict, enforced: true, reason, detail, rule, approval, credential, address }
    }

    pub fn refuses(&self) -> bool {
        self.verdict == Verdict::Deny && self.enforced
    }
}

impl Event {
    /// `None` if it has no verdict.
    pub fn ruling(&self) -> Option<Ruling<'_>> {
        Some(match self {
            Self::Connect { decided, .. } | Self::Request { decided, .. } => Ruling {
                verdict: decided.verdict,
                enforced: decided.enforced,
                reason: decided.reason,
                detail: decided.detail.as_deref(),
                rule: decided.rule.as_deref(),
                approval: decided.approval.as_deref(),
                credential: if let Self::Request { credential, .. } = self { credential.as_deref() } else { None },
                address: decided.address,
            },
            Self::Tool { verdict, reason, detail, rule, approval, .. } => {
                let [detail, rule, approval] = [detail, rule, approval].map(Option::as_deref);
                Ruling { reason: *reason, detail, rule, approval, ..Ruling::new(*verdict) }
            }
            Self::MessageRefused { verdict, reason, detail, .. }
            | Self::ChildRefused { verdict, reason, detail, .. } => {
                Ruling { reason: Some(*reason), detail: Some(detail), ..Ruling::new(*verdict) }
            }
            Self::Approval(approval) => {
                let [detail, credential] = [&approval.detail, &approval.about.credential].map(Option::as_deref);
                Ruling { detail, credential, address: approval.about.address, ..Ruling::new(approval.verdict?) }
            }
            _ => return None,
        })
    }

    /// The host and port that it is about.
    pub fn destination(&self) -> Option<(&str, u16)> {
        match self {
            Self::Connect { decided, .. } | Self::Request { decided, .. } => Some((&decided.host, decided.port)),
            Self::Approval(approval) => approval.about.host.as_deref().zip(approval.about.port),
            _ => None,
        }
    }

    /// What a verdict or a question is about, such as `GET example.com:443/path`.
    pub fn target(&self) -> String {
        let place = match self.destination() {
            Some((host, port)) if host.contains(':') => format!("[{host}]:{port}"),
            Some((host, port)) => format!("{host}:{port}"),
            None => String::new(),
        };
        match self {
            Self::Request { method, path, .. } => format!("{method} {place}{path}"),
            Self::Tool { server, tool, .. } if !tool.is_empty() => format!("{server}/{tool}"),
            Self::Tool { server, .. } | Self::MessageRefused { server, .. } => server.clone(),
            Self::ChildRefused { command, .. } => command.join(" "),
            Self::Approval(approval) => match &approval.about {
                ApprovalTarget { method: Some(method), path: Some(path), .. } => format!("{method} {place}{path}"),
                // It has its server before it already.
                ApprovalTarget { tool: Some(tool), .. } => tool.clone(),
                _ => place,
            },
            _ => place,
        }
    }

    /// What a rule would have to allow for a `connect` or a `request`.
    pub fn need(&self) -> Option<Need> {
        let (decided, request) = match self {
            Self::Connect { decided, .. } => (decided, None),
            Self::Request { decided, method, path, .. } => (decided, Some((method.clone(), path.clone()))),
            _ => return None,
        };
        Some(Need { host: Host::parse(&decided.host).ok()?, port: decided.port, request, address: decided.address })
    }

    /// Whether a `close` line will follow it.
    pub fn opens_connection(&self) -> bool {
        let Self::Connect { decided, .. } = self else { return false };
        decided.of.is_none() && (decided.reason.is_none() || !decided.enforced)
    }

    pub(crate) fn closes_connection(&self) -> bool {
        matches!(self, Self::Close { of, request, .. } if *request != Some(*of))
    }

    pub fn caller(&self) -> Option<&Caller> {
        match self {
            Self::Connect { decided, .. } | Self::Request { decided, .. } => Some(&decided.caller),
            Self::Finding { caller, .. } => Some(caller),
            Self::Push(push) => Some(&push.caller),
            _ => None,
        }
    }

    /// Adds `count` such events to `totals`.
    pub(crate) fn add_to(&self, totals: &mut Totals, count: u64) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        match self {
            Self::Connect { decided, .. } | Self::Request { decided, .. }
                if decided.reason.is_some() && decided.enforced =>
            {
                add(&mut totals.refusals, count)
            }
            Self::Tool { verdict: Verdict::Deny, .. } | Self::MessageRefused { .. } => add(&mut totals.refusals, count),
            Self::Request { .. } => totals.requests += 1,
            Self::Connect { .. } => {
                totals.connections += 1;
                totals.unclosed += u64::from(self.opens_connection());
            }
            Self::Close { sent, received, .. } if self.closes_connection() => {
                add(&mut totals.sent, *sent);
                add(&mut totals.received, *received);
                totals.unclosed = totals.unclosed.saturating_sub(1);
            }
            _ => {}
        }
    }

    /// Whether a flood of its like is counted, and not written line by line.
    pub(crate) fn is_refusal(&self) -> bool {
        match self {
            Self::Connect { decided, .. } | Self::Request { decided, .. } => {
                decided.verdict == Verdict::Deny && decided.enforced
            }
            // Each request that is refused for a secret has one of these too.
            Self::Finding { action, .. } => action == "refused",
            Self::Tool { verdict, .. } => *verdict == Verdict::Deny,
            Self::Push(push) => push.verdict == Verdict::Deny,
            Self::Operator(operator) => operator.refused.is_some(),
            Self::ChildRefused { .. } | Self::MessageRefused { .. } => true,
            _ => false,
        }
    }
}
