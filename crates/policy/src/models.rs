//! `[models]` and `[budgets]`: where models are served, which may be asked, what they cost, and how much may be spent.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::choice::choice;
use crate::pattern::label_matches;
use crate::section::{Join, is_default, section};
use crate::{Dollars, Host, Rule, UserError};

choice!(Api { Anthropic "anthropic", Gemini "gemini", OpenAi "openai" });
choice!(Per { Day "day", Week "week", Month "month" });

section!(Models {
    /// The models that may be asked, with `*` for any text. Every model if not given.
    allow: NameAllowlist,
    /// The models that are refused, whatever allows them.
    deny: BTreeSet<String>,
    /// The tools that a provider may run for the run. `web_search` if not given.
    provider_tools: NameAllowlist,
    /// Where models are served, beside the built-in bundles' hosts. This allows nothing.
    endpoints: BTreeSet<Endpoint>,
    /// Prices by model, in dollars a million tokens.
    prices: BTreeMap<String, Price>,
});

section!(BundleModels {
    /// Where models are served. This allows nothing.
    endpoints: BTreeSet<Endpoint>,
});

/// A list that has a default while no layer gives it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct NameAllowlist(pub Option<BTreeSet<String>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Endpoint {
    /// The API's base URL.
    pub url: String,
    /// Whose API it has.
    pub api: Api,
    /// Its host and port.
    #[serde(skip)]
    place: Rule,
    /// Its path, in lower case and without a slash at the end.
    #[serde(skip)]
    prefix: String,
}

/// A model's price.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Price {
    /// For input that is not cached.
    pub input: PerMillion,
    /// For output, reasoning too.
    pub output: PerMillion,
    /// For input that is read from the cache. As `input` if not given.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_read: Option<PerMillion>,
    /// For input that is written to the cache. As `input` if not given.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write: Option<PerMillion>,
}

#[derive(Clone, Copy, Debug, PartialEq, JsonSchema)]
#[schemars(with = "f64")]
pub struct PerMillion(pub Dollars);

/// A bound on what many runs spend together.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Budget {
    /// The most that they may cost, such as `$200`.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<Dollars>,
    /// The most tokens, in and out.
    #[serde(skip_serializing_if = "is_default")]
    pub tokens: Option<u64>,
    /// When it begins anew, in UTC. A week begins on Monday.
    pub per: Per,
    /// There is one budget for each value of these labels.
    #[serde(skip_serializing_if = "is_default")]
    pub by: BTreeSet<String>,
}

/// The bounds of one run's limits, or of one budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpendLimit {
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<Dollars>,
    #[serde(skip_serializing_if = "is_default")]
    pub tokens: Option<u64>,
}

impl Models {
    pub(crate) fn allowed_tools(&self) -> BTreeSet<String> {
        self.provider_tools.0.clone().unwrap_or_else(|| ["web_search".into()].into())
    }

    /// The rule that refuses `model`, which is in lower case.
    pub(crate) fn refusal_of(&self, model: &str) -> Option<String> {
        // Gateways and clouds put a provider before a model's name and a variant after it.
        let bare = model.rsplit('/').next().unwrap_or(model).trim();
        let plain = bare.split([':', '@']).next().unwrap_or(bare);
        // So do `us.vendor.` before it, and a date or a stage after it.
        let is_dot_after_a_word = |at: &usize| plain[..*at].bytes().all(|it| it.is_ascii_lowercase() || it == b'.');
        let own =
            plain.rmatch_indices('.').map(|it| it.0).find(is_dot_after_a_word).map_or(plain, |at| &plain[at + 1..]);
        let undated =
            ["-20", "-latest", "-preview"].iter().fold(own, |name, mark| name.split(mark).next().unwrap_or(name));
        let names = [model, bare, plain, own, undated];
        let denied = self.deny.iter().find(|pattern| names.iter().any(|name| label_matches(pattern, name)));
        match (denied, &self.allow.0) {
            (Some(pattern), _) => Some(format!("matches `{pattern}` in `models.deny`")),
            (None, Some(allowed)) if !matches_any(allowed, model) => Some("is not in `models.allow`".into()),
            _ => None,
        }
    }

    /// By the model's own name, or else by the longest pattern that matches it.
    pub(crate) fn price_of(&self, model: &str) -> Option<&Price> {
        let matching = self.prices.iter().filter(|(pattern, _)| label_matches(pattern, model));
        self.prices.get(model).or_else(|| Some(matching.max_by_key(|(pattern, _)| pattern.len())?.1))
    }
}

/// Given a pattern as `name`, it says whether one of `patterns` matches all that this one does.
pub(crate) fn matches_any(patterns: &BTreeSet<String>, name: &str) -> bool {
    patterns.iter().any(|pattern| label_matches(pattern, name))
}

impl Join for NameAllowlist {
    fn join(&mut self, later: &Self) {
        later.0.iter().for_each(|later| self.0.get_or_insert_default().join(later));
    }
}

impl Endpoint {
    pub fn parse(url: &str, api: Api) -> Result<Self, UserError> {
        let invalid = |what: &str| UserError::new(what, "write a base URL, such as `https://gateway.example.com/v1`");
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(|| invalid("this is not a URL"))?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if authority.contains('@') || rest.contains(['?', '#']) {
            return Err(invalid("a base URL has no login and no query"));
        }
        if !path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'*') || rest.contains(char::is_whitespace) {
            return Err(invalid("a base URL has no spaces, and its path is plain ASCII with no `*`"));
        }
        let place = Rule::parse_destination(&format!("{scheme}://{authority}"), &mut Vec::new())?;
        let (shown, path) = (place.to_string(), path.trim_end_matches('/'));
        let url = match place.plain {
            true => format!("{}{path}", shown.strip_suffix(":80").unwrap_or(&shown)),
            false => format!("https://{}{path}", shown.strip_suffix(":443").unwrap_or(&shown)),
        };
        Ok(Self { url, api, place, prefix: path.to_ascii_lowercase() })
    }

    /// The same on every port.
    pub(crate) fn on_every_port(self) -> Self {
        Self { place: Rule { port: crate::Port::Every, ..self.place }, ..self }
    }

    pub(crate) fn is_at(&self, host: &Host, port: u16) -> bool {
        self.place.reaches(host, port)
    }

    pub(crate) fn is_reached_by(&self, rule: &Rule) -> bool {
        self.place.overlaps(rule)
    }

    pub(crate) fn holds(&self, path: &str) -> bool {
        let below =
            path.split_at_checked(self.prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(&self.prefix));
        below.is_some_and(|(_, rest)| rest.is_empty() || rest.starts_with('/'))
    }

    /// The rule for a credential that goes to all of it.
    pub fn as_destination(&self) -> Result<Rule, UserError> {
        let below = if self.prefix.is_empty() { "" } else { "/**" };
        Rule::parse_destination(&format!("{}{below}", self.url), &mut Vec::new())
    }
}

impl Serialize for PerMillion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_number())
    }
}

impl Budget {
    pub fn limit(&self) -> SpendLimit {
        SpendLimit { cost: self.cost, tokens: self.tokens }
    }
}

impl SpendLimit {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// The lower of each bound.
    pub fn and(self, other: Self) -> Self {
        Self {
            cost: self.cost.into_iter().chain(other.cost).min(),
            tokens: self.tokens.into_iter().chain(other.tokens).min(),
        }
    }

    /// Each of its bounds, or else `earlier`'s.
    pub fn or(self, earlier: Self) -> Self {
        Self { cost: self.cost.or(earlier.cost), tokens: self.tokens.or(earlier.tokens) }
    }
}

impl fmt::Display for SpendLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = [self.cost.map(|cost| cost.to_string()), self.tokens.map(|tokens| format!("{tokens} tokens"))];
        f.write_str(&Vec::from_iter(bounds.into_iter().flatten()).join(" and "))
    }
}
