//! The one small client for doorward's own calls. Nothing of a run passes through it.

use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use policy::{AddressClass, Floor, Host};
pub use rustls::pki_types::CertificateDer;
use secrecy::{ExposeSecret, SecretString};
use ureq::config::{Config, ConfigBuilder};
use ureq::http::{HeaderMap, Method, Request, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, AsSendBody};

use crate::{CallError, TrustError, UrlError, authorities};

/// A URL that may be a secret. Messages and records name only its `host`.
#[derive(Clone)]
pub struct Endpoint {
    url: SecretString,
    /// With the port, if the URL gives one.
    pub host: String,
    is_loopback: bool,
    has_tls: bool,
}

/// Whether an endpoint may be called at this address.
pub type AddressCheck = Arc<dyn Fn(IpAddr) -> bool + Send + Sync>;

/// Calls one endpoint. It follows no redirect, so nothing is sent elsewhere.
pub struct Client {
    endpoint: Endpoint,
    agent: Agent,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    /// Its start.
    pub body: Vec<u8>,
}

impl Endpoint {
    pub fn parse(url: &str) -> Result<Self, UrlError> {
        let url = url.trim();
        let parse = || {
            let uri: Uri = url.parse().ok()?;
            let has_tls = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))? == "https";
            let host = uri.authority()?.as_str().rsplit('@').next()?;
            let is_loopback = Host::with_optional_port(host).ok()?.0.is_loopback();
            Some(Self { url: url.into(), host: host.into(), is_loopback, has_tls })
        };
        parse().ok_or(UrlError::NotHttp)
    }

    /// The same for a URL to which nothing may travel in the clear.
    pub fn parse_protected(url: &str) -> Result<Self, UrlError> {
        let endpoint = Self::parse(url)?;
        if endpoint.has_tls || endpoint.is_loopback { Ok(endpoint) } else { Err(UrlError::NeedsTls) }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.url.expose_secret() == other.url.expose_secret()
    }

    /// Whether the query has a parameter of this name whose value holds `part`.
    pub fn has_parameter(&self, name: &str, part: &str) -> bool {
        let query = self.url.expose_secret().split_once('?').unwrap_or_default().1;
        let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        pairs.any(|(key, value)| key.eq_ignore_ascii_case(name) && value.contains(part))
    }
}

/// Trusts this machine's authorities and `more`, and uses the company proxy that the environment names.
pub fn config(more: &[CertificateDer<'_>]) -> ConfigBuilder<AgentScope> {
    let roots =
        Vec::from_iter(authorities::trusted().iter().chain(more).map(|der| Certificate::from_der(der).to_owned()));
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(authorities::cryptography());
    Agent::config_builder().tls_config(tls.build())
}

/// Every call is made by one of these, so none reaches a forbidden address, even by a redirect.
pub fn agent(config: ConfigBuilder<AgentScope>) -> Agent {
    Agent::with_parts(config.build(), DefaultConnector::new(), FilteringResolver(None))
}

/// The certificates in a PEM file.
pub fn authorities_in(file: &std::path::Path) -> Result<Vec<CertificateDer<'static>>, TrustError> {
    let found = file.is_file().then(|| rustls_native_certs::load_certs_from_paths(Some(file), None).certs);
    found.filter(|found| !found.is_empty()).ok_or_else(|| TrustError::NoCertificate(file.into()))
}

/// For a database. It trusts only the authorities in `file`, or without one this machine's.
pub fn tls_trusting(file: Option<&std::path::Path>) -> Result<rustls::ClientConfig, TrustError> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(file.map_or_else(|| Ok(authorities::trusted()), authorities_in)?);
    let builder =
        rustls::ClientConfig::builder_with_provider(authorities::cryptography()).with_safe_default_protocol_versions();
    Ok(builder?.with_root_certificates(roots).with_no_client_auth())
}

/// Drops the addresses that no policy can open, since they are forbidden to doorward too. A check holds for the host
/// beside it, and so not for a company's proxy.
struct FilteringResolver(Option<(String, AddressCheck)>);

impl std::fmt::Debug for FilteringResolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FilteringResolver")
    }
}

impl Resolver for FilteringResolver {
    fn resolve(&self, uri: &Uri, config: &Config, timeout: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let mut passed = self.empty();
        let check = self.0.as_ref().filter(|(host, _)| uri.authority().is_some_and(|it| it.as_str().ends_with(host)));
        let found = DefaultResolver::default().resolve(uri, config, timeout)?;
        found
            .iter()
            .filter(|found| Floor::default().space(found.ip()) != AddressClass::Forbidden)
            .filter(|found| check.is_none_or(|(_, check)| check(found.ip())))
            .for_each(|found| passed.push(*found));
        let why =
            if check.is_some() { "the policy does not open its address" } else { "its address is a forbidden one" };
        if passed.is_empty() { Err(std::io::Error::other(why).into()) } else { Ok(passed) }
    }
}

impl Client {
    /// `timeout` bounds each whole call.
    pub fn new(endpoint: Endpoint, timeout: Duration, authorities: &[CertificateDer<'_>]) -> Self {
        Self::with(endpoint, timeout, authorities, None)
    }

    /// For a URL that the user did not choose. The address is checked when it is called, so a name cannot change in between.
    pub fn checked(endpoint: Endpoint, timeout: Duration, check: Option<AddressCheck>) -> Self {
        Self::with(endpoint, timeout, &[], check)
    }

    fn with(
        endpoint: Endpoint,
        timeout: Duration,
        authorities: &[CertificateDer<'_>],
        check: Option<AddressCheck>,
    ) -> Self {
        let resolver = FilteringResolver(check.map(|check| (endpoint.host.clone(), check)));
        let config = config(authorities)
            .timeout_global(Some(timeout))
            .timeout_connect(Some(Duration::from_secs(10)))
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("doorward/", env!("CARGO_PKG_VERSION")));
        let config = if endpoint.is_loopback { config.proxy(None) } else { config };
        Self { endpoint, agent: Agent::with_parts(config.build(), DefaultConnector::new(), resolver) }
    }

    pub fn get(&self) -> Result<Answer, CallError> {
        self.get_with(&HeaderMap::new())
    }

    pub fn get_with(&self, headers: &HeaderMap) -> Result<Answer, CallError> {
        self.send(Method::GET, headers, ())
    }

    pub fn post(&self, headers: &HeaderMap, body: &[u8]) -> Result<Answer, CallError> {
        self.send(Method::POST, headers, body)
    }

    /// Sends the file from where it stands.
    pub fn put(&self, headers: &HeaderMap, body: &std::fs::File) -> Result<Answer, CallError> {
        self.send(Method::PUT, headers, body)
    }

    fn send(&self, method: Method, headers: &HeaderMap, body: impl AsSendBody) -> Result<Answer, CallError> {
        let request = Request::builder().method(method).uri(self.endpoint.url.expose_secret()).body(body);
        let mut request = request.map_err(|_| CallError::Url)?;
        *request.headers_mut() = headers.clone();
        let ((head, body), mut start) = (self.agent.run(request)?.into_parts(), Vec::new());
        // The status has said what matters.
        let _ = body.into_reader().take(1 << 20).read_to_end(&mut start);
        Ok(Answer { status: head.status.as_u16(), headers: head.headers, body: start })
    }
}

impl Answer {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Whether the same call may work later.
    pub fn is_retryable(&self) -> bool {
        matches!(self.status, 408 | 429 | 500 | 502..=504)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// How long the server asks its client to wait. The header holds seconds or a date.
    pub fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?;
        let until =
            || Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
        value.parse().ok().map(Duration::from_secs).or_else(until)
    }

    /// The body is left out, since servers quote the URL and the headers there.
    pub fn refusal(&self) -> String {
        format!("it answered with status {}", self.status)
    }
}

#[cfg(test)]
mod tests {
    use ureq::unversioned::transport::time::Duration::NotHappening;

    use super::*;

    /// Only the decision is tested: an address is neither looked up nor called.
    #[test]
    fn a_forbidden_address_is_never_resolved_to() {
        let resolve = |url: &str| {
            let never =
                NextTimeout { after: NotHappening, reason: ureq::Timeout::Global, per_read: None, per_write: None };
            FilteringResolver(None).resolve(&url.parse().unwrap(), &Config::default(), never).map(|found| found.len())
        };
        assert_eq!(resolve("http://127.0.0.1/").unwrap(), 1);
        assert!(resolve("http://224.0.0.1/").unwrap_err().to_string().contains("forbidden"));
    }
}
