//! Judges what a call asks for: its models, the provider's tools, and the URLs that the provider would fetch.

use policy::{Case, Floor, ModelTarget, Origin, Reason};
use protocols::Call;

use crate::decisions::{Annotations, Subject};
use crate::generation::Generation;
use crate::refusal::Refusal;
use crate::request::pass::RequestPass;

const FETCHED: &str = "a model's provider would fetch it";

impl RequestPass {
    /// `None` unless it goes to a model's host.
    pub fn model_target(&self) -> Option<&ModelTarget> {
        self.model_target.as_ref()
    }

    /// A WebSocket outlives the refusal of one call.
    pub(super) fn refuse_call(&self, reason: Reason, detail: &str) -> Refusal {
        let subject = self.pass.request_subject(&self.facts.method, &self.facts.path, self.facts.size);
        self.pass.enforcer.refuse_for(subject, reason, detail)
    }

    /// The rule about providers' tools always holds, so a call that cannot be read never passes.
    pub fn refuse_unreadable(&self, why: &dyn std::fmt::Display) -> Refusal {
        self.refuse_call(Reason::ModelRefused, &format!("the call cannot be judged: {why}"))
    }

    /// For a request whose model or cost cannot be told. It passes only while nothing depends on those.
    pub fn admit_uncounted(&self, why: &dyn std::fmt::Display) -> Result<(), Refusal> {
        let enforcer = &self.pass.enforcer;
        if enforcer.generation().policy.has_model_rules() {
            Err(self.refuse_call(Reason::ModelRefused, &format!("its model cannot be told: {why}")))
        } else if !enforcer.tightest_limit().is_none() {
            Err(self.refuse_call(Reason::BudgetSpent, &format!("its cost cannot be told: {why}")))
        } else {
            Ok(())
        }
    }

    /// By the policy in force now, since a WebSocket carries calls for a long time.
    pub fn judge_call(&self, call: &Call) -> Result<(), Refusal> {
        let generation = self.pass.enforcer.generation();
        let refuse = |what: String, why: Option<String>| {
            why.map_or(Ok(()), |why| Err(self.refuse_call(Reason::ModelRefused, &format!("{what} {why}"))))
        };
        for model in &call.models {
            refuse(format!("the model `{model}`"), generation.policy.refusal_of_model(model))?;
        }
        let judge_tool =
            |tool| refuse(format!("the provider's tool `{tool}`"), generation.policy.refusal_of_provider_tool(tool));
        call.provider_tools.iter().try_for_each(|tool| judge_tool(tool.as_str()))?;
        call.urls.iter().try_for_each(|url| match url.split_once("://") {
            // No rule of the network can name a bucket.
            Some(("gs" | "s3", _)) => judge_tool("storage"),
            _ => self.judge_url(&generation, url),
        })
    }

    /// As if the run fetched it, but with nobody to ask.
    fn judge_url(&self, generation: &Generation, url: &str) -> Result<(), Refusal> {
        let enforcer = &self.pass.enforcer;
        // Parsers disagree about the host of any other.
        let is_plain = url.split_once("://").is_some_and(|(_, rest)| {
            let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
            authority.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte))
        });
        let case =
            Case::parse(&format!("GET {url}"), None).ok().filter(|_| is_plain && !url.contains(char::is_control));
        let Some((case, Ok(host))) = case.as_ref().map(|case| (case, &case.target.host)) else {
            return Err(self.refuse_unreadable(&"the provider would fetch a URL that is not plain HTTP or HTTPS"));
        };
        let path = generation.scanner().masked(case.target.path.as_deref().unwrap_or("/")).into_owned();
        let request = Some(("GET", &path[..path.floor_char_boundary(2048)]));
        let subject = Subject { of: Some(self.pass.seq()), request, ..Subject::connection(host, case.target.port) };
        let decision = case.judge(&generation.policy, &Floor::default());
        if !decision.passes() {
            let decision = policy::Decision { reason: decision.reason.or(Some(Reason::NotListed)), ..decision };
            return Err(enforcer.refuse_as(generation, subject, &decision, Some(FETCHED)));
        }
        if decision.origin == Origin::Untrusted
            && generation.scanner().finds_known(url.as_bytes(), policy::Issuers::NONE)
        {
            return Err(enforcer.refuse_secret(subject, "in a URL that a model's provider would fetch"));
        }
        let annotations = Annotations { detail: Some(FETCHED), ..Annotations::default() };
        let recorded = enforcer.record(generation, subject, &decision, annotations)?;
        enforcer.note_content(decision.origin, host, recorded.seq());
        Ok(())
    }
}
