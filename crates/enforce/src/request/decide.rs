//! Decides an HTTP request: scan its head, judge it, record, and add its credential.

use std::sync::{Arc, OnceLock};

use http::header;
use http::request::Parts;
use policy::{Decision, Issuers, NamedCredential, OnFound, Origin, Question, Reason, Request, Trigger, Verdict};
use sandbox::lock;

use crate::approvals::subject::Consent;
use crate::decisions::{Annotations, Subject};
use crate::enforcer::Enforcer;
use crate::generation::Generation;
use crate::pass::Pass;
use crate::refusal::Refusal;
use crate::request::pass::RequestPass;
use crate::request_head::{
    Finding, RequestContext, RequestFacts, overrides_in, scan_headers, scan_target, size_of_body,
};
use crate::run_log::action_of;
use crate::spending::prices;

impl Enforcer {
    /// Whether the decision about this request turns on its GraphQL body.
    pub fn reads_graphql(&self, pass: &Pass, head: &Parts) -> bool {
        let request = (head.method == http::Method::POST).then(|| Request::new("POST", head.uri.path(), true));
        let question = Question {
            host: &pass.host,
            port: pass.port,
            resolved: pass.route.addresses.first().copied(),
            request: request.as_ref(),
        };
        request.is_some() && self.generation().policy.reads_graphql(&question, &policy::Floor::default())
    }

    /// Refuses a request that cannot even be judged.
    pub fn refuse_request(&self, pass: &Pass, head: &Parts, reason: Reason, detail: &str) -> Refusal {
        let path = self.generation().scanner().masked(head.uri.path());
        self.refuse_for(pass.request_subject(&head.method, &path, size_of_body(head)), reason, detail)
    }

    /// Whether a request may come to be shown to a person, who should see its body too.
    pub fn may_ask(&self) -> bool {
        self.generation().ever_asks
    }

    /// Decides a request, and changes its head into what may be sent. `body` is all of it, if that was read.
    pub async fn request(
        self: &Arc<Self>,
        pass: &Arc<Pass>,
        head: &mut Parts,
        envelope: RequestContext,
        body: Option<&[u8]>,
    ) -> Result<Arc<RequestPass>, Refusal> {
        self.await_news_of_untrusted(pass, &head.method).await;
        self.request_with(pass, head, (envelope, body), None).await
    }

    /// `consent` is one that was given for this very request, with the scope that it had then.
    async fn request_with(
        self: &Arc<Self>,
        pass: &Arc<Pass>,
        head: &mut Parts,
        (envelope, body): (RequestContext, Option<&[u8]>),
        mut consent: Option<(String, Consent)>,
    ) -> Result<Arc<RequestPass>, Refusal> {
        let generation = self.generation();
        let is_stale = || self.generation().number != generation.number || self.blocked_by().is_some();
        generation.vault.notice_changed_files();
        self.notice_login(&generation);
        let (scanner, policy) = (generation.scanner(), &generation.policy);
        // Redacting comes first, so that what is judged is what is sent. What a trusted host is spared,
        // no other gets.
        let mut findings = Vec::new();
        let issuers = self.issuers_at(&generation, &pass.host, pass.port);
        let actions_to = |origin| policy.secret_actions(origin).towards(issuers);
        let redacted = scan_target(&scanner, &head.uri, actions_to(Origin::Trusted), &mut findings);
        let uri = redacted.unwrap_or_else(|| head.uri.clone());
        let (method, path) = (head.method.clone(), Arc::<str>::from(scanner.masked(uri.path())));
        let subject = pass.request_subject(&method, &path, size_of_body(head));
        let overrides = overrides_in(&head.headers);

        let (decision, lent, writes) =
            self.judge_request(&generation, pass, subject, (&head.method, uri.path(), &overrides), envelope)?;
        let lent = lent.filter(|lent| generation.vault.credential(&lent.name).is_some_and(|it| it.is_wanted_by(head)));
        if !decision.passes() && decision.verdict != Verdict::Ask {
            let mut refusal = self.refuse_as(&generation, subject, &decision, None);
            self.scan_unsent_head(&mut refusal, head);
            return Err(refusal);
        }
        self.usage
            .check_upload()
            .map_err(|limit| self.refuse_for(subject, Reason::LimitReached, &limit.to_string()))?;
        let untrusted = self.guard_untrusted(&generation, subject, &decision, writes && lent.is_some())?;
        if !decision.passes() || untrusted.is_some() {
            let grounds = (&decision, untrusted, lent.map(|lent| lent.name.as_str()));
            let approval = self.approval_subject_of_request(&generation, subject, grounds, (head, body));
            if consent.as_ref().is_none_or(|(scope, _)| *scope != approval.scope) {
                let still_asks = || {
                    let now = self.generation();
                    let judged =
                        self.judge_request(&now, pass, subject, (&head.method, uri.path(), &overrides), envelope);
                    judged.is_ok_and(|(now, ..)| now.verdict == Verdict::Ask || (now.passes() && untrusted.is_some()))
                };
                let (scope, answer) = (approval.scope.clone(), Box::pin(self.consult(approval, still_asks)).await);
                consent = answer
                    .map_err(|unapproved| self.refuse_for(subject, unapproved.reason, &unapproved.detail))?
                    .map(|given| (scope, given));
                if consent.is_none() || is_stale() {
                    return Box::pin(self.request_with(pass, head, (envelope, body), consent)).await;
                }
            }
        }
        let decision = if decision.passes() { decision } else { Decision { verdict: Verdict::Allow, ..decision } };
        let model_target = policy.model_target(&pass.host, pass.port, uri.path());
        let keys = model_target.as_ref().map(|_| self.carried_keys(&generation, &pass.host, head)).unwrap_or_default();
        let lent = lent.filter(|lent| lent.bundle.is_none() || !keys.has_login());
        if let Some(lent) = lent {
            // Whatever key the client brought, under the name of any alternative, goes no further.
            let alternatives = generation.policy.credentials().iter().filter(|other| other.is_alternative_to(lent));
            for name in
                alternatives.map(|other| &other.credential.header).filter(|name| **name != lent.credential.header)
            {
                head.headers.remove(name);
            }
        }
        if let Some(target) = &model_target {
            prices::start_loading();
            self.refuse_foreign_keys(&generation, subject, (target, &keys), (head, lent))?;
        }
        let is_endpoint = model_target.as_ref().is_some_and(|target| target.is_trusted);
        let mut to = if is_endpoint { Origin::Trusted } else { decision.origin };
        if to == Origin::Untrusted && !policy.ceilings().is_empty() && overrides.is_empty() {
            let request = Request::new(method.as_str(), uri.path(), envelope.secure);
            let question =
                Question { host: &pass.host, port: pass.port, resolved: subject.address, request: Some(&request) };
            if policy.trusts(&question, &*self.floor(subject)?) {
                to = Origin::Trusted;
            }
        }
        let actions = actions_to(to);
        if to == Origin::Untrusted && !findings.is_empty() {
            findings.clear();
            scan_target(&scanner, &head.uri, actions, &mut findings);
        }
        // An agent shows its own login to its provider with every request, and git a URL's password to that remote.
        // That excuses a key's shape, but not a secret that doorward holds, or another issuer's.
        let expects_login = is_endpoint || decision.origin == Origin::Trusted || issuers != Issuers::NONE;
        let holds_known = |value: &header::HeaderValue| scanner.finds_known(value.as_bytes(), issuers);
        let own_login = head.headers.get(header::AUTHORIZATION).filter(|value| expects_login && !holds_known(value));
        let is_guards_login = head.headers.get_all(header::AUTHORIZATION).iter().all(|value| {
            secrets::bearer_token(value.as_bytes()).is_some_and(|token| generation.vault.is_login_at(&pass.host, token))
        });
        let (has_own_login, credential) =
            (own_login.is_some() || is_guards_login, lent.and_then(|lent| generation.vault.credential(&lent.name)));
        let is_users_key = |(name, value): (&header::HeaderName, &header::HeaderValue)| {
            (keys.vouch_for(name.as_str()) && !holds_known(value)).then(|| name.clone())
        };
        let users_keys = Vec::from_iter(model_target.iter().flat_map(|_| head.headers.iter().filter_map(is_users_key)));
        let spared = |name: &str| {
            (has_own_login && name == "authorization")
                || users_keys.iter().any(|own| own == name)
                || credential.is_some_and(|it| it.sets_header(name))
        };
        scan_headers(&scanner, &mut head.headers, actions, spared, &mut findings);
        if let Some(refusing) = findings.iter().find(|finding| finding.action == OnFound::Deny) {
            findings.iter().for_each(|finding| self.note_finding(pass, pass.seq(), finding, OnFound::Deny));
            return Err(self.refuse_secret(subject, &refusing.detail()));
        }

        if let Some(first) = findings.first() {
            self.raise(Trigger::SecretFound, &first.detail());
            if let Some(closed) = self.blanket_refusal(&generation) {
                findings.iter().for_each(|finding| self.note_finding(pass, pass.seq(), finding, OnFound::Deny));
                return Err(self.refuse_as(&generation, subject, &closed, None));
            }
        }

        if let Some(lent) = lent {
            self.may_lend(subject)?;
            let unavailable = |error: secrets::CredentialError| {
                self.refuse_for(
                    subject,
                    Reason::CredentialUnavailable,
                    &format!("the credential `{}`: {error}", lent.name),
                )
            };
            let credential = generation.vault.renewed(&lent.name).await.map_err(unavailable)?;
            // Renewing it can take long enough for a halt or a new policy to come.
            if is_stale() || self.has_dropped_credentials() {
                return Box::pin(self.request_with(pass, head, (envelope, body), consent)).await;
            }
            // A signature must cover the URL that is sent.
            head.uri = uri;
            credential.authenticate(head).map_err(unavailable)?;
        } else {
            head.uri = uri;
        }
        let credential = lent.map(|lent| Arc::<str>::from(lent.name.as_str()));
        let detail = envelope.sent_as.map(|name| format!("it is sent as the GraphQL mutation {name}"));
        let recorded = self.record(
            &generation,
            subject,
            &decision,
            Annotations {
                credential: credential.as_deref(),
                detail: detail.as_deref(),
                approval: consent.as_ref().map(|(_, consent)| consent).or_else(|| pass.consents.iter().next()),
                ..Annotations::default()
            },
        )?;
        findings.iter().for_each(|finding| self.note_finding(pass, recorded.seq(), finding, finding.action));
        let size = subject.size;
        let facts =
            RequestFacts { size, method, overrides, path, envelope, credential, was_approved: consent.is_some() };
        lock(&pass.in_flight).push(facts.clone());
        let (pass, origin, refusal) = (pass.clone(), decision.origin, OnceLock::new());
        let is_on_subscription = model_target.as_ref().is_some_and(|target| {
            protocols::is_on_subscription(target, &head.headers) || (lent.is_none() && keys.is_subscription(target))
        });
        Ok(Arc::new(RequestPass {
            pass,
            generation,
            recorded,
            facts,
            model_target,
            is_on_subscription,
            origin,
            actions,
            refusal,
        }))
    }

    /// The strictest decision over every address and every method that the request could come to
    /// mean, the credential on which they all agree, and whether any of them writes.
    pub(crate) fn judge_request<'g>(
        &self,
        generation: &'g Generation,
        pass: &Pass,
        subject: Subject<'_>,
        (method, path, overrides): (&http::Method, &str, &[String]),
        envelope: RequestContext,
    ) -> Result<(Decision<'g>, Option<&'g NamedCredential>, bool), Refusal> {
        let (policy, floor) = (&generation.policy, self.floor(subject)?);
        let judge = |method: &str| {
            let mut request = Request::new(method, path, envelope.secure);
            request.graphql_query = envelope.graphql_query;
            let question = |resolved| Question { host: &pass.host, port: pass.port, resolved, request: Some(&request) };
            let fallbacks = pass
                .route
                .addresses
                .iter()
                .skip(1)
                .map(|&address| self.judge_with(generation, &question(Some(address)), &floor, &pass.consents));
            let decision = fallbacks.fold(
                self.judge_with(generation, &question(subject.address), &floor, &pass.consents),
                Decision::or_stricter,
            );
            // What is asked about gets its credential once it is approved. A dry run lends none.
            let allowed = decision.verdict != Verdict::Deny && decision.enforced;
            let lent =
                allowed.then(|| policy.credential(&question(subject.address), &floor, generation.is_set())).flatten();
            (decision, lent.filter(|lent| generation.vault.holds(lent)), request.is_write())
        };
        let others = overrides.iter().map(|method| judge(method));
        Ok(others.fold(judge(method.as_str()), |(decision, lent, writes), other| {
            (decision.or_stricter(other.0), lent.filter(|_| lent == other.1), writes || other.2)
        }))
    }

    /// Returns the host whose untrusted content is a reason to ask a person.
    fn guard_untrusted(
        &self,
        generation: &Generation,
        subject: Subject<'_>,
        decision: &Decision<'_>,
        writes: bool,
    ) -> Result<Option<&str>, Refusal> {
        let verdict = generation.policy.after_untrusted();
        let Some(source) = self
            .shared
            .untrusted_from
            .get()
            .filter(|_| writes && decision.origin == Origin::Untrusted && verdict != Verdict::Allow)
        else {
            return Ok(None);
        };
        match verdict {
            Verdict::Ask => Ok(Some(source)),
            _ => Err(self.refuse_for(
                subject,
                Reason::UntrustedOrigin,
                &format!("the run received untrusted content from {source}"),
            )),
        }
    }

    pub(crate) fn may_lend(&self, subject: Subject<'_>) -> Result<(), Refusal> {
        match self.has_dropped_credentials() {
            true => Err(self.refuse_for(
                subject,
                Reason::CredentialUnavailable,
                "the kill switch has dropped the credentials",
            )),
            false => Ok(()),
        }
    }

    pub(crate) fn refuse_secret(&self, subject: Subject<'_>, detail: &str) -> Refusal {
        let refusal = self.refuse_for(subject, Reason::SecretFound, detail);
        self.raise(Trigger::SecretFound, detail);
        refusal
    }

    pub(super) fn note_finding(
        &self,
        pass: &Pass,
        of: u64,
        Finding { detector, place, .. }: &Finding,
        on_found: OnFound,
    ) {
        let action = action_of(on_found);
        let host = self.generation().scanner().masked(&pass.host.to_string()).into_owned();
        self.record_finding(of, detector, place, action, (&host, self.caller(Some(&pass.client), None)));
        if on_found != OnFound::Deny {
            self.log.count_finding(detector, host, action);
        }
    }
}
