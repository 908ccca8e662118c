//! Decides a connection: judge the name, resolve it once, judge the answers, record.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use config::OwnListener;
use policy::{Decision, Host, Question, Reason, Verdict};

use crate::approvals::subject::{Consent, Consents};
use crate::client::Client;
use crate::company_proxy::Route;
use crate::decisions::{Annotations, Subject, turns_out_private};
use crate::enforcer::Enforcer;
use crate::pass::Pass;
use crate::refusal::Refusal;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);
/// Behind a company proxy the resolver often knows no outside names, and may not even say so.
const LOOKUP_TIMEOUT_WITH_PROXY: Duration = Duration::from_secs(2);

/// Why a connection has no pass yet.
#[derive(derive_more::From)]
enum NotYet {
    #[from]
    Refused(Refusal),
    /// About its name, or about this address.
    Asks(Option<IpAddr>),
}

impl Enforcer {
    pub async fn connect(self: &Arc<Self>, host: Host, port: u16, client: Arc<Client>) -> Result<Arc<Pass>, Refusal> {
        self.decide_connection((host, port, client), None, Consents::default(), true).await
    }

    /// One more connection to the host of `pass`, at the addresses that were resolved for it.
    pub async fn connect_again(self: &Arc<Self>, pass: &Pass) -> Result<Arc<Pass>, Refusal> {
        let route = Some(pass.route.clone()).filter(|route| !route.is_deferred);
        self.decide_connection((pass.host.clone(), pass.port, pass.client.clone()), route, pass.consents.clone(), false)
            .await
    }

    async fn decide_connection(
        self: &Arc<Self>,
        (host, port, client): (Host, u16, Arc<Client>),
        mut route: Option<Route>,
        mut consents: Consents,
        may_defer: bool,
    ) -> Result<Arc<Pass>, Refusal> {
        let subject = Subject { client: Some(&client), ..Subject::connection(&host, port) };
        loop {
            let asked_about = match &route {
                Some(route) => match self.admit(subject, &client, route.clone(), &consents) {
                    Ok(pass) => return Ok(pass.shared()),
                    Err(NotYet::Refused(refusal)) => return Err(refusal),
                    Err(NotYet::Asks(address)) => address,
                },
                None => {
                    let (generation, floor) = (self.generation(), self.floor(subject)?);
                    let question = Question { host: &host, port, resolved: None, request: None };
                    let by_name = self.judge_with(&generation, &question, &floor, &consents);
                    if by_name.passes() {
                        let only_asks = generation.ever_asks
                            && may_defer
                            && consents.name.is_none()
                            && matches!(host, Host::Name(_));
                        route = Some(match only_asks && generation.policy.asks_before_any_request(&question, &floor) {
                            true => Route { is_deferred: true, ..Route::default() },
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
        let approval =
            self.approval_subject_of_connection(&generation, subject, &self.judge(&generation, &question, &floor));
        // Any change is a reason to judge anew, unless it still comes to a question.
        let still_asks = || {
            let now = self.generation();
            let decision = self.judge(&now, &question, &floor);
            (decision.verdict == Verdict::Ask && !decision.passes())
                || (now.number == generation.number && self.blocked_by().is_none())
        };
        self.consult(approval, still_asks)
            .await
            .map_err(|unapproved| self.refuse_for(subject, unapproved.reason, &unapproved.detail))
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
        Route { addresses, proxy, directly, unresolved, is_deferred: false }
    }

    fn admit(
        self: &Arc<Self>,
        subject: Subject<'_>,
        client: &Arc<Client>,
        mut route: Route,
        consents: &Consents,
    ) -> Result<Pass, NotYet> {
        let Subject { host, port, .. } = subject;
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

        let reserved = self.usage.check_upload().and_then(|()| self.usage.reserve_connection(host));
        reserved.map_err(|limit| self.refuse_for(subject, Reason::LimitReached, &limit.to_string()))?;
        match self.record(
            &generation,
            subject,
            &decision,
            Annotations { route: Some(&route), approval: consents.iter().next(), ..Annotations::default() },
        ) {
            Ok(recorded) => Ok(Pass {
                enforcer: self.clone(),
                client: client.clone(),
                recorded,
                host: host.clone(),
                consents: consents.clone(),
                port,
                route,
                inspect,
                watches_pushes: generation.policy.bounds_pushes(),
                origin: decision.origin,
                meter: Default::default(),
                judged_under: generation.number,
                in_flight: Default::default(),
            }),
            Err(refusal) => {
                self.usage.release_connection(host);
                Err(refusal.into())
            }
        }
    }
}
