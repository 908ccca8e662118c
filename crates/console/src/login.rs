//! Who may use a console: a browser that opened a link to it, and in the daemon whoever has a token. There a browser
//! has the rights of the token that got its link, for as long as that token holds.
//!
//! A browser sends a cookie to every port of a host, so also to a server that a run has published. The
//! cookie therefore only reads. A change needs the key too, which the browser keeps for this port alone.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use askama::Template;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use config::Places;
use sandbox::lock;

use crate::local::LocalSource;
use crate::response::{ErrorPage, html};
use crate::source::Source;

const PATH: &str = "/console/login";
const KEY_HEADER: &str = "doorward-key";
/// A daemon's link travels further than one that is printed in a terminal.
const LINKS_LAST: Duration = Duration::from_secs(300);

/// A further one logs the oldest out.
const MAX_LOGINS_OF_A_TOKEN: usize = 64;
const MAX_LOGINS: usize = 4096;

const ON_EVERY_ANSWER: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, a browser would name no Origin either.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// The runs as one token sees them now, or why that token does not hold.
pub type SourceLookup = Pin<Box<dyn Future<Output = Result<Arc<dyn Source>, ErrorPage>> + Send>>;
type SourceFor = Box<dyn Fn(String) -> SourceLookup + Send + Sync>;

pub struct Login {
    host: Host,
    port: u16,
    /// The oldest first.
    browsers: Mutex<Vec<Browser>>,
}

enum Host {
    Loopback(SocketAddr, Arc<dyn Source>),
    /// It goes by any name, since a link is only to be had with a token.
    Daemon {
        source_for: SourceFor,
        has_tls: bool,
    },
}

struct Browser {
    /// The name and the secret of the token that got its link.
    who: String,
    token: String,
    /// Until it is spent, with the time at which it was made.
    link: Option<(Secret, Instant)>,
    cookie: Secret,
    key: Secret,
}

#[derive(Clone)]
struct Secret(String);

#[derive(Template)]
#[template(path = "login.html")]
struct Welcome<'a> {
    key: &'a str,
}

impl Secret {
    fn new() -> io::Result<Self> {
        Ok(Self(hex::encode(record::random::<24>()?)))
    }

    fn is(&self, text: &str) -> bool {
        secrets::is_same_secret(&self.0, text)
    }
}

impl Login {
    /// Returns the link that logs in, too.
    pub fn new(address: SocketAddr, places: Places) -> io::Result<(Arc<Self>, String)> {
        let host = Host::Loopback(address, LocalSource::new(places));
        let login = Self { host, port: address.port(), browsers: Mutex::default() };
        let link = format!("http://{address}{}", login.link_for("", "")?);
        Ok((login.into(), link))
    }

    pub fn of_daemon(source_for: SourceFor, port: u16, has_tls: bool) -> Self {
        Self { host: Host::Daemon { source_for, has_tls }, port, browsers: Mutex::default() }
    }

    /// A path that logs in once, as the holder of `token`.
    pub fn link_for(&self, who: &str, token: &str) -> io::Result<String> {
        let (link, cookie, key, mut browsers) = (Secret::new()?, Secret::new()?, Secret::new()?, self.browsers());
        let (path, mut own) =
            (format!("{PATH}?token={}", link.0), browsers.iter().enumerate().filter(|(_, it)| it.who == who));
        let oldest = own.next().map(|(place, _)| place).filter(|_| own.count() + 1 >= MAX_LOGINS_OF_A_TOKEN);
        oldest.or((browsers.len() >= MAX_LOGINS).then_some(0)).map(|place| browsers.remove(place));
        browsers.push(Browser {
            who: who.into(),
            token: token.into(),
            link: Some((link, Instant::now())),
            cookie,
            key,
        });
        Ok(path)
    }

    fn browsers(&self) -> std::sync::MutexGuard<'_, Vec<Browser>> {
        let (mut browsers, links_last) = (lock(&self.browsers), matches!(self.host, Host::Loopback(..)));
        browsers
            .retain(|browser| links_last || browser.link.as_ref().is_none_or(|(_, made)| made.elapsed() < LINKS_LAST));
        browsers
    }

    pub fn guard(self: Arc<Self>, routes: Router) -> Router {
        let check = async |State(login): State<Arc<Self>>, mut request: Request, next: Next| {
            let source = match (login.admit(&request), &login.host) {
                (Err(response), _) => Err(*response),
                (Ok(None), _) => Ok(None),
                (Ok(Some(_)), Host::Loopback(_, source)) => Ok(Some(source.clone())),
                (Ok(Some(token)), Host::Daemon { source_for, .. }) => {
                    source_for(token).await.map(Some).map_err(IntoResponse::into_response)
                }
            };
            let mut response = match source {
                Err(response) => response,
                Ok(_) if request.uri().path() == PATH => Redirect::to("/console").into_response(),
                Ok(source) => {
                    let (only_reads, uri) = (request.method().is_safe(), request.uri().clone());
                    source.clone().map(|source| request.extensions_mut().insert(source));
                    let response = next.run(request).await;
                    if let Some(source) = source.filter(|_| response.status().is_client_error()) {
                        source.note_refusal(only_reads, uri.path(), response.status().as_u16());
                    }
                    response
                }
            };
            for (name, value) in ON_EVERY_ANSWER {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            response
        };
        routes.layer(middleware::from_fn_with_state(self, check))
    }

    /// The token that the request goes by, or `None` for a file that anyone may have. The error is the whole answer.
    fn admit(&self, request: &Request) -> Result<Option<String>, Box<Response>> {
        let given = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let refuse = |status, what: &str, hint: &str| Err(ErrorPage::new(status, what, hint).into_response().into());
        let (path, only_reads) = (request.uri().path(), [Method::GET, Method::HEAD].contains(request.method()));
        // Another site's name can be made to resolve to this machine.
        let (host, is_local) = (given("host").unwrap_or_default(), matches!(self.host, Host::Loopback(..)));
        if let Host::Loopback(address, _) = self.host
            && !is_own_host(address, host)
        {
            let hint = format!("Open http://{address}/console.");
            return refuse(StatusCode::MISDIRECTED_REQUEST, "That is not the console's host", &hint);
        }
        if only_reads && path.starts_with(crate::routes::ASSETS) {
            return Ok(None);
        }
        let link = request.uri().query().and_then(|query| query.strip_prefix("token="));
        if let Some(welcome) =
            link.filter(|_| (request.method(), path) == (&Method::GET, PATH)).and_then(|link| self.welcome(link))
        {
            return Err(welcome.into());
        }
        let bearer =
            given("authorization").and_then(|value| secrets::bearer_token(value.as_bytes())).filter(|_| !is_local);
        let Some((token, key)) =
            bearer.map(|token| (token.to_owned(), None)).or_else(|| self.by_cookie(request.headers()))
        else {
            let hint = match is_local {
                true => "Open the link that `doorward console` printed. It works once: for a new one, start it again.",
                false => "Open the path that `POST /v1/console` gives, on the same node. It works once.",
            };
            return refuse(StatusCode::UNAUTHORIZED, "You are not logged in", hint);
        };
        // TLS may end at a proxy in front of a daemon.
        let schemes: &[_] = if is_local { &["http://"] } else { &["http://", "https://"] };
        if given("origin").is_some_and(|origin| !schemes.iter().any(|scheme| origin.strip_prefix(scheme) == Some(host)))
            || given("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site))
        {
            let hint = format!("Type {host}/console into the address bar.");
            return refuse(StatusCode::FORBIDDEN, "That request came from another origin", &hint);
        }
        if !only_reads && key.is_some_and(|key| !given(KEY_HEADER).is_some_and(|given| key.is(given))) {
            let hint = "Use the browser that logged in, with scripts and storage on, or start the console again.";
            return refuse(StatusCode::BAD_REQUEST, "The cookie alone changes nothing, and the key is missing", hint);
        }
        Ok(Some(token))
    }

    /// With the port, so that two consoles do not log each other out.
    fn cookie_name(&self) -> String {
        format!("doorward-{}", self.port)
    }

    /// The browser's token and key. Any one cookie will do: a server on another port can add more of this name, and
    /// of any bytes.
    fn by_cookie(&self, headers: &HeaderMap) -> Option<(String, Option<Secret>)> {
        let (start, browsers) = (format!("{}=", self.cookie_name()), self.browsers());
        headers.get_all(header::COOKIE).iter().find_map(|line| {
            let line = String::from_utf8_lossy(line.as_bytes());
            let mut values = line.split(';').filter_map(|cookie| cookie.trim().strip_prefix(&start)).take(16);
            let browser = values.find_map(|value| browsers.iter().find(|browser| browser.cookie.is(value)))?;
            Some((browser.token.clone(), Some(browser.key.clone())))
        })
    }

    /// Spends the link. A page and no redirect, since it is the only one that ever holds the key.
    fn welcome(&self, link: &str) -> Option<Response> {
        let mut browsers = self.browsers();
        let browser = browsers.iter_mut().find_map(|it| it.link.take_if(|(own, _)| own.is(link)).map(|_| it))?;
        let secure = if matches!(self.host, Host::Daemon { has_tls: true, .. }) { "; Secure" } else { "" };
        let cookie = format!("{}={}; Path=/; HttpOnly; SameSite=Strict{secure}", self.cookie_name(), browser.cookie.0);
        Some(([(header::SET_COOKIE, cookie)], html(&Welcome { key: &browser.key.0 })).into_response())
    }
}

fn is_own_host(address: SocketAddr, host: &str) -> bool {
    let own = [address.to_string(), format!("localhost:{}", address.port())];
    own.iter().any(|own| own == host || own.strip_suffix(":80") == Some(host))
}
