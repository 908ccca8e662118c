//! A person's sign-in: register a client, send the browser to the authorization server, and redeem its code with PKCE.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use policy::{Policy, UserError};
use ring::digest::{SHA256, digest};
use secrets::{ClientAuthentication, OAuthClient};
use serde_json::{Value, json};
use url::Url;

use super::Challenge;
use super::callback::Callback;
use super::discovery::{Issuer, Resource, offers};
use super::fetch::{Fetcher, parse_url, shown, unreachable};
use super::store::{ClientSettings, Grant, Logins, Stored};

pub struct SignIn<'a> {
    pub logins: &'a Logins,
    pub url: &'a str,
    pub policy: Arc<Policy>,
}

fn json_headers() -> HeaderMap {
    let types = [(CONTENT_TYPE, "application/json"), (ACCEPT, "application/json, text/event-stream")];
    HeaderMap::from_iter(types.map(|(name, value)| (name, HeaderValue::from_static(value))))
}

fn random_text() -> Result<String, UserError> {
    let bytes = record::random::<32>()
        .map_err(|error| UserError::new(format!("there are no random bytes: {error}"), "try again"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

impl SignIn<'_> {
    fn fetcher(&self) -> Result<Fetcher, UserError> {
        Ok(Fetcher { policy: self.policy.clone(), server: parse_url(self.url)? })
    }

    /// Fails if the server does not say where to sign in.
    pub fn check_metadata(&self) -> Result<(), UserError> {
        let fetcher = self.fetcher()?;
        let none =
            || UserError::new("the server has no metadata for a sign-in", "if it takes a key, give that with `--lend`");
        fetcher.resource(&challenge_of(&fetcher)?.unwrap_or_default())?.map(drop).ok_or_else(none)
    }

    /// `open` is given the URL for the browser.
    pub fn run(&self, given: ClientSettings, scope: Option<&str>, open: impl FnOnce(&str)) -> Result<(), UserError> {
        let (fetcher, stored) = (self.fetcher()?, self.logins.read(self.url)?);
        let challenge = challenge_of(&fetcher)?.or(stored.challenge.clone()).unwrap_or_default();
        let resource = fetcher.resource(&challenge)?;
        let issuer = fetcher.issuer(resource.as_ref())?;
        let mut page = parse_url(&issuer.authorization_endpoint)?;
        let token_url = parse_url(&issuer.token_endpoint)?;
        fetcher.check_page(&page)?;
        let token_endpoint = fetcher.client("POST", &token_url)?;

        // A client's secret is for the issuer that gave it.
        let is_same_issuer = stored.issuer.as_ref().is_none_or(|it| *it == issuer.issuer);
        let settings = if given.id.is_none() && is_same_issuer {
            ClientSettings { port: given.port.or(stored.client.port), ..stored.client.clone() }
        } else {
            given
        };
        let callback = Callback::listen(settings.port)?;
        let scope = scope.map_or_else(|| scope_for(&stored, &challenge, resource.as_ref(), &issuer), str::to_owned);
        let client = match settings.id.clone() {
            Some(id) => OAuthClient {
                id,
                authentication: authentication(&issuer, settings.secret.is_some()),
                secret: settings.secret.clone(),
            },
            None => register(&fetcher, &issuer, &callback.url, &scope)?,
        };

        let (verifier, state, redirect) = (random_text()?, random_text()?, callback.url.clone());
        let resource = resource.map_or_else(|| shown(&fetcher.server), |it| it.resource);
        let code_challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()));
        let both = [("redirect_uri", &*redirect), ("resource", &resource)];
        (page.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &client.id),
            ("state", &state),
        ]))
        .extend_pairs([("code_challenge", &*code_challenge), ("code_challenge_method", "S256")])
        .extend_pairs(both.into_iter().chain((!scope.is_empty()).then_some(("scope", &*scope))));
        open(page.as_str());
        let code = code_in(callback.wait(&state)?, &issuer)?;
        let form = [&[("grant_type", "authorization_code"), ("code", &code), ("code_verifier", &verifier)][..], &both]
            .concat();
        let token = client.token(&token_endpoint, &form).map_err(|error| unreachable(&token_url, &error))?;
        let mut grant = Grant {
            token_url: token_url.into(),
            resource,
            client,
            scope,
            access: String::new(),
            refresh: None,
            renew_at: None,
        };
        grant.take(token);
        self.logins.change(self.url, |stored| {
            *stored = Stored { grant: Some(grant), issuer: Some(issuer.issuer), client: settings, challenge: None };
        })
    }
}

/// A `ping` begins no session.
fn challenge_of(fetcher: &Fetcher) -> Result<Option<Challenge>, UserError> {
    let ping = json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" }).to_string();
    let answer = fetcher.client("POST", &fetcher.server)?.post(&json_headers(), ping.as_bytes());
    let answer = answer.map_err(|error| unreachable(&fetcher.server, &error))?;
    Ok(StatusCode::from_u16(answer.status).ok().and_then(|status| Challenge::in_answer(status, &answer.headers)))
}

/// What the server has asked for, or else all that it offers. One that asks for more must not cost what was granted.
fn scope_for(stored: &Stored, challenge: &Challenge, resource: Option<&Resource>, issuer: &Issuer) -> String {
    let noted = stored.challenge.as_ref().and_then(|it| it.scope.clone());
    let granted =
        stored.grant.as_ref().filter(|_| stored.issuer.as_ref() == Some(&issuer.issuer)).map(|it| it.scope.clone());
    let offered = || Some(resource?.scopes_supported.as_ref()?.join(" "));
    let wanted = noted.or_else(|| challenge.scope.clone()).or_else(offered);
    let mut scopes =
        std::collections::BTreeSet::from_iter(granted.iter().chain(&wanted).flat_map(|it| it.split_whitespace()));
    // Without it, some give no refresh token.
    scopes
        .extend((!scopes.is_empty() && offers(&issuer.scopes_supported, "offline_access")).then_some("offline_access"));
    Vec::from_iter(scopes).join(" ")
}

fn authentication(issuer: &Issuer, has_secret: bool) -> ClientAuthentication {
    let offered = |name| offers(&issuer.token_endpoint_auth_methods_supported, name);
    match has_secret {
        false => ClientAuthentication::None,
        true if offered("client_secret_post") && !offered("client_secret_basic") => {
            ClientAuthentication::ClientSecretPost
        }
        true => ClientAuthentication::ClientSecretBasic,
    }
}

/// By RFC 7591.
fn register(fetcher: &Fetcher, issuer: &Issuer, redirect: &str, scope: &str) -> Result<OAuthClient, UserError> {
    let hint = "register a client there, and give `--client-id` and its `--callback-port`";
    let none = || UserError::new("the authorization server registers no clients by itself", hint);
    let url: Url = parse_url(issuer.registration_endpoint.as_ref().ok_or_else(none)?)?;
    let methods = &issuer.token_endpoint_auth_methods_supported;
    let mut asked = json!({
        "client_name": "doorward",
        "application_type": "native",
        "redirect_uris": [redirect],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": authentication(issuer, methods.is_some() && !offers(methods, "none")),
    });
    if !scope.is_empty() {
        asked["scope"] = scope.into();
    }
    let answer = fetcher.client("POST", &url)?.post(&json_headers(), asked.to_string().as_bytes());
    let answer = answer.map_err(|error| unreachable(&url, &error))?;
    let given: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let refused = || UserError::new(format!("{} registered no client: {}", shown(&url), answer.refusal()), hint);
    let id = given["client_id"].as_str().filter(|_| answer.is_success()).ok_or_else(refused)?.into();
    let secret = given["client_secret"].as_str().map(str::to_owned);
    let chosen = serde_json::from_value(given["token_endpoint_auth_method"].clone()).ok();
    Ok(OAuthClient { id, authentication: chosen.unwrap_or_else(|| authentication(issuer, secret.is_some())), secret })
}

/// RFC 9207: a code that another issuer gave must not be shown to this one.
fn code_in(mut answer: std::collections::HashMap<String, String>, issuer: &Issuer) -> Result<String, UserError> {
    if answer.get("iss").map_or(issuer.authorization_response_iss_parameter_supported, |named| *named != issuer.issuer)
    {
        return Err(UserError::new("the answer is not from the issuer that was asked", "tell the server's operator"));
    }
    let why = record::inert(answer.get("error").map_or("no code", |error| error)).to_string();
    answer.remove("code").ok_or_else(|| UserError::new(format!("the sign-in was refused: {why:.100}"), "try again"))
}
