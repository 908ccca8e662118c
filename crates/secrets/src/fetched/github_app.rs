//! A GitHub App's token for one installation, narrowed to the repositories of the policy.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use http_client::Client;
use policy::{CredentialKind, Policy, Repo};
use ring::signature::RSA_PKCS1_SHA256;
use serde_json::json;

use super::oauth::{Token, json_of, token_in};
use crate::FetchError;
use crate::rsa_key::key_of;

/// Those of `[git]` at a host that gets the token, or whose API does.
pub(super) fn repositories(settings: &policy::Credential, policy: &Policy) -> Vec<String> {
    let is_served = |repo: &&Repo| {
        let api = policy::Host::with_optional_port(&format!("api.{}", repo.host)).ok().map(|(host, _)| host);
        settings.to.iter().any(|to| api.iter().chain([&repo.host]).any(|host| to.reaches(host, repo.port)))
    };
    let repos =
        policy.document().git.repos().map(|(repo, _)| repo).filter(|_| settings.kind == CredentialKind::GitHubApp);
    BTreeSet::from_iter(repos.filter(is_served).map(|repo| repo.path.clone())).into_iter().collect()
}

/// GitHub allows ten minutes, and advises to date it a minute back.
fn web_token(app: &str, key: &str) -> Option<HeaderValue> {
    let (key, now) = (key_of(key)?, SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs());
    let parts = [
        json!({ "alg": "RS256", "typ": "JWT" }),
        json!({ "iat": now.saturating_sub(60), "exp": now + 300, "iss": app }),
    ];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), signed.as_bytes(), &mut signature).ok()?;
    format!("Bearer {signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)).parse().ok()
}

pub(super) fn fetch(
    client: impl Fn(&str) -> Result<Client, FetchError>,
    url: &str,
    (app, key): (&str, &str),
    repositories: &[String],
) -> Result<Token, FetchError> {
    let headers = HeaderMap::from_iter([
        (AUTHORIZATION, web_token(app, key).ok_or(FetchError::Key)?),
        (ACCEPT, HeaderValue::from_static("application/vnd.github+json")),
        (CONTENT_TYPE, HeaderValue::from_static("application/json")),
    ]);
    let mut named = Vec::from_iter(repositories.iter().map(|path| path.rsplit_once('/').unwrap_or(("*", path))));
    // GitHub refuses a name that the installation lacks, and an installation belongs to one account.
    if named.windows(2).any(|pair| !pair[0].0.eq_ignore_ascii_case(pair[1].0)) {
        let installation = json_of(&client(url.trim_end_matches("/access_tokens"))?.get_with(&headers)?)?;
        let account = installation["account"]["login"].as_str().unwrap_or_default();
        named.retain(|(owner, _)| owner.contains('*') || owner.eq_ignore_ascii_case(account));
        if named.is_empty() {
            return Err(FetchError::NoRepository);
        }
    }
    let names = Vec::from_iter(named.iter().map(|(_, name)| *name));
    let is_narrowed = !names.is_empty() && !names.iter().any(|name| name.contains('*'));
    let body = if is_narrowed { json!({ "repositories": names }) } else { json!({}) };
    let answer = json_of(&client(url)?.post(&headers, body.to_string().as_bytes())?)?;
    let end = answer["expires_at"].as_str().and_then(|end| humantime::parse_rfc3339(end).ok());
    let lifetime = end.map(|end| end.duration_since(SystemTime::now()).unwrap_or(Duration::ZERO));
    Ok(Token {
        access: token_in(&answer["token"]).ok_or(FetchError::NoToken)?.into(),
        refresh: None,
        lifetime,
        scope: None,
    })
}
