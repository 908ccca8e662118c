//! Sends HTTP requests to a server's URL through the run's door, and keeps idle connections.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use sandbox::lock;
use tokio::time::timeout;

use super::monitor::Monitor;
use crate::Address;
use crate::message::Message;
use crate::oauth::Challenge;
use crate::{Login, headers};

const MAX_IDLE: usize = 8;
pub(super) const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// For what the guard sends by itself.
pub(super) const OWN_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

type ConnectToDoor = Box<dyn Fn() -> io::Result<tokio::net::UnixStream> + Send + Sync>;
type Connection = SendRequest<Full<Bytes>>;

pub(super) struct Endpoint {
    address: Address,
    pub login: Login,
    connect_to_door: ConnectToDoor,
    idle: Mutex<Vec<Connection>>,
    pub monitor: Arc<Monitor>,
    /// The session's id and revision for the client on streams, once they are agreed.
    pub agreed: Mutex<HeaderMap>,
}

impl Endpoint {
    pub(super) fn new(address: Address, login: Login, connect_to_door: ConnectToDoor, monitor: Arc<Monitor>) -> Self {
        Self { address, login, connect_to_door, idle: Mutex::default(), monitor, agreed: Mutex::default() }
    }

    async fn connection(&self) -> io::Result<Connection> {
        if let Some(idle) = std::iter::from_fn(|| lock(&self.idle).pop()).find(Connection::is_ready) {
            return Ok(idle);
        }
        let (sender, connection) =
            http1::handshake(TokioIo::new((self.connect_to_door)()?)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(sender)
    }

    pub(super) fn keep_idle(&self, connection: Connection) {
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE {
            idle.push(connection);
        }
    }

    /// Adds the user's login, if there is one. A token that the server rejects is renewed once.
    pub(super) async fn call(
        &self,
        method: Method,
        own: HeaderMap,
        body: Bytes,
    ) -> io::Result<(Response<Incoming>, Connection)> {
        // What the protocol sets wins.
        let mut headers = self.address.1.clone();
        headers.extend(own);
        let token = if headers.contains_key(AUTHORIZATION) { None } else { self.login.authorization(None).await };
        headers.extend(token.clone().map(|token| (AUTHORIZATION, token)));
        let mut answer = self.send(method.clone(), headers.clone(), body.clone()).await?;
        if let Some(rejected) = token.filter(|_| answer.0.status() == StatusCode::UNAUTHORIZED)
            && let Some(renewed) = self.login.authorization(Some(&rejected)).await.filter(|it| *it != rejected)
        {
            headers.insert(AUTHORIZATION, renewed);
            answer = self.send(method, headers, body).await?;
        }
        if let Some(challenge) = Challenge::in_answer(answer.0.status(), answer.0.headers()) {
            self.login.note(challenge).await;
        }
        Ok(answer)
    }

    async fn send(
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

    pub(super) fn session_headers(&self) -> HeaderMap {
        let mut headers = lock(&self.agreed).clone();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers
    }

    /// Sends what needs no answer, with the `headers` of a client over HTTP or else in the kept session.
    pub(super) async fn post_without_answer(&self, headers: Option<HeaderMap>, message: Message) {
        let mut headers = headers.unwrap_or_else(|| self.session_headers());
        headers::mirror_body(&mut headers, &message, None);
        headers.insert(CONTENT_TYPE, JSON);
        // If the server cannot be reached, the next request says so.
        let _ = timeout(OWN_REQUEST_TIMEOUT, self.call(Method::POST, headers, message.text.into())).await;
    }
}
