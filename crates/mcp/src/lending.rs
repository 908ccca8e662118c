//! The secrets that a guard keeps from its server, and adds to requests in its place.

use policy::{Document, UserError};
use serde_json::json;

use crate::Address;

/// A variable by which servers commonly get a service's key, that service's host, and the header that carries the key
/// if it is no bearer token.
const SERVICES: &[(&str, &str, Option<&str>)] = &[
    ("ANTHROPIC_API_KEY", "api.anthropic.com", Some("x-api-key")),
    ("BRAVE_API_KEY", "api.search.brave.com", Some("x-subscription-token")),
    ("EXA_API_KEY", "api.exa.ai", Some("x-api-key")),
    ("FIGMA_API_KEY", "api.figma.com", Some("x-figma-token")),
    ("FIRECRAWL_API_KEY", "api.firecrawl.dev", None),
    ("GH_TOKEN", "api.github.com", None),
    ("GITHUB_PERSONAL_ACCESS_TOKEN", "api.github.com", None),
    ("GITHUB_TOKEN", "api.github.com", None),
    ("NOTION_TOKEN", "api.notion.com", None),
    ("OPENAI_API_KEY", "api.openai.com", None),
    ("PERPLEXITY_API_KEY", "api.perplexity.ai", None),
];

pub(crate) fn host_of(variable: &str) -> Option<&'static str> {
    SERVICES.iter().find(|service| service.0 == variable).map(|service| service.1)
}

/// A variable, and the header of which it is the whole value. Without a header it is a bearer token, or whatever a
/// known service expects.
#[derive(Clone, Debug)]
pub struct HeaderVariable {
    pub variable: String,
    pub header: Option<String>,
}

impl HeaderVariable {
    /// From `VARIABLE[=HEADER]`.
    pub fn parse(text: &str) -> Result<Self, UserError> {
        let (variable, header) = text.split_once('=').map_or((text, None), |(name, header)| (name, Some(header)));
        let is_name = !variable.is_empty() && variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match is_name && header.is_none_or(|header| http::HeaderName::try_from(header).is_ok()) {
            true => Ok(Self { variable: variable.into(), header: header.map(Into::into) }),
            false => Err(UserError::new("it names no variable and header", "write it like `API_KEY=X-Api-Key`")),
        }
    }

    /// The header's name and value. `None` if the variable is not set, as clients have it.
    pub fn read(&self) -> Option<(String, String)> {
        let value = config::text_variable(&self.variable)?;
        Some(
            self.header
                .clone()
                .map_or_else(|| ("authorization".into(), format!("Bearer {value}")), |name| (name, value.clone())),
        )
    }

    /// The policy that lends it to the server at `address`, or else to the service that the variable is known for.
    pub fn lent(&self, address: Option<&Address>) -> Result<Document, UserError> {
        let Self { variable, header } = self;
        let mut document = json!({ "version": 1 });
        let (to, header, placeholder) = match (address, SERVICES.iter().find(|service| service.0 == variable)) {
            (Some(address), _) => (address.destination(), header.as_deref(), None),
            (None, Some((_, host, usual))) => {
                document["network"]["allow"] = json!([format!("https://{host}")]);
                (format!("https://{host}"), header.as_deref().or(*usual), Some(variable))
            }
            (None, None) => {
                let hint = format!("pass it with `--env {variable}`, or make it a `[credentials]` entry of the policy");
                return Err(UserError::new(format!("doorward knows no host for {variable}"), hint));
            }
        };
        if config::text_variable(variable).is_some() {
            let credential = &mut document["credentials"][variable.to_lowercase()];
            *credential = json!({ "from": { "env": variable }, "to": [to] });
            header.inspect(|name| (credential["header"], credential["value"]) = (json!(name), json!("{}")));
            placeholder.inspect(|name| credential["placeholder"] = json!(name));
        }
        let loaded = policy::load("--lend", document.to_string().as_bytes());
        loaded.map(|loaded| loaded.document).map_err(|problems| {
            UserError::new(format!("{variable} cannot be lent\n{problems}"), "take it out of `--lend`")
        })
    }
}
