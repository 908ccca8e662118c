//! A run's optional status endpoint on the loopback, for a monitor that speaks only HTTP.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use config::{OwnListener, Places};
use control::Request;
use enforce::KillOrder;
use http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use policy::{Reason, UserError};
use proxy::{PendingHandshakes, Worker};
use secrets::{API_TOKEN, bearer_token, is_same_secret};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::control_socket::Answering;
use crate::local_state::LocalState;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REQUEST: usize = 16 * 1024;
const MAX_CLIENTS: usize = 64;

/// Does nothing unless the policy has `kill.listen`. It has a thread of its own, so that a busy door delays no kill.
pub(crate) fn open(
    state: &Arc<LocalState>,
    places: &Places,
    answering: &Answering,
) -> Result<Option<Worker>, UserError> {
    let Some(run) = state.outermost() else { return Ok(None) };
    let Some(wanted) = run.enforcer.generation().policy.document().kill.listen else { return Ok(None) };
    let open = || {
        let (listener, worker) = (std::net::TcpListener::bind(wanted)?, Worker::start()?);
        listener.set_nonblocking(true)?;
        let (address, entered) = (listener.local_addr()?, worker.runtime.enter());
        let registered = OwnListener::register(&places.state, address.port())?;
        tokio::spawn(serve(TcpListener::from_std(listener)?, registered, state.clone(), answering.clone()));
        run.enforcer.log.change_status(|status| status.endpoint = Some(format!("http://{address}")));
        drop(entered);
        io::Result::Ok(Some(worker))
    };
    open().map_err(|error| {
        UserError::new(
            format!("`kill.listen` cannot listen at {wanted}: {error}"),
            "name a free port, or port 0 for any",
        )
    })
}

async fn serve(listener: TcpListener, _registered: OwnListener, state: Arc<LocalState>, answering: Answering) {
    let waiting = Arc::new(PendingHandshakes::new(MAX_CLIENTS));
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                drop(tokio::spawn(serve_connection(client, waiting.clone(), state.clone(), answering.clone())))
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

/// A client that has not asked yet makes room for newer ones, since the next may bring a kill.
async fn serve_connection(
    client: TcpStream,
    waiting: Arc<PendingHandshakes>,
    state: Arc<LocalState>,
    answering: Answering,
) {
    let answer = OnceLock::new();
    let service = hyper::service::service_fn(|request: hyper::Request<hyper::body::Incoming>| async {
        let ((head, body), state) = (request.into_parts(), state.clone());
        // A close with a body unread is a reset, which can overtake the answer.
        let _ = tokio::time::timeout(TIMEOUT, Limited::new(body, MAX_REQUEST).collect()).await;
        answer.get_or_init(|| answering.begin());
        let routed = tokio::task::spawn_blocking(move || route(&state, &head)).await;
        let (status, body) = routed.unwrap_or_else(|error| failure(StatusCode::INTERNAL_SERVER_ERROR, error));
        let mut response = Response::new(format!("{body}\n"));
        *response.status_mut() = status;
        let headers = [(CONTENT_TYPE, "application/json"), (WWW_AUTHENTICATE, "Bearer")];
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Ok::<_, Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(TIMEOUT)
        .max_buf_size(MAX_REQUEST)
        .keep_alive(false)
        .half_close(true);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(client), service));
    tokio::select! {
        biased;
        _ = &mut connection => {}
        () = waiting.wait(None) => if answer.get().is_some() { drop(connection.await) },
    }
}

fn failure(status: StatusCode, why: impl ToString) -> (StatusCode, Value) {
    (status, json!({ "error": why.to_string() }))
}

fn route(state: &LocalState, head: &Parts) -> (StatusCode, Value) {
    let given = head.headers.get(AUTHORIZATION).and_then(|header| bearer_token(header.as_bytes()));
    let tokens = [Some(state.watchdog.token.clone()), config::text_variable(API_TOKEN)];
    let is_known = tokens.into_iter().flatten().any(|token| given.is_some_and(|given| is_same_secret(given, token)));
    let outcome = match (head.method.as_str(), head.uri.path()) {
        ("GET", "/healthz") => Ok(json!({})),
        _ if !is_known => return failure(StatusCode::UNAUTHORIZED, Reason::Unauthenticated),
        ("GET", "/v1/status") => state.carry_out(Request::Status).map(|response| json!(response.status)),
        ("POST", "/v1/heartbeat") => state.carry_out(Request::Heartbeat).map(|_| json!({})),
        ("POST", "/v1/kill") => {
            let order = KillOrder::all_steps("`POST /v1/kill`", Reason::Halted);
            state.outermost().map_or(Ok(()), |run| run.kill(&order)).map(|()| json!({}))
        }
        (_, "/v1/status" | "/v1/heartbeat" | "/v1/kill") => {
            return failure(StatusCode::METHOD_NOT_ALLOWED, "that route takes another method");
        }
        _ => return failure(StatusCode::NOT_FOUND, "the routes are /healthz, /v1/status, /v1/heartbeat and /v1/kill"),
    };
    outcome.map_or_else(|error| failure(StatusCode::INTERNAL_SERVER_ERROR, error), |body| (StatusCode::OK, body))
}
