//! Calls to an OAuth token endpoint (RFC 6749).

use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use http_client::Client;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{FetchError, basic_authorization};

pub struct Token {
    pub access: SecretString,
    pub refresh: Option<SecretString>,
    pub lifetime: Option<Duration>,
    pub scope: Option<String>,
}

/// By their names in RFC 7591.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuthentication {
    None,
    ClientSecretBasic,
    ClientSecretPost,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OAuthClient {
    pub id: String,
    pub secret: Option<String>,
    pub authentication: ClientAuthentication,
}

impl OAuthClient {
    /// `grant` are the fields of the form.
    pub fn token(&self, endpoint: &Client, grant: &[(&str, &str)]) -> Result<Token, FetchError> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(grant);
        let mut headers = HeaderMap::from_iter([
            (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
            (ACCEPT, HeaderValue::from_static("application/json")),
        ]);
        match (self.authentication, self.secret.as_deref()) {
            (ClientAuthentication::ClientSecretBasic, Some(secret)) => {
                let [id, secret] =
                    [&self.id, secret].map(|it| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes())));
                headers.extend(basic_authorization(&id, &secret).parse().map(|value| (AUTHORIZATION, value)));
            }
            (ClientAuthentication::ClientSecretPost, Some(secret)) => {
                form.extend_pairs([("client_id", &*self.id), ("client_secret", secret)]);
            }
            _ => drop(form.append_pair("client_id", &self.id)),
        }
        let answer = json_of(&endpoint.post(&headers, form.finish().as_bytes())?)?;
        let is_bearer = answer["token_type"].as_str().is_none_or(|kind| kind.eq_ignore_ascii_case("bearer"));
        // Some issuers write the number as text.
        let seconds = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        Ok(Token {
            access: token_in(&answer["access_token"]).filter(|_| is_bearer).ok_or(FetchError::NoToken)?.into(),
            refresh: token_in(&answer["refresh_token"]).map(Into::into),
            lifetime: seconds.map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into()))),
            scope: answer["scope"].as_str().map(Into::into),
        })
    }
}

pub(super) fn token_in(value: &Value) -> Option<&str> {
    value.as_str().filter(|token| !token.is_empty() && !token.contains(char::is_control))
}

/// Some issuers give an error with status 200.
pub(super) fn json_of(answer: &http_client::Answer) -> Result<Value, FetchError> {
    let json: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    if answer.is_success() && json["error"].is_null() {
        return Ok(json);
    }
    let is_code = |code: &&str| code.len() <= 40 && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    Err(FetchError::Refused { status: answer.status, code: json["error"].as_str().filter(is_code).map(Into::into) })
}

/// The standard has every issuer take the secret by HTTP Basic, but some take it only in the form.
pub(super) fn client_credentials(
    endpoint: &Client,
    (id, secret): (&str, &str),
    settings: &policy::Credential,
) -> Result<Token, FetchError> {
    let optional = [("scope", &settings.scope), ("audience", &settings.audience)];
    let given = optional.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
    let grant = Vec::from_iter([("grant_type", "client_credentials")].into_iter().chain(given));
    let ask = |authentication| {
        OAuthClient { id: id.into(), secret: Some(secret.into()), authentication }.token(endpoint, &grant)
    };
    match ask(ClientAuthentication::ClientSecretBasic) {
        Err(first @ FetchError::Refused { status: 400 | 401, .. }) => {
            ask(ClientAuthentication::ClientSecretPost).map_err(|_| first)
        }
        outcome => outcome,
    }
}
