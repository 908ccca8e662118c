//! Counts of tokens, and what they cost. The `genai-prices` crate knows each provider's way to count, and the list
//! prices.

use genai_prices::{Calculator, ExtractRequest, PriceRequest, Usage, UsageKey};
use policy::{Dollars, Price};
use serde_json::{Map, Value, json};

/// The month up to which the list prices were checked. Change it with the version of `genai-prices`.
pub const PRICES_DATE: &str = "2026-10";

/// No real count comes near it, and sums of such stay exact.
const MAX_COUNT: f64 = 1e12;

/// Decodes the price list, which takes tens of milliseconds. Whatever needs the list waits for this.
pub fn load_prices() {
    let _ = Calculator::bundled();
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tokens {
    usage: Usage,
    service_tier: Option<String>,
}

impl Tokens {
    pub fn new(input: u64, output: u64) -> Self {
        let usage = Usage::from([(UsageKey::INPUT_TOKENS, input as f64), (UsageKey::OUTPUT_TOKENS, output as f64)]);
        Self { usage, service_tier: None }
    }

    /// From an answer's `usage`, whose keys tell whose it is.
    pub(crate) fn of_usage(mut counts: Map<String, Value>, service_tier: Option<String>) -> Option<Self> {
        let has = |name: &str| counts.contains_key(name);
        let (provider, flavor, root, output) = match () {
            () if has("promptTokenCount") => ("google", "default", "usageMetadata", "candidatesTokenCount"),
            () if has("inputTokens") => ("aws", "default", "usage", "outputTokens"),
            () if has("prompt_tokens") => ("openai", "chat", "usage", "completion_tokens"),
            () if has("input_tokens_details") => ("openai", "responses", "usage", "output_tokens"),
            () if has("input_tokens") => ("anthropic", "default", "usage", "output_tokens"),
            () => return None,
        };
        counts.entry(output).or_insert(0.into());
        let body = json!({ root: counts }).to_string();
        let request = ExtractRequest::new(body.as_bytes()).with_provider_id(provider).with_api_flavor(flavor);
        Some(Self { usage: Calculator::bundled().extract_provider_usage(&request).ok()?.usage, service_tier })
    }

    fn count(&self, key: &UsageKey) -> u64 {
        self.usage.get(key).unwrap_or_default().min(MAX_COUNT) as u64
    }

    /// All of it, what is cached too.
    pub fn input(&self) -> u64 {
        self.count(&UsageKey::INPUT_TOKENS)
    }

    pub fn cache_read(&self) -> u64 {
        self.count(&UsageKey::CACHE_READ_TOKENS)
    }

    pub fn cache_write(&self) -> u64 {
        self.count(&UsageKey::CACHE_WRITE_TOKENS)
    }

    /// Reasoning too.
    pub fn output(&self) -> u64 {
        self.count(&UsageKey::OUTPUT_TOKENS)
    }

    pub fn total(&self) -> u64 {
        self.input() + self.output()
    }

    pub fn add_input(&mut self, more: u64) {
        self.usage.insert(UsageKey::INPUT_TOKENS, (self.input() + more) as f64);
    }

    pub(crate) fn raise_output_to(&mut self, output: u64) {
        self.usage.insert(UsageKey::OUTPUT_TOKENS, output.max(self.output()) as f64);
    }

    pub fn cost_at(&self, price: &Price) -> Dollars {
        let uncached = self.input().saturating_sub(self.cache_read() + self.cache_write());
        let parts = [
            (uncached, price.input),
            (self.cache_read(), price.cache_read.unwrap_or(price.input)),
            (self.cache_write(), price.cache_write.unwrap_or(price.input)),
            (self.output(), price.output),
        ];
        Dollars::from_number(parts.iter().map(|(tokens, rate)| *tokens as f64 * rate.0.as_number() / 1e6).sum())
    }

    /// What `model` costs at `host`, or else at its maker. `None` if it is not listed.
    pub fn list_price(&self, model: &str, host: &str) -> Option<Dollars> {
        let (url, bare) = (format!("https://{host}/"), model.rsplit('/').next().unwrap_or(model));
        // The library refuses details that contradict their totals.
        let totals = Self::new(self.input(), self.output());
        [self, &totals].into_iter().find_map(|tokens| {
            let request = |model| match &self.service_tier {
                Some(tier) => PriceRequest::new(model, &tokens.usage).with_price_context("service_tier", tier),
                None => PriceRequest::new(model, &tokens.usage),
            };
            let price = |request: PriceRequest<'_>| Calculator::bundled().calculate(&request).ok();
            let elsewhere = ["openai", "google", "aws", "openrouter"].into_iter();
            let found = price(request(model).with_provider_api_url(&url))
                .or_else(|| price(request(bare)))
                .or_else(|| elsewhere.filter_map(|provider| price(request(model).with_provider_id(provider))).next());
            found.map(|price| Dollars::from_number(price.total_price))
        })
    }
}
