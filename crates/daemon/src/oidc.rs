//! Accepts the ID tokens of an OpenID Connect issuer, so that a CI job or a workload needs no stored secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http_client::{Client, Endpoint};
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use policy::UserError;
use sandbox::lock;
use serde::Deserialize;
use serde_json::Value;

use crate::caller::{Caller, unauthenticated};
use crate::failure::Failure;
use crate::tables::{Labels, Role};

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// Anyone can send a token that names an unknown key.
const FETCH_PAUSE: Duration = Duration::from_secs(5);
const RENEW_AFTER: Duration = Duration::from_secs(600);
/// While the issuer does not answer, its last keys hold for so long.
const KEEP_FOR: Duration = Duration::from_secs(3600);
const CLOCK_LEEWAY_SECONDS: u64 = 30;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Issuer {
    issuer: String,
    audience: String,
    /// Its key set, for an issuer that lets no stranger fetch that.
    keys_file: Option<PathBuf>,
    /// The first that fits counts.
    grants: Vec<Grant>,
    #[serde(skip)]
    keys: Mutex<Option<(Arc<[Jwk]>, Instant)>>,
    /// When they were last asked for, and why that failed. It is held while they are fetched.
    #[serde(skip)]
    tried: Mutex<Option<(Instant, Option<String>)>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Grant {
    claims: BTreeMap<String, Value>,
    role: Role,
    #[serde(default)]
    labels: Labels,
    /// Labels that take their values from claims.
    #[serde(default)]
    labels_from: Labels,
}

/// A name that begins with `/` is a JSON pointer.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    if name.starts_with('/') { claims.pointer(name) } else { claims.get(name) }
}

impl Grant {
    /// The labels that it gives, if it fits.
    fn labels_for(&self, claims: &Value) -> Option<Labels> {
        let has = |(name, wanted): (&String, &Value)| {
            claim(claims, name).is_some_and(|it| it == wanted || it.as_array().is_some_and(|all| all.contains(wanted)))
        };
        let taken =
            self.labels_from.iter().map(|(key, name)| Some((key.clone(), claim(claims, name)?.as_str()?.to_owned())));
        let fixed = self.labels.clone().into_iter().map(Some);
        self.claims.iter().all(has).then(|| taken.chain(fixed).collect())?
    }
}

#[derive(Debug, thiserror::Error)]
enum KeysError {
    #[error(transparent)]
    Url(#[from] http_client::UrlError),
    #[error(transparent)]
    Call(#[from] http_client::CallError),
    #[error("it answered with status {0}")]
    Status(u16),
    #[error(transparent)]
    File(#[from] std::io::Error),
    #[error(transparent)]
    Text(#[from] UserError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("its configuration names another issuer, or no `jwks_uri`")]
    Configuration,
    #[error("it is no set of keys")]
    NoSet,
}

fn fetch(url: &str) -> Result<Value, KeysError> {
    let answer = Client::new(Endpoint::parse_protected(url)?, FETCH_TIMEOUT, &[]).get()?;
    if answer.is_success() { Ok(serde_json::from_slice(&answer.body)?) } else { Err(KeysError::Status(answer.status)) }
}

impl Issuer {
    pub(crate) fn read(file: &Path) -> Result<Self, UserError> {
        const HINT: &str = "give `issuer`, `audience`, and `[[grants]]` that each have `claims` and a `role`";
        let wrong = |why: &dyn std::fmt::Display| UserError::new(format!("cannot use {}: {why}", file.display()), HINT);
        let bytes = config::files::read_bounded(file).map_err(|error| wrong(&error))?;
        let text = policy::decode_document(&bytes)?;
        let mut issuer: Self = toml::from_str(&text).map_err(|error| {
            let hint = error.span().and_then(|span| policy::line_hint(&text, span.start));
            UserError::new(wrong(&error).what, hint.unwrap_or(HINT))
        })?;
        Endpoint::parse_protected(&issuer.issuer).map_err(|error| wrong(&format!("`issuer`: {error}")))?;
        if issuer.grants.is_empty() || issuer.grants.iter().any(|grant| grant.claims.is_empty()) {
            return Err(wrong(&"every grant needs a claim, since anyone can get a token from a public issuer"));
        }
        issuer.keys_file = issuer.keys_file.map(|keys| file.with_file_name("").join(keys));
        issuer
            .keys_file
            .as_ref()
            .map(|_| issuer.fetch_keys())
            .transpose()
            .map_err(|error| wrong(&format!("`keys_file`: {error}")))?;
        Ok(issuer)
    }

    /// This only chooses whose keys to try.
    pub(crate) fn is_named_in(&self, token: &str) -> bool {
        let claims =
            || serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok();
        claims().is_some_and(|claims| claims["iss"] == self.issuer)
    }

    fn fetch_keys(&self) -> Result<Arc<[Jwk]>, KeysError> {
        let set = match &self.keys_file {
            Some(file) => serde_json::from_str(&policy::decode_document(&config::files::read_bounded(file)?)?)?,
            None => {
                let found = fetch(&format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/')))?;
                let url = found["jwks_uri"].as_str().filter(|_| found["issuer"] == self.issuer);
                fetch(url.ok_or(KeysError::Configuration)?)?
            }
        };
        let keys = set["keys"].as_array().ok_or(KeysError::NoSet)?.iter().flat_map(Jwk::deserialize);
        // A secret that is published would let anyone sign.
        Ok(keys.filter(|key| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_))).collect())
    }

    fn keys_with(&self, id: Option<&str>) -> Result<Vec<DecodingKey>, Failure> {
        let fitting = |max_age| {
            let (keys, _) = lock(&self.keys).clone().filter(|(_, fetched)| fetched.elapsed() < max_age)?;
            let keys = keys.iter().filter(|key| id.is_none() || key.common.key_id.as_deref() == id);
            Some(Vec::from_iter(keys.flat_map(DecodingKey::from_jwk)))
        };
        if let Some(keys) = fitting(RENEW_AFTER).filter(|keys| !keys.is_empty()) {
            return Ok(keys);
        }
        let mut tried = lock(&self.tried);
        if tried.as_ref().is_none_or(|(at, _)| at.elapsed() > FETCH_PAUSE) {
            let failure = self.fetch_keys().map(|keys| *lock(&self.keys) = Some((keys, Instant::now()))).err();
            *tried = Some((Instant::now(), failure.map(|error| error.to_string())));
        }
        fitting(KEEP_FOR).ok_or_else(|| {
            let why = tried.clone().and_then(|(_, why)| why).unwrap_or_default();
            Failure::unavailable(format!("the keys of {} cannot be had: {why}\n    hint: try again", self.issuer))
        })
    }

    pub(crate) fn caller(&self, token: &str, via: &'static str) -> Result<Caller, Failure> {
        let invalid = |why: &dyn std::fmt::Display| {
            unauthenticated(&format!("that token of {} does not hold: {why}", self.issuer))
        };
        let header = jsonwebtoken::decode_header(token).map_err(|error| invalid(&error))?;
        // The library refuses an algorithm that is not of the key's family.
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[&self.audience]);
        (validation.validate_nbf, validation.leeway) = (true, CLOCK_LEEWAY_SECONDS);
        let keys = self.keys_with(header.kid.as_deref())?;
        let checked = keys.iter().map(|key| jsonwebtoken::decode::<Value>(token, key, &validation)).reduce(Result::or);
        let claims =
            checked.ok_or_else(|| invalid(&"its key is not the issuer's"))?.map_err(|error| invalid(&error))?.claims;
        let name = format!("oidc:{:.200}", claims["sub"].as_str().unwrap_or_default());
        let granted = self.grants.iter().find_map(|grant| Some((grant.role, grant.labels_for(&claims)?)));
        let (role, labels) = granted.ok_or_else(|| invalid(&format!("no grant fits the claims of {name}")))?;
        Ok(Caller { name, role, labels, via })
    }
}
