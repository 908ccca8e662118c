//! Decides a question by a whole policy: its rules, its revoked bundles and its ceilings. Every door asks here, and
//! so does `check`.

use super::{Policy, PushDecision};
use crate::judge::{Candidates, Decision, Entry, Index};
use crate::rule::GRAPHQL_QUERY;
use crate::section::Join;
use crate::{
    Case, Document, Floor, Host, Inspect, List, Mode, NamedCredential, Origin, Period, Question, Reason, Server,
    ToolDecision, ToolUse, Tools, Verdict,
};

impl Policy {
    pub fn judge(&self, question: &Question<'_>, floor: &Floor) -> Decision<'_> {
        let network = &self.document().grants.network;
        let mut decision = self.index.judge(question, floor, self.unlisted(), self.mode());
        decision.inspect |= network.inspect == Some(Inspect::All) || self.is_model_host(question.host, question.port);
        if !decision.refuses() && self.refuses_git_write(question) {
            decision = Decision { inspect: true, ..Decision::refusal(Reason::RefRefused) };
        }
        // Neither `unlisted` nor a dry run gives a revoked bundle's hosts back.
        if decision.entry.is_none()
            && decision.reason.is_none_or(|reason| reason == Reason::NotListed)
            && !self.revoked.entries.is_empty()
        {
            let connection = self.revoked.judge(
                &Question { request: None, resolved: None, ..*question },
                floor,
                Verdict::Deny,
                Mode::Enforce,
            );
            if connection.entry.is_some() && connection.verdict != Verdict::Deny {
                decision = Decision { entry: connection.entry, ..Decision::refusal(Reason::Denied) };
            }
        }
        let decision = self.restrict_pushed(decision, question, floor);
        self.ceilings().iter().fold(decision, |decision, ceiling| ceiling.bound(decision, question, floor))
    }

    /// Whether a rule or a ceiling speaks against a call of doorward's own. That it is unlisted does not.
    pub fn objects_to(&self, case: &Case) -> bool {
        let decision = case.judge(self, &Floor::default());
        let is_by_rule = decision.entry.is_some() && decision.verdict != Verdict::Allow;
        is_by_rule || !self.ceilings().iter().all(|ceiling| ceiling.lets_call(case))
    }

    /// A name that is refused is never resolved.
    pub(crate) fn judge_name_then_address(&self, question: &Question<'_>, floor: &Floor) -> Decision<'_> {
        let by_name = question.resolved.map(|_| self.judge(&Question { resolved: None, ..*question }, floor));
        by_name.filter(Decision::refuses).unwrap_or_else(|| self.judge(question, floor))
    }

    /// Ports that stand for all, as far as the rules about `host` tell them apart.
    pub fn ports_to_try(&self, host: &Host) -> std::collections::BTreeSet<u16> {
        let entries = self.indexes().flat_map(|index| index.about(host));
        let mut ports =
            std::collections::BTreeSet::from_iter(entries.filter_map(|it| it.rule.ports(it.list)).flatten());
        ports.extend((1..=u16::MAX).find(|port| !ports.contains(port)));
        ports
    }

    /// Every set of rules that takes part in a decision.
    pub(crate) fn indexes(&self) -> impl Iterator<Item = &Index> {
        [&self.index, &self.revoked].into_iter().chain(self.ceilings().iter().map(|ceiling| &ceiling.policy.index))
    }

    /// Whether a rule about this `POST` turns on what its GraphQL body holds.
    pub fn reads_graphql(&self, question: &Question<'_>, floor: &Floor) -> bool {
        question.request.is_some_and(|request| request.method == "POST")
            && self.has_request_rule(question, floor, |entry, path| {
                entry.rule.methods.contains(GRAPHQL_QUERY) && entry.rule.matches_request("POST", true, path)
            })
    }

    /// Whether an `ask` is about this very request, so that an approval of its connection does not answer it.
    pub fn asks_about_request(&self, question: &Question<'_>, floor: &Floor) -> bool {
        let Some(request) = question.request else { return false };
        self.has_request_rule(question, floor, |entry, path| {
            entry.list == List::Ask && entry.rule.matches_request(request.method, request.graphql_query, path)
        })
    }

    /// Whether any rule that could match the request, in any of its readings, `fits`.
    fn has_request_rule(&self, question: &Question<'_>, floor: &Floor, fits: impl Fn(&Entry, &[u8]) -> bool) -> bool {
        self.indexes().any(|index| {
            let Candidates { mut of_host, of_address, .. } = Candidates::new(index, question, floor);
            of_host.extend(of_address);
            let mut readings = question.request.iter().flat_map(|request| request.readings.iter().flatten());
            readings.any(|path| index.requests(&of_host, path).any(|entry| fits(entry, path)))
        })
    }

    /// Whether no request to this name can pass unasked, so that its lookup can wait for an approval too.
    pub fn asks_before_any_request(&self, question: &Question<'_>, floor: &Floor) -> bool {
        let candidates = Candidates::new(&self.index, question, floor);
        // Without an address, a rule that refuses some requests by address could not be applied.
        let by_address =
            |entry: &Entry| matches!(entry.rule.host, crate::HostPattern::Block(_)) && entry.rule.is_request_rule();
        candidates.matching(&candidates.of_host, None).iter().all(|entry| entry.list == List::Ask)
            && self.unlisted() != Verdict::Allow
            && self.mode() == Mode::Enforce
            && !self.indexes().flat_map(|index| &index.entries).any(by_address)
    }

    /// Whether anything at all can come to be asked.
    pub fn ever_asks(&self) -> bool {
        let asks = |policy: &Self| {
            policy.unlisted() == Verdict::Ask || policy.rules().iter().any(|entry| entry.list == List::Ask)
        };
        self.after_untrusted() == Verdict::Ask
            || asks(self)
            || self.asks_about_pushes()
            || self.tool_rules().any(|rules| !rules.ask.is_empty())
            || self.ceilings().iter().any(|ceiling| asks(&ceiling.policy))
    }

    /// The credential that an allowed request carries. `is_set` says whether the source of a
    /// bundle's credential holds a value.
    pub fn credential(
        &self,
        question: &Question<'_>,
        floor: &Floor,
        is_set: impl Fn(&NamedCredential) -> bool,
    ) -> Option<&NamedCredential> {
        let request = question.request?;
        let mut claims = self
            .credentials()
            .iter()
            .filter_map(|lent| Some((lent, lent.rule_for(question.host, question.port, request)?)))
            .peekable();
        // The user's own come first, and replace any bundle's.
        if let (lent @ NamedCredential { bundle: None, .. }, _) = claims.peek()? {
            return Some(lent);
        }
        let candidates = Candidates::new(&self.index, question, floor);
        let bundle_allows = |lent: &NamedCredential| {
            request.readings.iter().flatten().all(|path| {
                let matching = candidates.matching(&candidates.of_host, Some((request, path)));
                matching.iter().any(|entry| entry.list < List::Ask && entry.source.bundle == lent.bundle)
            })
        };
        let best = claims.filter(|(lent, _)| is_set(lent) && bundle_allows(lent)).reduce(|best, next| {
            let narrower = best.0.bundle != next.0.bundle && best.1.covers(next.1) && !next.1.covers(best.1);
            if narrower { next } else { best }
        });
        best.map(|(lent, _)| lent)
    }

    /// A bundle's credential that is for this place, but stays behind since the bundle does not allow the request.
    pub fn credential_kept_back(
        &self,
        question: &Question<'_>,
        floor: &Floor,
        is_set: impl Fn(&NamedCredential) -> bool,
    ) -> Option<&NamedCredential> {
        let request = question.request.filter(|_| self.credential(question, floor, &is_set).is_none())?;
        self.credentials().iter().find(|it| is_set(it) && it.rule_for(question.host, question.port, request).is_some())
    }

    /// Whether a credential may go to this host, so that its requests must be seen.
    pub fn lends_to(&self, host: &Host, port: u16, is_set: impl Fn(&NamedCredential) -> bool) -> bool {
        let reaches = |lent: &NamedCredential| lent.credential.to.iter().any(|rule| rule.reaches(host, port));
        self.credentials().iter().any(|lent| reaches(lent) && (lent.bundle.is_none() || is_set(lent)))
    }

    /// Its own, then each ceiling's. A call must satisfy them all.
    pub fn tool_rules(&self) -> impl Iterator<Item = &Tools> {
        std::iter::once(self).chain(self.ceilings().iter().map(|it| &it.policy)).map(|policy| &policy.document().tools)
    }

    pub fn judge_tool(&self, call: &ToolUse<'_>) -> ToolDecision {
        self.ceilings().iter().fold(self.document().tools.judge(call), |own, ceiling| {
            let ToolDecision { verdict, reason, rule } = ceiling.policy.document().tools.judge(call);
            if verdict <= own.verdict {
                return own;
            }
            let rule = format!("{} of the ceiling {}", rule.as_deref().unwrap_or("`tools.allow`"), ceiling.name);
            ToolDecision { verdict, reason: reason.map(|_| Reason::Denied), rule: Some(rule) }
        })
    }

    /// How old the guard's knowledge of a server's lists may grow.
    pub fn recheck_tools_every(&self) -> Period {
        let own = self.document().tools.recheck.unwrap_or(Period(std::time::Duration::from_secs(60)));
        self.tool_rules().filter_map(|rules| rules.recheck).fold(own, Period::min)
    }

    /// Who writes what a declared server returns. A policy cannot escape a ceiling's guard by calling it trusted.
    pub fn origin_of_server(&self, name: &str) -> Origin {
        let guarding = self.ceilings().iter().map(|it| &it.policy).filter(|it| it.after_untrusted() != Verdict::Allow);
        let origin = |policy: &Self| policy.document().servers.get(name).and_then(|server| server.origin);
        guarding
            .chain([self])
            .map(|policy| origin(policy).unwrap_or(Origin::Untrusted))
            .max()
            .unwrap_or(Origin::Untrusted)
    }

    /// The policy of a declared server's own run: its grants, and this policy's protections.
    pub fn for_server(&self, server: &Server) -> Document {
        let own = self.document();
        let mut document = Document { uses: server.uses.clone(), grants: server.grants.clone(), ..Document::default() };
        self.layers().iter().for_each(|layer| document.bundles.join(&layer.document.bundles));
        for (_, grants) in self.grants() {
            document.grants.network.deny.join(&grants.network.deny);
            document.grants.files.hide.join(&grants.files.hide);
            document.grants.files.read_only.join(&grants.files.read_only);
        }
        (document.limits, document.record.keep) = (own.limits.of_resources(), own.record.keep);
        document.record.commands = own.record.commands;
        (document.secrets, document.limits.upload) = (own.secrets.clone(), own.limits.upload);
        (document.guard.allow_degraded, document.guard.allow_unenforced) = (own.guard.allow_degraded, Some(false));
        (document.record.sync, document.record.witness) = (own.record.sync, own.record.witness.clone());
        (document.models, document.budgets) = (own.models.clone(), own.budgets.clone());
        document.telemetry = own.telemetry.clone();
        document.git.push.0 = own.git.push.0.as_ref().map(|_| Default::default());
        document
    }
}

impl Case {
    pub fn judge<'p>(&self, policy: &'p Policy, floor: &Floor) -> Decision<'p> {
        let decision = self.ask(|question| policy.judge_name_then_address(question, floor));
        match self.judge_refs(policy).map(|push| push.verdict) {
            _ if decision.refuses() && decision.reason != Some(Reason::NotListed) => decision,
            Some(Verdict::Deny) => Decision::refusal(Reason::RefRefused),
            Some(Verdict::Ask) if !decision.refuses() => Decision { verdict: Verdict::Ask, enforced: true, ..decision },
            _ => decision,
        }
    }

    /// `None` unless it is a push.
    pub fn judge_refs(&self, policy: &Policy) -> Option<PushDecision> {
        let (host, path) = self.target.host.as_ref().ok().zip(self.target.path.as_ref())?;
        (!self.refs.is_empty()).then(|| policy.judge_push(host, self.target.port, path, &self.refs))
    }
}
