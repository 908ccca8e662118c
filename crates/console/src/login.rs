//! Who may use a console: a browser that opened a link to it, and in the daemon whoever has the token.
//!
//! A browser sends a cookie to every port of a host, so also to a server that a run has published. The
//! cookie therefore only reads. A change needs the key too, which the browser keeps for this port alone.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use askama::Template;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use sandbox::lock;

use crate::response::{ErrorPage, html};

const PATH: &str = "/console/login";
const KEY_HEADER: &str = "doorward-key";
/// A daemon's link travels further than one that is printed in a terminal.
const LINKS_LAST: Duration = Duration::from_secs(300);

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

pub struct Login {
    host: Host,
    port: u16,
    /// The tokens of the links that are not spent, each with the time at which it was made.
    links: Mutex<Vec<(Secret, Instant)>>,
    cookie: Secret,
    key: Secret,
}

enum Host {
    Loopback(SocketAddr),
    /// It goes by any name, since a link is only to be had with the token.
    Daemon {
        token: Secret,
        has_tls: bool,
    },
}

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
    pub fn new(address: SocketAddr) -> io::Result<(Arc<Self>, String)> {
        let login = Self::at(Host::Loopback(address), address.port())?;
        let link = format!("http://{address}{}", login.new_link()?);
        Ok((login.into(), link))
    }

    pub fn of_daemon(token: String, port: u16, has_tls: bool) -> io::Result<Self> {
        Self::at(Host::Daemon { token: Secret(token), has_tls }, port)
    }

    fn at(host: Host, port: u16) -> io::Result<Self> {
        Ok(Self { host, port, links: Mutex::default(), cookie: Secret::new()?, key: Secret::new()? })
    }

    /// A path that logs in once.
    pub fn new_link(&self) -> io::Result<String> {
        let token = Secret::new()?;
        let path = format!("{PATH}?token={}", token.0);
        self.unspent().push((token, Instant::now()));
        Ok(path)
    }

    fn unspent(&self) -> std::sync::MutexGuard<'_, Vec<(Secret, Instant)>> {
        let mut links = lock(&self.links);
        links.retain(|(_, made)| matches!(self.host, Host::Loopback(_)) || made.elapsed() < LINKS_LAST);
        links
    }

    pub fn has_bearer(&self, headers: &HeaderMap) -> bool {
        let Host::Daemon { token, .. } = &self.host else { return false };
        let given = headers.get(header::AUTHORIZATION).and_then(|value| secrets::bearer_token(value.as_bytes()));
        given.is_some_and(|given| token.is(given))
    }

    pub fn guard(self: Arc<Self>, routes: Router) -> Router {
        let check = async |State(login): State<Arc<Self>>, request: Request, next: Next| {
            let mut response = match login.intercept(&request) {
                Some(response) => response,
                None => next.run(request).await,
            };
            for (name, value) in ON_EVERY_ANSWER {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            response
        };
        routes.layer(middleware::from_fn_with_state(self, check))
    }

    /// The answer to a request that does not go on to the console.
    fn intercept(&self, request: &Request) -> Option<Response> {
        let given = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let refuse = |status, what: &str, hint: &str| Some(ErrorPage::new(status, what, hint).into_response());
        let (path, only_reads) = (request.uri().path(), [Method::GET, Method::HEAD].contains(request.method()));
        // Another site's name can be made to resolve to this machine.
        let host = given("host").unwrap_or_default();
        if let Host::Loopback(address) = self.host
            && !is_own_host(address, host)
        {
            let hint = format!("Open http://{address}/console.");
            return refuse(StatusCode::MISDIRECTED_REQUEST, "That is not the console's host", &hint);
        }
        if only_reads && path.starts_with(crate::routes::ASSETS) {
            return None;
        }
        let token = request.uri().query().and_then(|query| query.strip_prefix("token="));
        if (request.method(), path) == (&Method::GET, PATH)
            && token.is_some_and(|token| self.unspent().extract_if(.., |(link, _)| link.is(token)).count() > 0)
        {
            return Some(self.welcome());
        }
        let has_bearer = self.has_bearer(request.headers());
        if !has_bearer && !self.has_cookie(request) {
            let hint = match self.host {
                Host::Loopback(_) => {
                    "Open the link that `doorward console` printed. It works once: for a new one, start it again."
                }
                Host::Daemon { .. } => "Open the path that `POST /v1/console` gives, on the same node. It works once.",
            };
            return refuse(StatusCode::UNAUTHORIZED, "You are not logged in", hint);
        }
        // TLS may end at a proxy in front of a daemon.
        let schemes: &[_] =
            if matches!(self.host, Host::Loopback(_)) { &["http://"] } else { &["http://", "https://"] };
        if given("origin").is_some_and(|origin| !schemes.iter().any(|scheme| origin.strip_prefix(scheme) == Some(host)))
            || given("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site))
        {
            let hint = format!("Type {host}/console into the address bar.");
            return refuse(StatusCode::FORBIDDEN, "That request came from another origin", &hint);
        }
        if !only_reads && !has_bearer && !given(KEY_HEADER).is_some_and(|key| self.key.is(key)) {
            let hint = "Use the browser that logged in, with scripts and storage on, or start the console again.";
            return refuse(StatusCode::BAD_REQUEST, "The cookie alone changes nothing, and the key is missing", hint);
        }
        (path == PATH).then(|| Redirect::to("/console").into_response())
    }

    /// With the port, so that two consoles do not log each other out.
    fn cookie_name(&self) -> String {
        format!("doorward-{}", self.port)
    }

    /// Any one will do: a server on another port can add cookies of this name, and of any bytes.
    fn has_cookie(&self, request: &Request) -> bool {
        let start = format!("{}=", self.cookie_name());
        request.headers().get_all(header::COOKIE).iter().any(|line| {
            let line = String::from_utf8_lossy(line.as_bytes());
            line.split(';').filter_map(|cookie| cookie.trim().strip_prefix(&start)).any(|value| self.cookie.is(value))
        })
    }

    /// A page and no redirect, since it is the only one that ever holds the key.
    fn welcome(&self) -> Response {
        let secure = if matches!(self.host, Host::Daemon { has_tls: true, .. }) { "; Secure" } else { "" };
        let cookie = format!("{}={}; Path=/; HttpOnly; SameSite=Strict{secure}", self.cookie_name(), self.cookie.0);
        ([(header::SET_COOKIE, cookie)], html(&Welcome { key: &self.key.0 })).into_response()
    }
}

fn is_own_host(address: SocketAddr, host: &str) -> bool {
    let own = [address.to_string(), format!("localhost:{}", address.port())];
    own.iter().any(|own| own == host || own.strip_suffix(":80") == Some(host))
}
