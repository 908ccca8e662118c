//! HTTP/1.1 and HTTP/2 from a client, request by request.

mod body_plan;
mod codec;
mod exchange;
pub(crate) mod forward;
pub(crate) mod framing;
mod graphql;
mod incoming;
mod login;
mod meter;
mod outgoing;
mod scan;
mod stop;
mod upstream;
pub(crate) mod websocket;
mod wire;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use enforce::Pass;
use http::{Request, Response};
use hyper::body;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use policy::Reason;
pub(crate) use stop::Stop;
use tokio::io::{AsyncRead, AsyncWrite};
pub(crate) use upstream::FirstLine;
use upstream::Upstream;

use crate::{Door, Sending};
use sandbox::lock;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// For a head in either direction. Bodies stream through buffers of the same size.
const MAX_HEAD: usize = 256 * 1024;
pub(crate) const MAX_HEADERS: usize = 100;
const MAX_STREAMS: u32 = 256;
const WINDOW: u32 = 1 << 20;

/// What a client's requests meet.
pub(crate) struct Session {
    door: Arc<Door>,
    upstream: Result<Upstream, Stop>,
}

impl Session {
    pub(crate) fn new(door: Arc<Door>, pass: Arc<Pass>, secure: bool, first: FirstLine) -> Self {
        pass.note_requests();
        Self { upstream: Ok(Upstream::new(door.clone(), pass, secure, first)), door }
    }

    /// Answers every request with the reason why there is no connection.
    pub(crate) fn stopped(door: Arc<Door>, stop: Stop) -> Self {
        Self { door, upstream: Err(stop) }
    }

    pub(crate) fn note_failed_handshake(&self, error: &io::Error) {
        let Ok(upstream) = &self.upstream else { return };
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::NoApplicationProtocol) => {
                self.door.enforcer.refuse_on(&upstream.pass, Reason::NotHttp, "the client offers no version of HTTP");
            }
            _ => upstream
                .pass
                .note_error(format_args!("TLS with the client, which may not trust the run's authority: {error}")),
        }
    }

    fn note_failure(&self, error: &hyper::Error) {
        let Ok(upstream) = &self.upstream else { return };
        if error.is_parse_too_large() {
            self.door.enforcer.refuse_on(
                &upstream.pass,
                Reason::LimitReached,
                "a request's head has over 256 KiB or 100 headers, or its URL over 64 KiB",
            );
        } else if error.is_parse() {
            self.door.enforcer.refuse_on(&upstream.pass, Reason::NotHttp, &error.to_string());
        } else if error.is_user() {
            upstream.pass.note_error(describe(error));
        }
    }
}

pub(crate) async fn serve<S>(sending: Sending, client: S, is_http2: bool, session: Session)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    // The first request may be in the buffer of a command that has ended.
    let first = Mutex::new(session.upstream.is_ok().then_some(sending));
    let session = Arc::new(session);
    let answer = |request, framed_well| {
        let (session, sending) = (session.clone(), lock(&first).take().unwrap_or_else(|| session.door.sending()));
        exchange::answer(session, sending, request, framed_well)
    };
    let served = if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.auto_date_header(false).max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD as u32);
        builder.initial_stream_window_size(WINDOW).initial_connection_window_size(4 * WINDOW);
        let mut connection =
            Box::pin(builder.serve_connection(TokioIo::new(client), service_fn(|request| answer(request, true))));
        // A refusal is for this connection only: the next one is judged anew.
        if session.upstream.is_err() {
            let _ = tokio::time::timeout(Duration::from_millis(50), &mut connection).await.map(drop);
            connection.as_mut().graceful_shutdown();
        }
        connection.await
    } else {
        // Over TLS a client that ends its side has gone, and its request should be cancelled.
        serve_http1(client, !session.upstream.as_ref().is_ok_and(|upstream| upstream.secure), answer).await
    };
    if let Err(error) = served {
        session.note_failure(&error);
    }
}

/// `answer` is also told whether the request's framing has only one reading.
fn serve_http1<S, F>(
    client: S,
    half_close: bool,
    answer: impl Fn(Request<body::Incoming>, bool) -> F + Send,
) -> impl Future<Output = hyper::Result<()>> + Send
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    F: Future<Output = Result<Response<incoming::Incoming>, Error>> + Send,
{
    let client = wire::Wire { stream: client, tap: framing::Follower::default() };
    let heads = client.tap.heads.clone();
    let mut builder = http1::Builder::new();
    builder.auto_date_header(false).preserve_header_case(true).max_buf_size(MAX_HEAD).half_close(half_close);
    let service = service_fn(move |request| answer(request, heads.next_is_plain()));
    builder.serve_connection(TokioIo::new(client), service).with_upgrades()
}

/// An error with its causes.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string)).join(": ")
}
