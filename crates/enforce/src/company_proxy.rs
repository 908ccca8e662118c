//! The route to an allowed host: its addresses, or the company proxy that the supervisor's own environment names.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use policy::{Host, UserError};
use secrecy::{ExposeSecret, SecretString};

use crate::resolver::LookupError;

/// The addresses, or the company proxy, by which an allowed host is reached.
#[derive(Clone, Debug, Default)]
pub struct Route {
    /// The answers that passed, in the order in which to try them.
    pub addresses: Vec<IpAddr>,
    pub proxy: Option<Arc<Proxy>>,
    /// The addresses may be dialled: there is no proxy, or it need not be used.
    pub directly: bool,
    /// Why there are no addresses.
    pub unresolved: Option<LookupError>,
    /// The name is looked up only once a person has approved a request, for a pass of its own.
    pub is_deferred: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Proxies {
    https: Option<Arc<Proxy>>,
    http: Option<Arc<Proxy>>,
    all: Option<Arc<Proxy>>,
    /// Each with the port to which it is limited.
    exceptions: Vec<(Exception, Option<u16>)>,
}

#[derive(Debug)]
pub struct Proxy {
    pub kind: ProxyKind,
    pub host: Host,
    pub port: u16,
    login: Option<(String, SecretString)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyKind {
    Http,
    /// HTTP, with TLS to the proxy itself.
    Https,
    Socks5,
}

#[derive(Clone, Debug)]
enum Exception {
    Everything,
    /// The name and all below it.
    Domain(String),
    Block(IpNet),
}

impl Proxies {
    /// As with curl, the lower-case variable wins.
    pub fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Result<Self, UserError> {
        let setting = |name: &str| {
            let given =
                |name: String| variable(&name).filter(|value| !value.trim().is_empty()).map(|value| (name, value));
            given(name.to_lowercase()).or_else(|| given(name.to_owned()))
        };
        let proxy = |name| setting(name).map(|(name, url)| Proxy::parse(&name, url.trim()).map(Arc::new)).transpose();
        let exceptions = setting("NO_PROXY").map(|(_, list)| list).unwrap_or_default();
        Ok(Self {
            https: proxy("HTTPS_PROXY")?,
            http: proxy("HTTP_PROXY")?,
            all: proxy("ALL_PROXY")?,
            exceptions: exceptions
                .split([',', ' ', ';'])
                .filter(|entry| !entry.is_empty())
                .map(parse_exception)
                .collect(),
        })
    }

    /// The proxy for a host, and whether to go directly if it refuses. Nothing tells HTTPS on an odd
    /// port, which would use `HTTPS_PROXY`, from ssh or a database, which would not.
    pub(crate) fn choose(&self, host: &Host, port: u16) -> Option<(Arc<Proxy>, bool)> {
        let (proxy, or_directly) = match port {
            443 => (self.https.as_ref().or(self.all.as_ref())?, false),
            80 => (self.http.as_ref().or(self.all.as_ref())?, false),
            _ => (self.all.as_ref().or(self.https.as_ref())?, true),
        };
        let excepted = |(exception, only): &(Exception, Option<u16>)| {
            only.is_none_or(|only| only == port) && exception.covers(host)
        };
        (!host.is_loopback() && !self.exceptions.iter().any(excepted)).then(|| (proxy.clone(), or_directly))
    }

    /// The passwords, for the scanner to know.
    pub fn passwords(&self) -> impl Iterator<Item = (String, SecretString)> {
        let logins =
            [&self.https, &self.http, &self.all].into_iter().flatten().filter_map(|proxy| proxy.login.as_ref());
        logins.map(|(_, password)| ("proxy password".to_owned(), password.clone()))
    }
}

impl Proxy {
    /// Errors name the variable and never quote it, since it may hold a password.
    fn parse(variable: &str, url: &str) -> Result<Self, UserError> {
        let error = |what: &str| {
            UserError::new(
                format!("{variable} {what}"),
                "write `http://HOST:PORT`, `https://...` or `socks5://...`, with any `USER:PASSWORD@` before the host",
            )
        };
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (kind, usual_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (ProxyKind::Http, 80),
            "https" => (ProxyKind::Https, 443),
            "socks" | "socks5" | "socks5h" => (ProxyKind::Socks5, 1080),
            _ => return Err(error("names a kind of proxy that doorward cannot use")),
        };
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        let (host, port) =
            Host::with_optional_port(place.trim_end_matches('/')).map_err(|_| error("has no valid host and port"))?;
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        Ok(Self {
            kind,
            host,
            port: port.unwrap_or(usual_port),
            login: login.map(|(user, password)| (decoded(user), decoded(password).into())),
        })
    }

    /// The user and the password.
    pub fn login(&self) -> Option<(&str, &str)> {
        self.login.as_ref().map(|(user, password)| (user.as_str(), password.expose_secret()))
    }

    /// The value of `Proxy-Authorization`.
    pub fn authorization(&self) -> Option<String> {
        self.login().map(|(user, password)| secrets::basic_authorization(user, password))
    }

    /// Whether it wants plain HTTP as whole requests. Most proxies refuse a tunnel to port 80.
    pub fn forwards(&self, port: u16) -> bool {
        port == 80 && self.kind != ProxyKind::Socks5
    }
}

fn parse_exception(entry: &str) -> (Exception, Option<u16>) {
    if let Ok(block) = entry.parse() {
        return (Exception::Block(block), None);
    }
    match Host::with_optional_port(entry.trim_start_matches(['*', '.'])) {
        _ if entry == "*" => (Exception::Everything, None),
        Ok((Host::Address(address), port)) => (Exception::Block(IpAddr::into(address)), port),
        Ok((Host::Name(name), port)) => (Exception::Domain(name.to_string()), port),
        // Such as `<local>`. It matches nothing, here as for curl.
        Err(_) => (Exception::Domain(entry.to_owned()), None),
    }
}

impl Exception {
    fn covers(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Everything, _) => true,
            (Self::Domain(domain), Host::Name(name)) => {
                name.as_str().strip_suffix(domain.as_str()).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            }
            (Self::Block(block), Host::Address(address)) => block.contains(address),
            _ => false,
        }
    }
}
