//! A server at a URL, over Streamable HTTP. Every request goes through the run's own door, which
//! judges it, speaks TLS and adds the credential. A client over HTTP keeps its own session, and gets
//! the server's statuses and headers. For a client on streams, the session is kept here.

pub(crate) mod events;
mod exchange;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use exchange::Exchange;
pub(crate) use exchange::is_event_stream;
use http::header::{ACCEPT, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use policy::{List, Rule, UserError};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Asked, Caller, News};
use crate::headers::{self, SESSION};
use crate::message::Message;
use sandbox::lock;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// For what the guard sends by itself.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The URL of a server.
#[derive(Clone, Debug)]
pub struct Address(Uri);

impl Address {
    pub fn parse(url: &str) -> Result<Self, UserError> {
        let uri = policy::server_url(url)?.parse();
        uri.map(Self)
            .map_err(|error| UserError::new(format!("the server's URL cannot be used: {error}"), "percent-encode it"))
    }

    /// The rule that allows this URL, and no other path of its host.
    pub fn rule(&self) -> Result<Rule, UserError> {
        let port = self.0.port_u16().unwrap_or(if self.0.scheme_str() == Some("http") { 80 } else { 443 });
        Rule::parse(
            &format!("{}:{port}{}", self.0.host().unwrap_or_default(), self.0.path()),
            List::Allow,
            &mut Vec::new(),
        )
    }
}

type Visit = Box<dyn Fn() -> io::Result<tokio::net::UnixStream> + Send + Sync>;
type Connection = SendRequest<Full<Bytes>>;

pub(crate) struct Remote {
    address: Address,
    visit: Visit,
    news: Arc<News>,
    idle: Mutex<Vec<Connection>>,
    session: Mutex<Session>,
    renewing: tokio::sync::Mutex<()>,
}

/// Of the client on streams.
#[derive(Default)]
struct Session {
    /// Its id and its revision, once they are agreed.
    headers: HeaderMap,
    /// The `initialize` that began it, with which another can be begun.
    greeting: Option<Message>,
    is_stateless: bool,
    standing: Option<Caller>,
    listening: JoinSet<()>,
}

impl Remote {
    pub(super) fn new(address: Address, visit: Visit, news: Arc<News>) -> Self {
        Self { address, visit, news, idle: Mutex::default(), session: Mutex::default(), renewing: Default::default() }
    }

    async fn connection(&self) -> io::Result<Connection> {
        if let Some(idle) = std::iter::from_fn(|| lock(&self.idle).pop()).find(Connection::is_ready) {
            return Ok(idle);
        }
        let (sender, connection) = http1::handshake(TokioIo::new((self.visit)()?)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(sender)
    }

    async fn call(
        &self,
        method: Method,
        headers: HeaderMap,
        body: Bytes,
    ) -> io::Result<(Response<Incoming>, Connection)> {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, self.address.0.clone(), headers);
        let host = self.address.0.authority().map(|it| it.as_str()).unwrap_or_default();
        request.headers_mut().insert(HOST, HeaderValue::from_str(host).map_err(io::Error::other)?);
        let mut connection = self.connection().await?;
        Ok((connection.send_request(request).await.map_err(io::Error::other)?, connection))
    }

    fn session_headers(&self) -> HeaderMap {
        let mut headers = lock(&self.session).headers.clone();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers
    }

    pub(super) async fn send(self: &Arc<Self>, message: Message, caller: &Caller, asked: Arc<Asked>) {
        if caller.headers.is_none() {
            let mut session = lock(&self.session);
            match asked.method.as_str() {
                // The guard has closed the response, which says it all.
                "notifications/cancelled" if session.is_stateless => return,
                "initialize" => (session.headers, session.greeting) = (HeaderMap::new(), Some(message.clone())),
                _ => {}
            }
            session.is_stateless = if message.is_request() { asked.is_stateless } else { session.is_stateless };
        }
        let mut headers = caller.headers.clone().unwrap_or_else(|| {
            let mut headers = self.session_headers();
            headers::repeat(&mut headers, &message, asked.tool.as_deref());
            headers
        });
        headers.insert(CONTENT_TYPE, JSON);
        let is_ready = asked.method == "notifications/initialized" && caller.headers.is_none();
        let session = headers.get(SESSION).filter(|_| caller.headers.is_none()).cloned();
        let mut exchange = Exchange::new(self, caller, message.is_request().then(|| (message.id().clone(), asked)));
        let mut outcome = exchange.run(Method::POST, headers, message.text.into()).await;
        if caller.headers.is_none() && !exchange.answered && exchange.events.last_id.is_some() {
            outcome = exchange.resume().await;
        }
        if let Some(lost) = session.filter(|_| exchange.status == Some(StatusCode::NOT_FOUND))
            && self.renew(&lost).await
        {
            outcome = Err("the server had lost its session, and a new one has begun; try again".into());
        }
        exchange.conclude(outcome).await;
        if is_ready {
            self.listen();
        }
    }

    /// A client on streams knows of no session, so it cannot begin another when the server has restarted.
    async fn renew(self: &Arc<Self>, lost: &HeaderValue) -> bool {
        let _turn = self.renewing.lock().await;
        if self.session_headers().get(SESSION) != Some(lost) {
            return true;
        }
        let Some(greeting) = lock(&self.session).greeting.clone() else { return false };
        // What it offers may have changed with it.
        self.news.changes.send_modify(|count| *count += 1);
        let (mut headers, (nobody, _)) = (self.session_headers(), Caller::new(None));
        headers.remove(SESSION);
        headers.insert(CONTENT_TYPE, JSON);
        let asked = Arc::new(Asked { method: "initialize".into(), ..Asked::default() });
        let mut exchange = Exchange::new(self, &nobody, Some((greeting.id().clone(), asked)));
        // Whether it worked shows in the session's id.
        let _ = timeout(TIMEOUT, exchange.run(Method::POST, headers, greeting.text.into())).await;
        if self.session_headers().get(SESSION) == Some(lost) {
            return false;
        }
        self.post_aside(None, Message::of(json!({ "method": "notifications/initialized" }))).await;
        self.listen();
        true
    }

    /// Sends what needs no answer, with the `headers` of a client over HTTP or else in the kept session.
    async fn post_aside(&self, headers: Option<HeaderMap>, message: Message) {
        let mut headers = headers.unwrap_or_else(|| self.session_headers());
        headers::repeat(&mut headers, &message, None);
        headers.insert(CONTENT_TYPE, JSON);
        // If the server cannot be reached, the next request says so.
        let _ = timeout(TIMEOUT, self.call(Method::POST, headers, message.text.into())).await;
    }

    /// A `GET` or `DELETE` of a client over HTTP.
    pub(crate) async fn pass(&self, method: Method, caller: &Caller) {
        let mut exchange = Exchange::new(self, caller, None);
        let outcome = exchange.run(method, caller.headers.clone().unwrap_or_default(), Bytes::new()).await;
        exchange.conclude(outcome).await;
    }

    pub(super) fn attend(&self, caller: &Caller) {
        lock(&self.session).standing = Some(caller.clone());
    }

    /// Opens the stream on which the server speaks first. A server need not have one.
    fn listen(self: &Arc<Self>) {
        let (remote, mut session) = (self.clone(), lock(&self.session));
        let Some(caller) = session.standing.clone() else { return };
        session.listening = JoinSet::new();
        session.listening.spawn(async move {
            let mut exchange = Exchange::new(&remote, &caller, None);
            while exchange.resume().await.is_ok() {}
        });
    }

    pub(super) async fn close(&self) {
        lock(&self.session).listening.abort_all();
        let headers = self.session_headers();
        if headers.contains_key(SESSION) {
            // A server that is not told lets the session expire.
            let _ = timeout(Duration::from_secs(2), self.call(Method::DELETE, headers, Bytes::new())).await;
        }
        self.news.gone.send_replace(true);
    }
}
