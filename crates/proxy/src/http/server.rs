//! Serves HTTP/1.1 and HTTP/2 to a client, request by request.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use hyper::body;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use policy::Host;
use sandbox::lock;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use crate::client::Client;
use crate::door::Sending;
use crate::greeting::HELLO_TIMEOUT;
use crate::hello::Hello;
use crate::http::body::{BoxError, ResponseBody};
use crate::http::framing::FramingCheck;
use crate::http::monitored::Monitored;
use crate::http::outbox::Outbox;
use crate::http::raw_target::Http2Targets;
use crate::http::session::Session;
use crate::http::{MAX_HEAD, MAX_STREAMS, WINDOW, exchange};

/// Serves HTTP, within TLS under the run's own authority if the client began with TLS.
pub(crate) async fn serve(sending: Sending, client: Client, hello: &Hello, host: &Host, session: Session) {
    if !matches!(hello, Hello::Tls { .. }) {
        return serve_stream(sending, client, *hello == Hello::Http2, session).await;
    }
    // Boxed, like every large future here, so that a connection pays only for the way that it takes.
    Box::pin(async {
        let authority = sandbox::lock(&sending.0.authority).clone();
        let handshake = async { timeout(HELLO_TIMEOUT, authority.server_for(host)?.accept(client)).await? };
        match handshake.await {
            Ok(secured) => {
                let http2 = secured.get_ref().1.alpn_protocol() == Some(b"h2");
                serve_stream(sending, secured, http2, session).await;
            }
            Err(error) => session.note_failed_handshake(&error),
        }
    })
    .await;
}

async fn serve_stream<S>(sending: Sending, client: S, is_http2: bool, session: Session)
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
        let client = Monitored::new(client, Http2Targets::default());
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
pub(super) fn serve_http1<S, F>(
    client: S,
    half_close: bool,
    answer: impl Fn(Request<body::Incoming>, bool) -> F + Send + Copy,
) -> impl Future<Output = hyper::Result<()>> + Send
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    F: Future<Output = Result<Response<ResponseBody>, BoxError>> + Send,
{
    let (framing, outbox) = (FramingCheck::default(), Outbox::default());
    let (heads, client) = (framing.heads.clone(), outbox.stream(Monitored::new(client, framing)));
    let mut builder = http1::Builder::new();
    builder.auto_date_header(false).preserve_header_case(true).max_buf_size(MAX_HEAD).half_close(half_close);
    let service = service_fn(move |mut request: Request<body::Incoming>| {
        request.extensions_mut().insert(outbox.clone());
        let (outbox, framed_well) = (outbox.clone(), heads.next_is_plain());
        async move {
            let response = answer(request, framed_well).await;
            // Interim answers go first.
            std::future::poll_fn(|_| outbox.poll_taken()).await;
            response.map(|response| response.map(|body| outbox.body(body)))
        }
    });
    builder.serve_connection(TokioIo::new(client), service).with_upgrades()
}
