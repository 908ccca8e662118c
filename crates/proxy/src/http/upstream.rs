//! The connections to the origin that serve one client. There is one, unless the origin closes it
//! or the client sends side by side what the origin can only take in turn.

use std::sync::{Arc, Mutex};

use enforce::{Pass, Proxy};
use http::header::{COOKIE, HOST, PROXY_AUTHORIZATION, TRANSFER_ENCODING};
use http::uri::{Scheme, Uri};
use http::{HeaderValue, Request, Response, Version};
use hyper::body::{self, Body};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use sandbox::lock;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::dial::{Dialled, dial};
use crate::door::Door;
use crate::http::body::describe;
use crate::http::meter::Meter;
use crate::http::monitored::Monitored;
use crate::http::outbox::{Outbox, WithTrailers};
use crate::http::request_body::Outgoing;
use crate::http::{MAX_HEAD, WINDOW};
use crate::stop::Stop;
use crate::tls;
use crate::tls::client::Offer;

const MAX_TRIES: u32 = 4;
const MAX_HEADERS_IN_ANSWER: usize = 500;

pub(super) struct Upstream {
    door: Arc<Door>,
    pub pass: Arc<Pass>,
    pub secure: bool,
    /// Those that have carried a request.
    idle: Mutex<Vec<Http1>>,
    /// Held while dialling, so that a burst of requests finds out together what the origin speaks.
    dialling: tokio::sync::Mutex<Dialling>,
}

struct Http1 {
    sender: http1::SendRequest<WithTrailers<Outgoing>>,
    outbox: Outbox,
    /// The proxy at which it ends.
    forwarder: Option<Arc<Proxy>>,
}

/// What has become of the one connection that a pass is good for.
pub(crate) enum FirstConnection {
    NotDialled,
    Unused(Dialled),
    Used,
}

struct Dialling {
    first: FirstConnection,
    shared: Option<(u64, http2::SendRequest<Outgoing>)>,
    only_http2: bool,
}

enum Sender {
    Http1 {
        connection: Http1,
        reused: bool,
    },
    /// With the `seq` of its pass, by which to know it again.
    Http2(u64, http2::SendRequest<Outgoing>),
}

impl Upstream {
    pub(super) fn new(door: Arc<Door>, pass: Arc<Pass>, secure: bool, first: FirstConnection) -> Self {
        let dialling = Dialling { first, shared: None, only_http2: false };
        Self { door, pass, secure, idle: Mutex::default(), dialling: dialling.into() }
    }

    pub(super) async fn send(&self, mut request: Request<Outgoing>) -> Result<Response<body::Incoming>, Stop> {
        let client_version = request.version();
        let failed = |error: &hyper::Error| {
            self.pass.note_error(describe(error));
            self.pass
                .over_limit()
                .map_or_else(|| Stop::unreachable(&self.pass, &describe(error)), |refusal| refusal.clone().into())
        };
        let mut tries = 0;
        loop {
            tries += 1;
            match self.sender(client_version).await? {
                Sender::Http2(number, mut sender) => {
                    self.address(&mut request, Version::HTTP_2, None)?;
                    let again = Outgoing::copy_if_bodiless(&request).filter(|_| tries < MAX_TRIES);
                    let mut error = match sender.try_send_request(request).await {
                        Ok(response) => return Ok(response),
                        Err(error) => error,
                    };
                    let unsent = error.take_message();
                    if unsent.is_none() && !was_not_processed(error.error()) {
                        return Err(failed(error.error()));
                    }
                    // The origin is retiring this connection, as most do after so many requests.
                    self.dialling.lock().await.shared.take_if(|(current, _)| *current == number);
                    request = unsent.filter(|_| tries < MAX_TRIES).or(again).ok_or(Stop::HungUp)?;
                }
                Sender::Http1 { mut connection, reused } => {
                    self.address(&mut request, client_version.min(Version::HTTP_11), connection.forwarder.as_deref())?;
                    Outgoing::follow_interim_answers(&mut request);
                    let sent = connection.sender.try_send_request(request.map(|body| connection.outbox.body(body)));
                    let mut error = match sent.await {
                        Ok(response) => {
                            lock(&self.idle).push(connection);
                            return Ok(response);
                        }
                        Err(error) => error,
                    };
                    match error.take_message() {
                        Some(unsent) if reused => request = unsent.map(|unsent| unsent.body),
                        _ if reused
                            && client_version < Version::HTTP_2
                            && !error.error().is_parse()
                            && !error.error().is_user() =>
                        {
                            return Err(Stop::HungUp);
                        }
                        _ => return Err(failed(error.error())),
                    }
                }
            }
        }
    }

    async fn sender(&self, client_version: Version) -> Result<Sender, Stop> {
        if let Some(sender) = self.idle_sender(client_version).await {
            return Ok(sender);
        }
        let mut dialling = self.dialling.lock().await;
        match dialling.shared.as_ref().filter(|(_, shared)| !shared.is_closed()) {
            Some((number, shared)) => Ok(Sender::Http2(*number, shared.clone())),
            None => {
                let sender = Box::pin(self.open(&mut dialling, client_version)).await?;
                if let Sender::Http2(number, sender) = &sender {
                    dialling.shared = Some((*number, sender.clone()));
                }
                Ok(sender)
            }
        }
    }

    async fn idle_sender(&self, client_version: Version) -> Option<Sender> {
        let mut connection = {
            let mut idle = lock(&self.idle);
            idle.retain(|it| !it.sender.is_closed());
            // An HTTP/1 client has had its last answer, so its one connection is about to be ready.
            let place = idle.iter().position(|it| it.sender.is_ready() || client_version < Version::HTTP_2)?;
            idle.swap_remove(place)
        };
        connection.sender.ready().await.ok()?;
        Some(Sender::Http1 { connection, reused: true })
    }

    async fn open(&self, dialling: &mut Dialling, client_version: Version) -> Result<Sender, Stop> {
        loop {
            // Every connection that an origin sees has its own line in the record.
            let (pass, dialled) = match std::mem::replace(&mut dialling.first, FirstConnection::Used) {
                FirstConnection::Unused(dialled) => (self.pass.clone(), dialled),
                first => {
                    let pass = if matches!(first, FirstConnection::Used) || self.pass.route().is_deferred {
                        Box::pin(self.door.enforcer.connect_again(&self.pass)).await?
                    } else {
                        self.pass.clone()
                    };
                    (pass.clone(), Box::pin(dial(&self.door, &pass)).await?)
                }
            };
            let wants_http2 = client_version == Version::HTTP_2 || dialling.only_http2;
            if !self.secure {
                return self
                    .handshake(dialled.stream, pass, wants_http2 && dialled.forwarder.is_none(), dialled.forwarder)
                    .await;
            }
            if dialled.forwarder.is_some() {
                return Err(Stop::unreachable(&pass, &"the proxy takes only plain HTTP on port 80"));
            }
            match Box::pin(tls::client::connect(
                dialled.stream,
                pass.host(),
                if wants_http2 { Offer::Either } else { Offer::Http1 },
            ))
            .await
            {
                Ok(stream) => {
                    let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                    return Box::pin(self.handshake(stream, pass, http2, None)).await;
                }
                Err(error) if !wants_http2 && tls::client::refused_offer(&error) => dialling.only_http2 = true,
                Err(error) => {
                    pass.note_error(&error);
                    return Err(Stop::unreachable(&pass, &error));
                }
            }
        }
    }

    async fn handshake<S>(
        &self,
        stream: S,
        pass: Arc<Pass>,
        http2: bool,
        forwarder: Option<Arc<Proxy>>,
    ) -> Result<Sender, Stop>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let number = pass.seq();
        let monitored = Monitored::new(stream, Meter { pass, door: self.door.clone() });
        let failed = |error| Stop::unreachable(&self.pass, &describe(&error));
        if http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .initial_stream_window_size(4 * WINDOW)
                .initial_connection_window_size(16 * WINDOW)
                .max_header_list_size(MAX_HEAD as u32);
            let (sender, connection) = Box::pin(builder.handshake(TokioIo::new(monitored))).await.map_err(failed)?;
            tokio::spawn(connection);
            return Ok(Sender::Http2(number, sender));
        }
        let mut builder = http1::Builder::new();
        builder.preserve_header_case(true).max_buf_size(MAX_HEAD).max_headers(MAX_HEADERS_IN_ANSWER);
        builder.allow_spaces_after_header_name_in_responses(true).allow_obsolete_multiline_headers_in_responses(true);
        let outbox = Outbox::default();
        let (sender, connection) = builder.handshake(TokioIo::new(outbox.stream(monitored))).await.map_err(failed)?;
        tokio::spawn(connection.with_upgrades());
        Ok(Sender::Http1 { connection: Http1 { sender, outbox, forwarder }, reused: false })
    }

    /// Names the host as `version` requires.
    fn address(
        &self,
        request: &mut Request<Outgoing>,
        version: Version,
        forwarder: Option<&Proxy>,
    ) -> Result<(), Stop> {
        let (from_http2, to_http2) = (request.version() == Version::HTTP_2, version == Version::HTTP_2);
        *request.version_mut() = version;
        let bodiless = request.body().is_end_stream();
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        let headers = request.headers_mut();
        if from_http2 && !to_http2 {
            if let Some(host) =
                uri.authority.take().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok())
            {
                // Some servers want it first.
                let rest = std::mem::take(headers);
                headers.insert(HOST, host);
                headers.extend(rest);
            }
            uri.scheme = None;
            let crumbs = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes));
            if let (2.., Ok(cookie)) = (crumbs.len(), HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))) {
                headers.insert(COOKIE, cookie);
            }
            if !bodiless && !headers.contains_key(http::header::CONTENT_LENGTH) {
                headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        if to_http2 && !from_http2 {
            uri.authority = uri.authority.or(headers.remove(HOST).and_then(|host| host.as_bytes().try_into().ok()));
            uri.authority = uri.authority.or(self.pass.host().with_port(self.pass.port()).parse().ok());
            uri.scheme = Some(Scheme::HTTPS);
        }
        if let Some(proxy) = forwarder {
            // The proxy goes where the URL says, so the URL is the pass's and not the client's.
            uri.authority = self.pass.host().with_port(80).trim_end_matches(":80").parse().ok();
            uri.scheme = Some(Scheme::HTTP);
            headers.extend(proxy.authorization().and_then(|value| Some((PROXY_AUTHORIZATION, value.parse().ok()?))));
        }
        *request.uri_mut() = Uri::from_parts(uri).map_err(|error| Stop::unreachable(&self.pass, &error))?;
        Ok(())
    }
}

/// Whether HTTP/2 promises that the origin did nothing with the request.
fn was_not_processed(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|cause| {
        cause.reason() == Some(h2::Reason::REFUSED_STREAM)
            || (cause.is_go_away() && cause.is_remote() && cause.reason() == Some(h2::Reason::NO_ERROR))
    })
}
