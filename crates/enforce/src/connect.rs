//! The way of every connection: judge the name, resolve it once, judge the answers, record.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use config::OwnListener;
use policy::{Decision, Floor, Host, Question, Reason, Verdict};

use crate::Enforcer;
use crate::asking::{Consents, turns_out_private};
use crate::decisions::{Remarks, Subject};
use crate::{Consent, Pass, Refusal, Route};
use sandbox::lock;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);
/// Behind a company proxy the resolver often knows no outside names, and may not even say so.
const LOOKUP_TIMEOUT_WITH_PROXY: Duration = Duration::from_secs(2);

/// Why a connection has no pass yet.
enum NotYet {
    Refused(Refusal),
    /// About its name, or about this address.
    Asks(Option<IpAddr>),
}

impl From<Refusal> for NotYet {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Enforcer {
    pub async fn connect(self: &Arc<Self>, host: Host, port: u16) -> Result<Pass, Refusal> {
        self.connect_by(host, port, None, Consents::default(), true).await
    }

    /// One more connection to the host of `pass`, at the addresses that were resolved for it.
    pub async fn connect_again(self: &Arc<Self>, pass: &Pass) -> Result<Pass, Refusal> {
        let route = Some(pass.route.clone()).filter(|route| !route.is_put_off);
        self.connect_by(pass.host.clone(), pass.port, route, pass.consents.clone(), false).await
    }

    async fn connect_by(
        self: &Arc<Self>,
        host: Host,
        port: u16,
        mut route: Option<Route>,
        mut consents: Consents,
        may_put_off: bool,
    ) -> Result<Pass, Refusal> {
        let subject = Subject::connection(&host, port);
        loop {
            let asked_about = match &route {
                Some(route) => match self.admit(&host, port, route.clone(), &consents) {
                    Ok(pass) => return Ok(pass),
                    Err(NotYet::Refused(refusal)) => return Err(refusal),
                    Err(NotYet::Asks(address)) => address,
                },
                None => {
                    let (generation, floor) = (self.generation(), self.floor(subject)?);
                    let question = Question { host: &host, port, resolved: None, request: None };
                    let by_name = self.judge_with(&generation, &question, &floor, &consents);
                    if by_name.passes() {
                        let only_asks = generation.ever_asks
                            && may_put_off
                            && consents.name.is_none()
                            && matches!(host, Host::Name(_));
                        route = Some(match only_asks && generation.policy.asks_before_any_request(&question, &floor) {
                            true => Route { is_put_off: true, ..Route::default() },
                            false => self.route_to(&host, port).await,
                        });
                        continue;
                    }
                    if sabotage::breaks("I5") {
                        self.route_to(&host, port).await;
                    }
                    if by_name.verdict != Verdict::Ask {
                        return Err(self.refuse_as(&generation, subject, &by_name, None));
                    }
                    None
                }
            };
            match (Box::pin(self.ask_about(Subject { address: asked_about, ..subject })).await?, asked_about) {
                (consent, None) => consents.name = consent,
                (consent, Some(address)) => consents.address = consent.map(|consent| (address, consent)),
            }
        }
    }

    async fn ask_about(self: &Arc<Self>, subject: Subject<'_>) -> Result<Option<Consent>, Refusal> {
        let (generation, floor) = (self.generation(), self.floor(subject)?);
        let question = Question { host: subject.host, port: subject.port, resolved: subject.address, request: None };
        let matter =
            self.approval_subject_of_connection(&generation, subject, &self.judge(&generation, &question, &floor));
        // Any change is a reason to judge anew, unless it still comes to a question.
        let still_asks = || {
            let now = self.generation();
            let decision = self.judge(&now, &question, &floor);
            (decision.verdict == Verdict::Ask && !decision.passes())
                || (now.number == generation.number && self.blocked_by().is_none())
        };
        self.consult(matter, still_asks).await.map_err(|no| self.refuse_for(subject, no.reason, &no.detail))
    }

    async fn route_to(&self, host: &Host, port: u16) -> Route {
        let (proxy, directly) =
            self.shared.proxies.choose(host, port).map_or((None, true), |(proxy, directly)| (Some(proxy), directly));
        let timeout = if proxy.is_some() { LOOKUP_TIMEOUT_WITH_PROXY } else { LOOKUP_TIMEOUT };
        let (addresses, unresolved) = match host {
            Host::Address(address) => (vec![*address], None),
            Host::Name(name) => match self.shared.resolver.resolve(name, timeout).await {
                Ok(answers) => (answers.to_vec(), None),
                Err(error) => (Vec::new(), Some(error)),
            },
        };
        Route { addresses, proxy, directly, unresolved, is_put_off: false }
    }

    /// Whether the policy in force now still lets an open connection be, and if not, why.
    pub(crate) fn judge_again(&self, pass: &Pass) -> Result<(), Refusal> {
        let (generation, subject) = (self.generation(), Subject::on(pass));
        let resolved = pass.reached().or(subject.address);
        let question = Question { host: &pass.host, port: pass.port, resolved, request: None };
        let decision = self.judge_with(&generation, &question, &*self.floor(subject)?, &pass.consents);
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

    fn admit(self: &Arc<Self>, host: &Host, port: u16, mut route: Route, consents: &Consents) -> Result<Pass, NotYet> {
        let subject = Subject::connection(host, port);
        // The policy may have changed during the lookup.
        let generation = self.generation();
        let floor = self.floor(subject)?;
        let is_own = |address: IpAddr| {
            (Host::Address(address).is_loopback() || floor.own.contains(&address.to_canonical()))
                && OwnListener::is_on(&self.shared.run_scope.places.state, port)
        };
        let judge = |resolved: Option<IpAddr>| match resolved.is_some_and(is_own) {
            true => (resolved, Decision::refusal(Reason::ForbiddenAddress)),
            false => (
                resolved,
                self.judge_with(&generation, &Question { host, port, resolved, request: None }, &floor, consents),
            ),
        };
        let mut judged: Vec<_> = route.addresses.iter().map(|&address| judge(Some(address))).collect();
        // A proxy chooses among the answers itself, so there every one must pass.
        if route.proxy.is_none() && judged.iter().any(|(_, decision)| decision.passes()) {
            judged.retain(|(_, decision)| decision.passes());
        }
        // With a proxy, a question about one answer is in vain if another is refused.
        let stopped = judged.iter().filter(|(_, decision)| !decision.passes());
        let stopped = stopped.min_by_key(|(_, decision)| (decision.verdict == Verdict::Ask) == route.proxy.is_some());
        let (address, decision) = stopped.or(judged.first()).copied().unwrap_or_else(|| judge(None));
        let subject = Subject { address, ..subject };
        if !decision.passes() && decision.verdict == Verdict::Ask {
            let private = address.filter(|&address| turns_out_private(host, address, &floor));
            // Only one private address can be approved, and a proxy might choose another.
            if private.is_none() || route.proxy.is_none() || judged.len() == 1 {
                return Err(NotYet::Asks(private));
            }
            return Err(self
                .refuse_for(subject, Reason::PrivateAddress, "a proxy could choose any of its addresses")
                .into());
        }
        if !decision.passes() {
            let detail = address
                .filter(|_| matches!(host, Host::Name(_)) && decision.entry.is_none())
                .map(|address| format!("it resolves to {address}"));
            return Err(self.refuse_as(&generation, subject, &decision, detail.as_deref()).into());
        }
        route.addresses = judged.iter().filter_map(|(address, _)| *address).collect();
        let inspect = judged.iter().any(|(_, decision)| decision.inspect)
            || decision.inspect
            || generation.policy.lends_to(host, port, generation.is_set())
            || route.proxy.as_ref().is_some_and(|proxy| proxy.forwards(port));

        self.spent_upload()
            .map_or_else(|| self.reserve(host), Err)
            .map_err(|limit| self.refuse_for(subject, Reason::LimitReached, &limit))?;
        match self.record(
            &generation,
            subject,
            &decision,
            Remarks { route: Some(&route), approval: consents.iter().next(), ..Remarks::default() },
        ) {
            Ok(recorded) => Ok(Pass {
                enforcer: self.clone(),
                recorded,
                host: host.clone(),
                consents: consents.clone(),
                port,
                route,
                inspect,
                origin: decision.origin,
                meter: Default::default(),
                judged_under: generation.number,
                in_flight: Default::default(),
            }),
            Err(refusal) => {
                self.release(host);
                Err(refusal.into())
            }
        }
    }

    pub(crate) fn floor(&self, subject: Subject<'_>) -> Result<Arc<Floor>, Refusal> {
        let unknown = |error| {
            self.refuse_for(subject, Reason::LimitReached, &format!("this machine's addresses cannot be read: {error}"))
        };
        crate::resolver::floor().map_err(unknown)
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
}
