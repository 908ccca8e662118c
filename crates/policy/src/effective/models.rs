//! What a whole policy, with its bundles and ceilings, says about models.

use std::sync::LazyLock;

use super::Policy;
use crate::models::matches_any;
use crate::{Api, Budget, Endpoint, Host, List, Mode, Models, Price, SpendLimit, Verdict, path};

/// The hosts of the built-in bundles, and whether a subscription is the only way to pay there. They are endpoints
/// whatever allows them.
static BUILT_IN: LazyLock<Vec<(Endpoint, bool)>> = LazyLock::new(|| {
    let all = [
        ("https://api.anthropic.com/v1", Api::Anthropic, false),
        ("https://api.openai.com", Api::OpenAi, false),
        ("https://generativelanguage.googleapis.com", Api::Gemini, false),
        ("https://chatgpt.com/backend-api/codex", Api::OpenAi, true),
        ("https://cloudcode-pa.googleapis.com", Api::Gemini, true),
        ("https://*.githubcopilot.com", Api::OpenAi, true),
    ];
    let parse = |(url, api, is_flat)| Some((Endpoint::parse(url, api).ok()?.on_every_port(), is_flat));
    all.into_iter().filter_map(parse).collect()
});

/// Where a request to a model's host stands.
#[derive(Clone, Debug)]
pub struct ModelTarget {
    pub api: Api,
    /// Each way to read its path. Empty if there are too many.
    pub paths: Vec<String>,
    /// One of those lies under an endpoint's URL, and not just on its host.
    pub is_within: bool,
    /// Secrets are treated as on their way to a trusted host.
    pub is_trusted: bool,
    /// The host is a provider's, and the user has not taken it as their own endpoint.
    pub is_providers: bool,
    pub is_subscription: bool,
}

impl Policy {
    /// Its own, then each ceiling's.
    fn with_ceilings(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.ceilings.iter().map(|ceiling| &ceiling.policy))
    }

    pub(crate) fn models(&self) -> &Models {
        &self.document.models
    }

    /// Those that its layers and bundles name.
    pub(crate) fn own_endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.models().endpoints.iter().chain(self.document.bundles.values().flat_map(|it| &it.models.endpoints))
    }

    fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.with_ceilings().flat_map(Self::own_endpoints).chain(BUILT_IN.iter().map(|(endpoint, _)| endpoint))
    }

    /// That of an endpoint of the user's own, such as a gateway.
    pub fn own_api_at(&self, host: &Host, port: u16) -> Option<Api> {
        self.own_endpoints().find(|endpoint| endpoint.is_at(host, port)).map(|endpoint| endpoint.api)
    }

    /// Whether models are served there, so that its requests must be seen.
    pub fn is_model_host(&self, host: &Host, port: u16) -> bool {
        self.endpoints().any(|endpoint| endpoint.is_at(host, port))
    }

    /// Whether a run may come to reach such a host.
    pub fn may_reach_a_model(&self) -> bool {
        self.unlisted() != Verdict::Deny || self.mode() == Mode::DryRun || self.grants_a_model()
    }

    /// Whether a rule leads to one.
    pub fn grants_a_model(&self) -> bool {
        let mut grants = self.rules().iter().filter(|entry| entry.list != List::Deny);
        grants.any(|entry| self.endpoints().any(|endpoint| endpoint.is_reached_by(&entry.rule)))
    }

    /// `None` unless models are served at that host.
    pub fn model_target(&self, host: &Host, port: u16, path: &str) -> Option<ModelTarget> {
        let is_here = |endpoint: &&Endpoint| endpoint.is_at(host, port);
        let first = self.endpoints().find(is_here)?;
        let readings = path::readings(path.as_bytes()).unwrap_or_default();
        let paths = Vec::from_iter(readings.iter().map(|path| String::from_utf8_lossy(path).into_owned()));
        let holding = self.endpoints().filter(is_here).filter(|it| paths.iter().any(|path| it.holds(path)));
        let holding = holding.max_by_key(|endpoint| endpoint.url.len());
        let built_in = BUILT_IN.iter().find(|(endpoint, _)| endpoint.is_at(host, port));
        // A child run's ceiling must not make a host trusted.
        let mut trusted = self.own_endpoints().filter(is_here).chain(built_in.map(|(endpoint, _)| endpoint));
        let is_taken_as_own = self.with_ceilings().all(|policy| policy.own_endpoints().any(|it| is_here(&it)));
        Some(ModelTarget {
            api: holding.unwrap_or(first).api,
            is_within: holding.is_some() || paths.is_empty(),
            is_trusted: !paths.is_empty() && trusted.any(|endpoint| paths.iter().all(|path| endpoint.holds(path))),
            is_providers: built_in.is_some() && !is_taken_as_own,
            is_subscription: built_in.is_some_and(|(_, is_flat)| *is_flat),
            paths,
        })
    }

    /// Whether it matters which model a call names.
    pub fn has_model_rules(&self) -> bool {
        self.with_ceilings().any(|policy| policy.models().allow.0.is_some() || !policy.models().deny.is_empty())
    }

    /// Why `model` is refused, in words that follow its name.
    pub fn refusal_of_model(&self, model: &str) -> Option<String> {
        let model = model.to_lowercase();
        let by_ceiling = self.ceilings.iter().find_map(|ceiling| {
            Some(format!("{} of the ceiling {}", ceiling.policy.models().refusal_of(&model)?, ceiling.name))
        });
        by_ceiling.or_else(|| self.models().refusal_of(&model))
    }

    /// The same for a tool that the provider would run.
    pub fn refusal_of_provider_tool(&self, tool: &str) -> Option<String> {
        const WHY: &str = "is not in `models.provider_tools`";
        let refuses = |policy: &Self| !matches_any(&policy.models().allowed_tools(), tool);
        // A tool that fetches would lead round the hosts that a ceiling lists or refuses.
        let mut binding = self.ceilings.iter().filter(|ceiling| {
            ceiling.policy.models().provider_tools.0.is_some()
                || ceiling.unlisted() > Some(Verdict::Allow)
                || ceiling.policy.rules().iter().any(|entry| entry.list >= List::Ask)
        });
        let by_ceiling = binding.find(|ceiling| refuses(&ceiling.policy));
        by_ceiling.map(|it| format!("{WHY} of the ceiling {}", it.name)).or_else(|| refuses(self).then(|| WHY.into()))
    }

    /// The prices of which the dearest counts, for a model with these names. `None` stands for the list price. A policy
    /// cannot escape a ceiling's bound on cost by making a model cheap.
    pub fn prices_of(&self, names: &[&str]) -> Vec<Option<&Price>> {
        let prices = self.with_ceilings().enumerate().filter_map(|(place, policy)| {
            let price = names.iter().find_map(|name| policy.models().price_of(&name.to_lowercase()));
            let bounds_cost = policy.spend_limit().cost.is_some() || policy.budgets().any(|(_, it)| it.cost.is_some());
            (place == 0 || price.is_some() || bounds_cost).then_some(price)
        });
        prices.collect()
    }

    /// `limits.cost` and `limits.tokens`.
    pub fn spend_limit(&self) -> SpendLimit {
        SpendLimit { cost: self.document.limits.cost, tokens: self.document.limits.tokens }
    }

    /// Its own and its ceilings'. A name may come more than once, and then each holds.
    pub fn budgets(&self) -> impl Iterator<Item = (&String, &Budget)> {
        self.with_ceilings().flat_map(|policy| &policy.document.budgets)
    }
}
