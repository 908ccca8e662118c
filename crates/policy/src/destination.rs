//! Where a policy has doorward itself send something: a witness, a collector of traces, a webhook, a token's issuer.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{AddressClass, Case, Floor, Host, Target, UserError};

/// The variables that hold doorward's own secrets. No policy can pass, lend or expand them.
pub const OWN_SECRETS: &[&str] = &[
    "DOORWARD_SIGNING_KEY",
    "DOORWARD_API_TOKEN",
    "DOORWARD_EXPORT_URL",
    "DOORWARD_WITNESS_URL",
    "DOORWARD_WEBHOOK_URL",
    "DOORWARD_WEBHOOK_SECRET",
    "DOORWARD_DATABASE_URL",
    "DOORWARD_STORE_KEY",
    "DOORWARD_OLD_STORE_KEY",
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
    "OTEL_EXPORTER_OTLP_METRICS_HEADERS",
    "OTEL_EXPORTER_OTLP_LOGS_HEADERS",
];

/// `syslog`, or a URL that holds no secret, spelt so that it reads in only one way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, derive_more::Display)]
#[schemars(with = "String")]
pub struct Destination(String);

impl Destination {
    pub(crate) fn witness(text: &str) -> Result<Self, UserError> {
        if text.trim().eq_ignore_ascii_case("syslog") {
            return Ok(Self("syslog".into()));
        }
        let example = "`syslog`, or a URL such as `https://witness.example.com/checkpoints`";
        Self::protected(text, example, "DOORWARD_WITNESS_URL")
    }

    pub(crate) fn webhook(text: &str) -> Result<Self, UserError> {
        Self::protected(text, "a URL such as `https://approvals.example.com/doorward`", "DOORWARD_WEBHOOK_URL")
    }

    pub(crate) fn signal(text: &str) -> Result<Self, UserError> {
        Self::protected(text, "a URL such as `https://devices.example.com/may-run`", "a `command` signal's script")
    }

    pub(crate) fn token(text: &str) -> Result<Self, UserError> {
        Self::protected(text, "a URL such as `https://auth.example.com/token`", "the script of a `command` source")
    }

    fn protected(text: &str, example: &str, variable: &str) -> Result<Self, UserError> {
        match Self::parse(text, example, variable)? {
            (url, host) if url.0.starts_with("https:") || host.is_loopback() => Ok(url),
            _ => Err(UserError::new("a server on another machine needs TLS", "write `https://`")),
        }
    }

    pub(crate) fn collector(text: &str) -> Result<Self, UserError> {
        Ok(Self::parse(text, "a URL such as `http://localhost:4318`", "the OTEL_EXPORTER_OTLP_ variables")?.0)
    }

    fn parse(text: &str, example: &str, variable: &str) -> Result<(Self, Host), UserError> {
        if !text.contains("://") || text.trim().contains(|c: char| c.is_whitespace() || "\\#\"<>`".contains(c)) {
            return Err(UserError::new("this is not a URL", format!("write {example}")));
        }
        if text.contains(['@', '?']) {
            let hint = format!("a secret never stands in a policy: give such a URL in {variable}");
            return Err(UserError::new("a URL in a policy has no login and no query", hint));
        }
        let Target { host, port, secure, path } = Target::parse(text)?;
        let (host, path) = (host?, path.unwrap_or_default());
        if !path.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(UserError::new("the path holds a character that a URL cannot", "write it with `%`"));
        }
        if matches!(host, Host::Address(address) if Floor::default().space(address) == AddressClass::Forbidden) {
            return Err(UserError::new(
                format!("{host} is an address that nothing may reach"),
                format!("write {example}"),
            ));
        }
        let (scheme, usual) = if secure { ("https", ":443") } else { ("http", ":80") };
        let place = host.with_port(port);
        Ok((Self(format!("{scheme}://{}{path}", place.strip_suffix(usual).unwrap_or(&place))), host))
    }

    /// `None` for syslog.
    pub fn url(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|text| text.contains("://"))
    }

    /// The request that sending there is, for a ceiling to judge.
    pub(crate) fn case(&self) -> Option<Case> {
        Case::parse(&format!("POST {}", self.url()?), None).ok()
    }
}
