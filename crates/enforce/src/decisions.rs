//! Puts a question to the policy, with the blocks and the approvals that bear on it. Puts the decision into the record,
//! and turns one that refuses into a [`Refusal`].

use std::net::IpAddr;
use std::sync::Arc;

use policy::{AddressClass, Decision, Floor, Host, Need, Question, Reason, Verdict};
use record::{Decided, Event, Recorded};

use crate::approvals::subject::{Consent, Consents};
use crate::client::Client;
use crate::company_proxy::Route;
use crate::enforcer::Enforcer;
use crate::generation::Generation;
use crate::refusal::{Destination, Refusal};

/// What is being decided about, as the record and messages name it.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub host: &'a Host,
    pub port: u16,
    pub address: Option<IpAddr>,
    /// The `connect` line of a connection that was already allowed.
    pub of: Option<u64>,
    /// The method, and the path with any secret masked.
    pub request: Option<(&'a str, &'a str)>,
    /// The client is not known to be the run's, so it must not pull the run's switch.
    pub is_unauthenticated: bool,
    pub client: Option<&'a Client>,
    /// Of a request's body.
    pub size: Option<u64>,
}

/// What the decision's line holds beside the verdict.
#[derive(Clone, Copy, Default)]
pub(crate) struct Annotations<'a> {
    pub detail: Option<&'a str>,
    pub route: Option<&'a Route>,
    pub credential: Option<&'a str>,
    pub approval: Option<&'a Consent>,
}

impl<'a> Subject<'a> {
    pub(crate) fn connection(host: &'a Host, port: u16) -> Self {
        Self { host, port, address: None, of: None, request: None, is_unauthenticated: false, client: None, size: None }
    }
}

impl Enforcer {
    /// Refuses a connection that cannot even be judged.
    pub fn refuse(&self, host: &Host, port: u16, reason: Reason, detail: &str) -> Refusal {
        self.refuse_for(Subject::connection(host, port), reason, detail)
    }

    /// The same, for a client of a proxy door that was not let in.
    pub fn refuse_unauthenticated(&self, host: &Host, port: u16, reason: Reason, detail: &str) -> Refusal {
        self.refuse_for(Subject { is_unauthenticated: true, ..Subject::connection(host, port) }, reason, detail)
    }

    pub(crate) fn refuse_for(&self, subject: Subject<'_>, reason: Reason, detail: &str) -> Refusal {
        self.refuse_as(&self.generation(), subject, &Decision::refusal(reason), Some(detail))
    }

    pub(crate) fn refuse_as(
        &self,
        generation: &Generation,
        subject: Subject<'_>,
        decision: &Decision<'_>,
        detail: Option<&str>,
    ) -> Refusal {
        // What comes here as an `ask` was open already, and its approval has run out or was never needed.
        let decision =
            Decision { verdict: Verdict::Deny, reason: decision.reason.or(Some(Reason::ApprovalTimeout)), ..*decision };
        let detail = detail.map(|detail| generation.scanner().masked(detail).into_owned());
        let annotations = Annotations { detail: detail.as_deref(), ..Annotations::default() };
        let line = match self.record(generation, subject, &decision, annotations) {
            Ok(recorded) => recorded,
            Err(unrecorded) => return unrecorded,
        };
        let by_rule = || decision.grounds().or_else(|| self.blocked_by().map(|(_, cause)| cause));
        self.count(generation, subject, &decision, detail.or_else(by_rule), Some(&line))
    }

    /// Writes the decision's line.
    pub(crate) fn record(
        &self,
        generation: &Generation,
        subject: Subject<'_>,
        decision: &Decision<'_>,
        annotations: Annotations<'_>,
    ) -> Result<Recorded, Refusal> {
        let is_allowed = decision.reason.is_none();
        // A request's connection names its program already.
        let client = subject.client.filter(|_| !is_allowed || subject.request.is_none());
        let decided = Decided {
            caller: self.caller(client, is_allowed.then_some(subject.host)),
            of: subject.of,
            host: generation.scanner().masked(&subject.host.to_string()).into(),
            port: subject.port,
            verdict: decision.verdict,
            enforced: decision.enforced,
            reason: decision.reason,
            detail: annotations.detail.map(Into::into),
            rule: decision.entry.map(|entry| entry.rule.to_string()),
            address: subject.address,
            approval: annotations.approval.map(|consent| consent.id.to_string()),
            policy: generation.digest().to_string(),
            generation: generation.number,
        };
        let via =
            annotations.route.and_then(|route| route.proxy.as_ref()).map(|proxy| proxy.host.with_port(proxy.port));
        let fallbacks = annotations.route.and_then(|route| route.addresses.get(1..)).unwrap_or_default().to_vec();
        let credential = annotations.credential.map(Into::into);
        let event = match subject.request {
            Some((method, path)) => Event::Request {
                decided,
                method: method.into(),
                path: path.into(),
                credential,
                size: subject.size.filter(|_| !is_allowed),
            },
            None => Event::Connect { decided, fallbacks, via },
        };
        let unavailable = |error: std::io::Error| {
            self.count(
                generation,
                subject,
                &Decision::refusal(Reason::RecordUnavailable),
                Some(error.to_string()),
                None,
            )
        };
        let recorded = self.log.append(&event).map_err(unavailable)?;
        self.note_activity();
        // Where the whole host is unlisted, its connection was counted already.
        if !decision.enforced && (subject.request.is_none() || decision.inspect) {
            self.count(generation, subject, decision, None, Some(&recorded));
        }
        Ok(recorded)
    }

    fn count(
        &self,
        generation: &Generation,
        subject: Subject<'_>,
        decision: &Decision<'_>,
        detail: Option<String>,
        recorded: Option<&Recorded>,
    ) -> Refusal {
        let (line, has_own_line) = recorded.map_or((0, false), |it| (it.seq(), !it.is_only_counted()));
        let scanner = generation.scanner();
        let place = scanner.masked(&subject.host.with_port(subject.port)).into_owned();
        let name = subject.host.to_string();
        let host = scanner.masked(&name).into_owned();
        let host_rule = if matches!(subject.port, 80 | 443) { host.clone() } else { place.clone() };
        let (target, rule) = match subject.request {
            Some((method, path)) => {
                let path = &path[..path.floor_char_boundary(200)];
                (format!("{method} {place}{path}"), format!("{method} {host_rule}{path}"))
            }
            None => (place, host_rule),
        };
        let request =
            subject.request.map(|(method, path)| (method.into(), path[..path.floor_char_boundary(200)].into()));
        let need = Need { host: subject.host.clone(), port: subject.port, request, address: None };
        let drew_secret = host != name || self.log.drew_secret(&host);
        let caller = self.caller(subject.client, None);
        let is_unseen = subject.request.is_none() && has_own_line;
        let destination = Some(
            Destination {
                need,
                host,
                line,
                rule,
                bundle: None,
                drew_secret,
                caller,
                is_unseen: Arc::new(is_unseen.into()),
            }
            .into(),
        );
        let mut refusal = Refusal { target, reason: decision.reason.unwrap_or(Reason::NotListed), detail, destination };
        // A daemon's client has no project whose policy `doorward use` could change.
        if refusal.lacks_bundle() && !self.shared.run_scope.is_of_client() {
            refusal.offer(config::built_in_offers());
        }
        self.log.count_refusal(&refusal, decision.enforced);
        // What a closed door refuses says nothing about the run.
        if decision.enforced && !subject.is_unauthenticated && self.blanket_refusal(generation).is_none() {
            self.count_towards_burst();
        }
        refusal
    }

    pub(crate) fn judge<'g>(&self, generation: &'g Generation, question: &Question<'_>, floor: &Floor) -> Decision<'g> {
        self.blanket_refusal(generation).unwrap_or_else(|| generation.policy.judge(question, floor))
    }

    /// As `judge`, with an `ask` that `consents` answer as an `allow`.
    pub(crate) fn judge_with<'g>(
        &self,
        generation: &'g Generation,
        question: &Question<'_>,
        floor: &Floor,
        consents: &Consents,
    ) -> Decision<'g> {
        let decision = self.judge(generation, question, floor);
        if decision.passes() || decision.verdict != Verdict::Ask {
            return decision;
        }
        let consent = match question.resolved.filter(|&address| turns_out_private(question.host, address, floor)) {
            Some(private) => {
                consents.address.as_ref().filter(|(approved, _)| *approved == private).map(|(_, consent)| consent)
            }
            None => consents.name.as_ref(),
        };
        match consent.is_some_and(|consent| self.approvals.still_consents(consent))
            && !generation.policy.asks_about_request(question, floor)
        {
            true => Decision { verdict: Verdict::Allow, ..decision },
            false => decision,
        }
    }

    /// Whether a rule allows it by name. This decides nothing, and is not recorded.
    pub fn has_a_rule_for(&self, host: &Host, port: u16) -> bool {
        let generation = self.generation();
        let decision =
            generation.policy.judge(&Question { host, port, resolved: None, request: None }, &Floor::default());
        decision.entry.is_some() && decision.verdict != Verdict::Deny
    }

    pub(crate) fn floor(&self, subject: Subject<'_>) -> Result<Arc<Floor>, Refusal> {
        let unknown = |error| {
            self.refuse_for(subject, Reason::LimitReached, &format!("this machine's addresses cannot be read: {error}"))
        };
        crate::resolver::floor().map_err(unknown)
    }
}

/// Whether the person who approved the host could not know that it leads there.
pub(crate) fn turns_out_private(host: &Host, address: IpAddr, floor: &Floor) -> bool {
    matches!(host, Host::Name(name) if !name.is_localhost()) && floor.space(address) == AddressClass::Private
}
