//! A token that doorward buys with a secret. It is fetched when a request first needs it, and again before it ends.

pub(crate) mod github_app;
pub(crate) mod oauth;

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use config::RunScope;
use http_client::{AddressCheck, Client, Endpoint};
use policy::{AddressClass, Case, CredentialKind, Floor, Policy};
use sandbox::lock;
use secrecy::{ExposeSecret, SecretString};

use crate::credential::OnNewSecret;
use crate::error::CredentialError;
use crate::stored_secret::{DEFAULT_TTL, MIN_TTL, usable_part};
use crate::{FetchError, Token};

const TIMEOUT: Duration = Duration::from_secs(30);

/// All that decides which token is issued, apart from the secret.
#[derive(Clone, PartialEq)]
struct Order {
    settings: policy::Credential,
    /// As `OWNER/NAME`. A GitHub App's token is good only for these, if there are any.
    repositories: Vec<String>,
}

pub(crate) struct FetchedToken {
    order: Order,
    may_call: Option<AddressCheck>,
    current: Mutex<Option<Outcome>>,
    /// Held during a fetch, so that requests which wait share it.
    fetching: tokio::sync::Mutex<()>,
}

struct Outcome {
    /// A failure is kept for a moment too, so that an issuer which is down is not asked by every request.
    token: Result<SecretString, Arc<FetchError>>,
    /// By the wall clock, which goes on while the machine sleeps.
    when: SystemTime,
    usable_for: Duration,
}

impl FetchedToken {
    /// It is `earlier`, if that would be issued alike.
    pub(crate) fn of(
        settings: &policy::Credential,
        policy: &Arc<Policy>,
        run_scope: &RunScope,
        earlier: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let order = Order { settings: settings.clone(), repositories: github_app::repositories(settings, policy) };
        let may_call = run_scope.is_of_client().then(|| addresses_for_client(order.url(), policy.clone()));
        let fresh =
            || Self { order: order.clone(), may_call, current: None.into(), fetching: Default::default() }.into();
        earlier.filter(|earlier| earlier.order == order).map_or_else(fresh, Arc::clone)
    }

    pub(crate) fn is_due(&self) -> bool {
        lock(&self.current).as_ref().is_none_or(|it| !it.when.elapsed().is_ok_and(|age| age < it.usable_for))
    }

    pub(crate) fn with_value<T>(&self, work: impl FnOnce(&str) -> T) -> Result<T, CredentialError> {
        let current = lock(&self.current);
        let token = current.as_ref().ok_or(CredentialError::NotSet)?.token.as_ref();
        token.map(|token| work(token.expose_secret())).map_err(|error| CredentialError::NotIssued(error.clone()))
    }

    pub(crate) async fn renew(&self, secret: SecretString, on_new: &OnNewSecret<'_>) -> Result<(), CredentialError> {
        let _fetching = self.fetching.lock().await;
        if self.is_due() {
            let (order, may_call, began) = (self.order.clone(), self.may_call.clone(), SystemTime::now());
            let outcome = match tokio::task::spawn_blocking(move || order.fetch(secret.expose_secret(), may_call))
                .await?
            {
                Ok(Token { access, lifetime, .. }) => {
                    on_new(&access);
                    Outcome { token: Ok(access), when: began, usable_for: lifetime.map_or(DEFAULT_TTL, usable_part) }
                }
                Err(error) => Outcome { token: Err(error.into()), when: SystemTime::now(), usable_for: MIN_TTL },
            };
            *lock(&self.current) = Some(outcome);
        }
        Ok(())
    }

    pub(crate) fn expire_soon(&self) {
        lock(&self.current).iter_mut().for_each(|it| it.usable_for = it.usable_for.min(MIN_TTL));
    }
}

/// A client of the daemon must not reach into the daemon's network further than its policy lets the run.
fn addresses_for_client(url: &str, policy: Arc<Policy>) -> AddressCheck {
    let url = url.to_owned();
    Arc::new(move |address: IpAddr| {
        let is_allowed = |case: Case| case.judge(&policy, &Floor::default()).passes();
        Floor::default().space(address) == AddressClass::Public
            || Case::parse(&format!("POST {url}"), Some(address)).is_ok_and(is_allowed)
    })
}

impl Order {
    fn url(&self) -> &str {
        self.settings.token_url.as_ref().and_then(|it| it.url()).unwrap_or_default()
    }

    fn fetch(&self, secret: &str, may_call: Option<AddressCheck>) -> Result<Token, FetchError> {
        let client = |url: &str| Ok(Client::checked(Endpoint::parse_protected(url)?, TIMEOUT, may_call.clone()));
        let id = self.settings.client_id.as_deref().unwrap_or_default();
        match self.settings.kind {
            CredentialKind::GitHubApp => github_app::fetch(client, self.url(), (id, secret), &self.repositories),
            _ => oauth::client_credentials(&client(self.url())?, (id, secret), &self.settings),
        }
    }
}
