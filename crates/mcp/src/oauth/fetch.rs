//! Judges each URL that a server names, before it is fetched or opened. A server could otherwise have doorward call
//! into the user's own network.

use std::sync::Arc;
use std::time::Duration;

use http_client::{AddressCheck, Client, Endpoint};
use policy::{AddressClass, Case, Floor, Policy, UserError, Verdict};
use serde::de::DeserializeOwned;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Fetcher {
    pub policy: Arc<Policy>,
    pub server: Url,
}

/// Without its query, and with nothing that a terminal would obey.
pub(super) fn shown(url: &Url) -> String {
    format!("{}{:.200}", url.origin().ascii_serialization(), url.path())
}

pub(super) fn parse_url(text: &str) -> Result<Url, UserError> {
    let url =
        Url::parse(text).ok().filter(|url| url.has_host() && url.username().is_empty() && url.password().is_none());
    url.ok_or_else(|| UserError::new("the server names something that is no URL for a sign-in", "tell its operator"))
}

fn case(method: &str, url: &Url, address: Option<std::net::IpAddr>) -> Result<Case, UserError> {
    Case::parse(&format!("{method} {}{}", url.origin().ascii_serialization(), url.path()), address)
}

impl Fetcher {
    /// A public host need not be listed, since the user named the server that names it.
    pub(super) fn client(&self, method: &'static str, url: &Url) -> Result<Client, UserError> {
        let (endpoint, may_call) = self.judge(method, url)?;
        Ok(Client::checked(endpoint, TIMEOUT, Some(may_call)))
    }

    /// For a page that the browser opens. A name that does not resolve here may be one for a company's proxy.
    pub(super) fn check_page(&self, url: &Url) -> Result<(), UserError> {
        let (_, may_call) = self.judge("GET", url)?;
        let is_open = url.socket_addrs(|| None).unwrap_or_default().iter().all(|address| may_call(address.ip()));
        is_open.then_some(()).ok_or_else(|| unreachable(url, &"the policy does not open its address"))
    }

    fn judge(&self, method: &'static str, url: &Url) -> Result<(Endpoint, AddressCheck), UserError> {
        let refused = |why: &str, hint: &str| UserError::new(format!("{} is not fetched: {why}", shown(url)), hint);
        let endpoint = Endpoint::parse_protected(url.as_str())
            .map_err(|why| refused(&format!("it {why}"), "tell the server's operator"))?;
        let by_name = case(method, url, None)?;
        if self.policy.objects_to(&by_name) {
            return Err(refused("the policy refuses it", "`doorward check URL` names the rule"));
        }
        let is_loopback = |case: &Case| case.target.host.as_ref().is_ok_and(policy::Host::is_loopback);
        let is_beside_server = url.host() == self.server.host()
            || (is_loopback(&by_name) && is_loopback(&case("POST", &self.server, None)?));
        let (policy, url) = (self.policy.clone(), url.clone());
        let may_call = move |address| {
            case(method, &url, Some(address)).is_ok_and(|case| {
                let is_open = is_beside_server || Floor::default().space(address) == AddressClass::Public;
                let decision = case.judge(&policy, &Floor::default());
                decision.verdict == Verdict::Allow || (is_open && (is_beside_server || !policy.objects_to(&case)))
            })
        };
        Ok((endpoint, Arc::new(may_call)))
    }

    /// `None` if there is no such document.
    pub(super) fn document<T: DeserializeOwned>(&self, url: &Url) -> Result<Option<T>, UserError> {
        let answer = self.client("GET", url)?.get().map_err(|error| unreachable(url, &error))?;
        if answer.status >= 500 {
            return Err(unreachable(url, &answer.refusal()));
        }
        Ok(serde_json::from_slice(&answer.body).ok().filter(|_| answer.is_success()))
    }
}

pub(super) fn unreachable(url: &Url, why: &dyn std::fmt::Display) -> UserError {
    let place = url.authority();
    UserError::new(
        format!("{}: {why}", shown(url)),
        format!("try again; if its address is private, add `--allow-private {place}`"),
    )
}
