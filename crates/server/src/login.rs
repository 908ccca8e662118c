//! Who may use a console on loopback: the one browser that opened its link.
//!
//! A browser sends a cookie to every port of a host, so also to a server that a run has published. The
//! cookie therefore only reads. A change needs the key too, which the browser keeps for this port alone.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use askama::Template;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};

use crate::console::{Problem, html};

const PATH: &str = "/console/login";
const KEY_HEADER: &str = "doorward-key";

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
    address: SocketAddr,
    token: Secret,
    is_spent: AtomicBool,
    cookie: Secret,
    key: Secret,
}

struct Secret(String);

#[derive(Template)]
#[template(path = "login.html")]
struct Welcome<'a> {
    key: &'a str,
}

impl Secret {
    fn new() -> io::Result<Self> {
        let mut bytes = [0; 24];
        SystemRandom::new().fill(&mut bytes).map_err(|_| io::Error::other("the system gives no random numbers"))?;
        Ok(Self(hex::encode(bytes)))
    }

    /// By digests, so that the time it takes says nothing of the secret.
    fn is(&self, text: &str) -> bool {
        digest(&SHA256, self.0.as_bytes()).as_ref() == digest(&SHA256, text.as_bytes()).as_ref()
    }
}

impl Login {
    /// Returns the link that logs in, too.
    pub fn new(address: SocketAddr) -> io::Result<(Self, String)> {
        let (token, cookie, key) = (Secret::new()?, Secret::new()?, Secret::new()?);
        let link = format!("http://{address}{PATH}?token={}", token.0);
        Ok((Self { address, token, is_spent: false.into(), cookie, key }, link))
    }

    pub fn guard(self, routes: Router) -> Router {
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
        routes.layer(middleware::from_fn_with_state(Arc::new(self), check))
    }

    /// The answer to a request that does not go on to the console.
    fn intercept(&self, request: &Request) -> Option<Response> {
        let given = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let refuse = |status, what: &str, mend: &str| Some(Problem::new(status, what, mend).into_response());
        let (path, only_reads) = (request.uri().path(), [Method::GET, Method::HEAD].contains(request.method()));
        // Another site's name can be made to resolve to this machine.
        let Some(host) = given("host").filter(|host| self.is_own_host(host)) else {
            let mend = format!("Open http://{}/console.", self.address);
            return refuse(StatusCode::MISDIRECTED_REQUEST, "That is not the console's host", &mend);
        };
        if only_reads && path.starts_with(crate::assets::FOLDER) {
            return None;
        }
        let token = request.uri().query().and_then(|query| query.strip_prefix("token="));
        if (request.method(), path) == (&Method::GET, PATH)
            && token.is_some_and(|token| self.token.is(token))
            && !self.is_spent.swap(true, Ordering::SeqCst)
        {
            return Some(self.welcome());
        }
        if !self.has_cookie(request) {
            let mend = "Open the link that `doorward console` printed. It works once: for a new one, start it again.";
            return refuse(StatusCode::UNAUTHORIZED, "You are not logged in", mend);
        }
        if given("origin").is_some_and(|origin| origin.strip_prefix("http://") != Some(host))
            || given("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site))
        {
            let mend = format!("Type http://{host}/console into the address bar.");
            return refuse(StatusCode::FORBIDDEN, "That request came from another origin", &mend);
        }
        if !only_reads && !given(KEY_HEADER).is_some_and(|key| self.key.is(key)) {
            let mend = "Use the browser that logged in, with scripts and storage on, or start the console again.";
            return refuse(StatusCode::BAD_REQUEST, "The cookie alone changes nothing, and the key is missing", mend);
        }
        (path == PATH).then(|| Redirect::to("/console").into_response())
    }

    fn is_own_host(&self, host: &str) -> bool {
        let own = [self.address.to_string(), format!("localhost:{}", self.address.port())];
        own.iter().any(|own| own == host || own.strip_suffix(":80") == Some(host))
    }

    /// With the port, so that two consoles do not log each other out.
    fn cookie_name(&self) -> String {
        format!("doorward-{}", self.address.port())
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
        let cookie = format!("{}={}; Path=/; HttpOnly; SameSite=Strict", self.cookie_name(), self.cookie.0);
        ([(header::SET_COOKIE, cookie)], html(&Welcome { key: &self.key.0 })).into_response()
    }
}
