//! A guard's use of a stored login. It follows the file, so a sign-in or a logout counts at the next request.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use config::{RunScope, Stamp};
use enforce::Enforcer;
use http::{HeaderValue, StatusCode};
use policy::{Target, UserError};
use sandbox::lock;
use secrets::FetchError;

use super::Challenge;
use super::fetch::{Fetcher, parse_url, shown, unreachable};
use super::store::{Grant, Logins};
use crate::Address;

/// However often the server says 401, the issuer is not asked more often than this.
const MIN_PAUSE: Duration = Duration::from_secs(5);

/// Who gave a guard its URL. A run must not choose where `doorward mcp login` sends its user.
#[derive(Clone, Copy, PartialEq)]
pub enum NamedBy {
    User,
    Run,
}

pub struct Login {
    logins: Logins,
    url: String,
    named_by: NamedBy,
    lends: bool,
    enforcer: Arc<Enforcer>,
    /// Held during a refresh, so that requests which wait share it.
    current: tokio::sync::Mutex<Current>,
    /// Why there is no token although the user signed in.
    failure: Mutex<Option<String>>,
}

#[derive(Default)]
struct Current {
    stamp: Option<Stamp>,
    grant: Option<Grant>,
    last_futile: Option<Instant>,
}

fn authorization_of(grant: &Grant) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", grant.access)).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl Login {
    pub fn new(
        run_scope: &RunScope,
        name: &str,
        address: &Address,
        named_by: NamedBy,
        enforcer: Arc<Enforcer>,
    ) -> Self {
        let (logins, lends, (current, failure)) =
            (Logins::of(&run_scope.places, name), run_scope.lends_credentials, Default::default());
        Self { logins, url: address.url(), named_by, lends, enforcer, current, failure }
    }

    /// The header's value. It is renewed if it ends soon, or is the one that was `rejected`.
    pub(crate) async fn authorization(&self, rejected: Option<&HeaderValue>) -> Option<HeaderValue> {
        if !self.lends || self.enforcer.has_dropped_credentials() {
            return None;
        }
        let (mut current, stamp) = (self.current.lock().await, self.logins.stamp());
        if stamp != current.stamp {
            let read = self.logins.read(&self.url).map(|stored| stored.grant);
            *lock(&self.failure) = read.as_ref().err().map(|error| error.what.clone());
            (current.stamp, current.grant) = (stamp, read.unwrap_or_default());
        }
        let grant = current.grant.clone()?;
        let is_rejected = rejected.is_some() && authorization_of(&grant).as_ref() == rejected;
        let is_pausing = current.last_futile.is_some_and(|time| time.elapsed() < MIN_PAUSE);
        if (grant.is_due() || is_rejected) && grant.refresh.is_some() && !is_pausing {
            let (logins, url, policy) =
                (self.logins.clone(), self.url.clone(), self.enforcer.generation().policy.clone());
            let refreshing =
                move || refresh(&logins, &url, &Fetcher { policy, server: parse_url(&url)? }, &grant.access);
            let outcome = tokio::task::spawn_blocking(refreshing).await.ok()?;
            current.last_futile = (is_rejected || outcome.is_err()).then(Instant::now);
            *lock(&self.failure) = outcome.as_ref().err().map(|error| error.what.clone());
            outcome.into_iter().for_each(|renewed| current.grant = renewed);
        }
        let (grant, host) = (current.grant.as_ref()?, Target::parse(&self.url).ok()?.host.ok()?);
        self.enforcer.generation().learn_login(&self.logins.name, &host, &grant.access, grant.refresh.as_deref());
        authorization_of(grant)
    }

    /// The next sign-in asks for what the server wants.
    pub(crate) async fn note(&self, challenge: Challenge) {
        let (logins, url, named_by) = (self.logins.clone(), self.url.clone(), self.named_by);
        let note = move || {
            let is_known = named_by == NamedBy::User || logins.urls()?.contains(&url);
            let is_new = logins.name != crate::PROBE_NAME && logins.read(&url)?.challenge.as_ref() != Some(&challenge);
            if is_known && is_new { logins.change(&url, |stored| stored.challenge = Some(challenge)) } else { Ok(()) }
        };
        // The sign-in then asks the server itself.
        let _ = tokio::task::spawn_blocking(note).await;
    }

    /// What to tell a client whose request met a challenge.
    pub(crate) fn advice(&self, status: StatusCode) -> String {
        let wanted = if status == StatusCode::FORBIDDEN { "more scopes" } else { "a sign-in" };
        let why = lock(&self.failure).as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        let is_enough = self.logins.urls().is_ok_and(|urls| urls == [self.url.clone()]);
        let flag = parse_url(&self.url).ok().filter(|_| !is_enough).map(|url| format!(" --url {}", shown(&url)));
        format!(
            "the server asks for {wanted}{why}; the user can run `doorward mcp login {}{}` in a terminal, outside of any run",
            self.logins.name,
            flag.unwrap_or_default()
        )
    }
}

/// Another guard may have replaced the `stale` token meanwhile. A login that the issuer has ended is forgotten.
fn refresh(logins: &Logins, url: &str, fetcher: &Fetcher, stale: &str) -> Result<Option<Grant>, UserError> {
    logins.change(url, |stored| {
        if let Some(grant) = stored.grant.as_mut().filter(|grant| grant.access == stale) {
            let (token_url, token) = (parse_url(&grant.token_url)?, grant.refresh.as_deref().unwrap_or_default());
            let form = [("grant_type", "refresh_token"), ("refresh_token", token), ("resource", &grant.resource)];
            match grant.client.token(&fetcher.client("POST", &token_url)?, &form) {
                Ok(token) => grant.take(token),
                Err(FetchError::Refused { code: Some(code), .. }) if code == "invalid_grant" => stored.grant = None,
                Err(error) => return Err(unreachable(&token_url, &error)),
            }
        }
        Ok(stored.grant.clone())
    })?
}
