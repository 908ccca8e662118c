//! The way of every connection: judge the name, resolve it once, judge the answers, record.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use policy::{Decision, Floor, Host, Question, Reason, Verdict};
use record::{Decided, Event};

use crate::{Generation, Pass, Refusal, Route, Warden, lock};

const LOOKUP_PATIENCE: Duration = Duration::from_secs(30);
/// Behind a company proxy the resolver often knows no outside names, and may not even say so.
const LOOKUP_PATIENCE_WITH_PROXY: Duration = Duration::from_secs(2);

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
}

/// What the record is told beside the decision.
#[derive(Clone, Copy, Default)]
pub(crate) struct Remarks<'a> {
    pub detail: Option<&'a str>,
    pub route: Option<&'a Route>,
    pub credential: Option<&'a str>,
}

impl<'a> Subject<'a> {
    fn connection(host: &'a Host, port: u16) -> Self {
        Self { host, port, address: None, of: None, request: None }
    }

    pub(crate) fn on(pass: &'a Pass) -> Self {
        Self {
            of: Some(pass.seq),
            address: pass.route.addresses.first().copied(),
            ..Self::connection(&pass.host, pass.port)
        }
    }
}

impl Warden {
    pub async fn connect(self: &Arc<Self>, host: Host, port: u16) -> Result<Pass, Refusal> {
        let subject = Subject::connection(&host, port);
        let generation = self.generation();
        let by_name = self.judge(
            &generation,
            &Question { host: &host, port, resolved: None, request: None },
            &*self.floor(subject)?,
        );
        if !by_name.passes() {
            return Err(self.refuse_as(&generation, subject, &by_name, None));
        }
        let (proxy, directly) =
            self.shared.proxies.choose(&host, port).map_or((None, true), |(proxy, directly)| (Some(proxy), directly));
        let patience = if proxy.is_some() { LOOKUP_PATIENCE_WITH_PROXY } else { LOOKUP_PATIENCE };
        let (addresses, unresolved) = match &host {
            Host::Address(address) => (vec![*address], None),
            Host::Name(name) => match self.shared.resolver.resolve(name, patience).await {
                Ok(answers) => (answers.to_vec(), None),
                Err(error) => (Vec::new(), Some(error)),
            },
        };
        self.admit(host, port, Route { addresses, proxy, directly, unresolved })
    }

    /// One more connection to the host of `pass`, at the addresses that were resolved for it.
    pub fn connect_again(self: &Arc<Self>, pass: &Pass) -> Result<Pass, Refusal> {
        self.admit(pass.host.clone(), pass.port, pass.route.clone())
    }

    /// Whether the policy in force now still lets an open connection be, and if not, why.
    pub(crate) fn judge_again(&self, pass: &Pass) -> Result<(), Refusal> {
        let (generation, subject) = (self.generation(), Subject::on(pass));
        let resolved = pass.reached().or(subject.address);
        let decision = self.judge(
            &generation,
            &Question { host: &pass.host, port: pass.port, resolved, request: None },
            &*self.floor(subject)?,
        );
        if !decision.passes() {
            return Err(self.refuse_as(&generation, subject, &decision, None));
        }
        if pass.is_tunnel()
            && (decision.inspect || generation.policy.lends_to(&pass.host, pass.port, generation.is_set()))
        {
            return Err(self.refuse_for(
                subject,
                Reason::NotHttp,
                "its host is inspected from now on, so this tunnel ends",
            ));
        }
        let in_flight = Vec::from_iter(lock(&pass.in_flight).iter().filter_map(std::sync::Weak::upgrade));
        in_flight.iter().try_for_each(|request| request.judge_again(&generation))
    }

    /// Whether a rule allows it by name. This decides nothing, and is not recorded.
    pub fn has_a_rule_for(&self, host: &Host, port: u16) -> bool {
        let generation = self.generation();
        let decision =
            generation.policy.judge(&Question { host, port, resolved: None, request: None }, &Floor::default());
        decision.entry.is_some() && decision.verdict != Verdict::Deny
    }

    /// Refuses a connection that cannot even be put to the judge.
    pub fn refuse(&self, host: &Host, port: u16, reason: Reason, detail: &str) -> Refusal {
        self.refuse_for(Subject::connection(host, port), reason, detail)
    }

    /// Refuses what is said on a connection that was allowed.
    pub fn refuse_on(&self, pass: &Pass, reason: Reason, detail: &str) -> Refusal {
        self.refuse_for(Subject::on(pass), reason, detail)
    }

    fn admit(self: &Arc<Self>, host: Host, port: u16, mut route: Route) -> Result<Pass, Refusal> {
        let subject = Subject::connection(&host, port);
        // The policy may have changed during the lookup.
        let generation = self.generation();
        let floor = self.floor(subject)?;
        let judge = |resolved| {
            (resolved, self.judge(&generation, &Question { host: &host, port, resolved, request: None }, &floor))
        };
        let mut judged: Vec<_> = route.addresses.iter().map(|&address| judge(Some(address))).collect();
        // A proxy chooses among the answers itself, so there every one must pass.
        if route.proxy.is_none() && judged.iter().any(|(_, decision)| decision.passes()) {
            judged.retain(|(_, decision)| decision.passes());
        }
        let (address, decision) = (judged.iter().find(|(_, decision)| !decision.passes()).or(judged.first()).copied())
            .unwrap_or_else(|| judge(None));
        let subject = Subject { address, ..subject };
        if !decision.passes() {
            let detail = address
                .filter(|_| matches!(host, Host::Name(_)) && decision.entry.is_none())
                .map(|address| format!("it resolves to {address}"));
            return Err(self.refuse_as(&generation, subject, &decision, detail.as_deref()));
        }
        route.addresses = judged.iter().filter_map(|(address, _)| *address).collect();
        let inspect = judged.iter().any(|(_, decision)| decision.inspect)
            || decision.inspect
            || generation.policy.lends_to(&host, port, generation.is_set())
            || route.proxy.as_ref().is_some_and(|proxy| proxy.forwards(port));

        self.reserve(&host).map_err(|limit| self.refuse_for(subject, Reason::LimitReached, &limit))?;
        match self.record(&generation, subject, &decision, Remarks { route: Some(&route), ..Remarks::default() }) {
            Ok(seq) => Ok(Pass {
                warden: self.clone(),
                seq,
                host,
                port,
                route,
                inspect,
                origin: decision.origin,
                meter: Default::default(),
                judged_under: generation.number,
                in_flight: Default::default(),
            }),
            Err(refusal) => {
                self.release(&host);
                Err(refusal)
            }
        }
    }

    pub(crate) fn floor(&self, subject: Subject<'_>) -> Result<Arc<Floor>, Refusal> {
        let unknown = |error| {
            self.refuse_for(subject, Reason::LimitReached, &format!("this machine's addresses cannot be read: {error}"))
        };
        self.shared.resolver.floor().map_err(unknown)
    }

    /// Counts one more open connection, or names the limit that forbids it.
    fn reserve(&self, host: &Host) -> Result<(), String> {
        let generation = self.generation();
        let limits = &generation.policy.document().limits;
        let (most, most_per_host) = (limits.most_connections(), limits.most_connections_per_host());
        let mut open = lock(&self.open);
        if open.total >= most {
            return Err(format!("limits.connections = {most}"));
        }
        if open.per_host.get(host).is_some_and(|count| *count >= most_per_host) {
            return Err(format!("limits.connections_per_host = {most_per_host}"));
        }
        self.parent.as_ref().map_or(Ok(()), |parent| parent.reserve(host))?;
        open.total += 1;
        *open.per_host.entry(host.clone()).or_default() += 1;
        Ok(())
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
        // Nobody can be asked yet, and no answer is a refusal.
        let decision =
            Decision { verdict: Verdict::Deny, reason: decision.reason.or(Some(Reason::ApprovalTimeout)), ..*decision };
        let detail = detail.map(|detail| generation.scanner().masked(detail).into_owned());
        let remarks = Remarks { detail: detail.as_deref(), ..Remarks::default() };
        if let Err(unrecorded) = self.record(generation, subject, &decision, remarks) {
            return unrecorded;
        }
        let by_rule = || decision.grounds().or_else(|| self.halt());
        self.count(generation, subject, &decision, detail.or_else(by_rule))
    }

    /// Writes the decision's line, and returns its `seq`.
    pub(crate) fn record(
        &self,
        generation: &Generation,
        subject: Subject<'_>,
        decision: &Decision<'_>,
        remarks: Remarks<'_>,
    ) -> Result<u64, Refusal> {
        let (host, rule) = (subject.host.to_string(), decision.entry.map(|entry| entry.rule.to_string()));
        let host = generation.scanner().masked(&host);
        let decided = Decided {
            of: subject.of,
            host: &host,
            port: subject.port,
            verdict: decision.verdict,
            enforced: decision.enforced,
            reason: decision.reason,
            detail: remarks.detail,
            rule: rule.as_deref(),
            address: subject.address,
            approval: None,
            policy: generation.digest(),
            generation: generation.number,
        };
        let via = remarks.route.and_then(|route| route.proxy.as_ref()).map(|proxy| proxy.host.with_port(proxy.port));
        let fallbacks = remarks.route.and_then(|route| route.addresses.get(1..)).unwrap_or_default();
        let event = match subject.request {
            Some((method, path)) => Event::Request { decided, method, path, credential: remarks.credential },
            None => Event::Connect { decided, fallbacks, via: via.as_deref() },
        };
        let unavailable = |error: std::io::Error| {
            self.count(generation, subject, &Decision::refusal(Reason::RecordUnavailable), Some(error.to_string()))
        };
        let seq = self.ledger.append(&event).map_err(unavailable)?;
        // Where the whole host is unlisted, its connection was counted already.
        if !decision.enforced && (subject.request.is_none() || decision.inspect) {
            self.count(generation, subject, decision, None);
        }
        Ok(seq)
    }

    fn count(
        &self,
        generation: &Generation,
        subject: Subject<'_>,
        decision: &Decision<'_>,
        detail: Option<String>,
    ) -> Refusal {
        let scanner = generation.scanner();
        let place = scanner.masked(&subject.host.with_port(subject.port)).into_owned();
        let host_rule = if matches!(subject.port, 80 | 443) {
            scanner.masked(&subject.host.to_string()).into_owned()
        } else {
            place.clone()
        };
        let (target, rule) = match subject.request {
            Some((method, path)) => {
                let path = &path[..path.floor_char_boundary(200)];
                (format!("{method} {place}{path}"), format!("{method} {host_rule}{path}"))
            }
            None => (place, host_rule),
        };
        let refusal = Refusal { target, reason: decision.reason.unwrap_or(Reason::NotListed), detail, rule };
        self.ledger.count_refusal(&refusal, decision.enforced);
        refusal
    }
}
