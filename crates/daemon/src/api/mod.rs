//! The daemon's routes, as `openapi.yaml` describes them.

mod approvals;
mod connections;
mod fleet;
mod records;
mod runs;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any, get, post};
use connections::{Known, Tls};
use policy::{Reason, UserError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::listen::{Address, Bound};
use super::node::Node;
use super::{Failure, log, secret_in};
use console::Login;
use sandbox::lock;
use secrets::API_TOKEN;

const MAX_BODY: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// For what needs the database, which may have fallen silent.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Each may hold a connection to the database.
const MAX_AT_ONCE: usize = 16;

type Answer = Result<Response, Failure>;
type On = State<&'static Node>;

pub(super) struct Api {
    pub address: Address,
    token: String,
    tls: Option<Tls>,
}

impl Api {
    pub(super) fn prepare(address: Address, tls: Option<[PathBuf; 2]>) -> Result<Self, UserError> {
        let token = secret_in(API_TOKEN)?.ok_or_else(|| {
            UserError::new(
                "the routes have no token to ask for",
                format!("set {API_TOKEN}, as from `openssl rand -hex 32`"),
            )
        })?;
        Ok(Self { address, token, tls: tls.map(Tls::read).transpose()? })
    }

    pub(super) fn serve(self, node: &'static Node, bound: &Bound) -> io::Result<()> {
        if self.address.is_exposed() && self.tls.is_none() {
            let note = "the routes can be reached from other machines, and tokens and secrets travel in the clear";
            log::warn("api.plain", json!({ "note": note, "hint": "give `--tls-cert` and `--tls-key`" }));
        }
        let port = if let Address::Tcp(address) = bound.address { address.port() } else { 0 };
        let login = Arc::new(Login::of_daemon(self.token, port, self.tls.is_some())?);
        let _entered = node.runtime.enter();
        tokio::spawn(connections::serve(bound.socket.listener()?, self.tls, router(node, login)));
        Ok(())
    }
}

fn router(node: &'static Node, login: Arc<Login>) -> Router {
    let linking = login.clone();
    let text = |kind: &'static str, text: String| ([(CONTENT_TYPE, kind)], text);
    let routes: [(&str, MethodRouter<&'static Node>); _] = [
        ("/healthz", get(fleet::health)),
        (
            "/metrics",
            get(async move || text("application/openmetrics-text; version=1.0.0; charset=utf-8", node.metrics_text())),
        ),
        ("/v1/approvals", get(approvals::all)),
        ("/v1/approvals/{id}", post(approvals::answer)),
        ("/v1/ca.pem", get(async move || text("application/x-pem-file", node.authority.certificate().0.to_owned()))),
        ("/v1/console", post(async move || Answer::Ok(ok(json!({ "path": linking.new_link()? }))))),
        ("/v1/halt", post(fleet::halt)),
        ("/v1/kill", post(fleet::kill)),
        ("/v1/openapi.yaml", get(async move || text("application/yaml", include_str!("../../openapi.yaml").into()))),
        ("/v1/restore", post(fleet::restore)),
        ("/v1/resume", post(fleet::resume)),
        ("/v1/revoke", post(fleet::revoke)),
        ("/v1/runs", get(async move || ok(node.summaries()))),
        ("/v1/runs/{name}", get(runs::status).put(runs::push).delete(runs::delete)),
        ("/v1/runs/{name}/approvals", get(approvals::of_run)),
        ("/v1/runs/{name}/evidence", get(records::evidence)),
        ("/v1/runs/{name}/record", get(records::record)),
        ("/v1/status", get(async move || apart(move || Ok(ok(node.snapshot()))).await)),
    ];
    let known = format!(
        "there is no such route\n    hint: the routes are {}",
        routes.each_ref().map(|(path, _)| *path).join(" ")
    );
    let unknown = ("/v1/{*other}", any(async move || Failure::absent(known)));
    let guarded = routes.into_iter().chain([unknown]).fold(Router::new(), |router, (path, handlers)| {
        let login = login.clone();
        let guard = move |request, next| guard(node, login.clone(), path, request, next);
        let other_method = async || Failure::new(StatusCode::METHOD_NOT_ALLOWED, "that route takes another method");
        let handlers = if path.contains('*') { handlers } else { handlers.fallback(other_method) };
        router.route(path, handlers.layer(middleware::from_fn(guard)))
    });
    guarded.with_state(node).merge(login.guard(console::console_of_daemon(node.places.clone())))
}

async fn guard(node: &'static Node, login: Arc<Login>, route: &'static str, request: Request, next: Next) -> Response {
    let has_token = login.has_bearer(request.headers());
    request.extensions().get::<Known>().filter(|_| has_token).inspect(|known| known.0.notify_one());
    let mut response = match has_token || route == "/healthz" {
        true => next.run(request).await,
        false => {
            let text = format!("{}\n    hint: send `Authorization: Bearer ${API_TOKEN}`", Reason::Unauthenticated);
            ([(WWW_AUTHENTICATE, "Bearer")], Failure::new(StatusCode::UNAUTHORIZED, text)).into_response()
        }
    };
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    let class = ["2xx", "3xx", "4xx", "5xx"][usize::from(response.status().as_u16() / 100).clamp(2, 5) - 2];
    node.metrics.calls.get_or_create(&[("route", route), ("status", class)]).inc();
    response
}

fn ok(value: impl Serialize) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{}\n", json!(value))).into_response()
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        // Several mistakes stay one text, each with its own hint.
        let one = policy::UserError::parts_of(&self.text).filter(|(_, hint)| !hint.contains('\n'));
        let (error, hint) = one.map_or((&*self.text, None), |(error, hint)| (error, Some(hint)));
        (self.status, ok(json!({ "error": error, "hint": hint }))).into_response()
    }
}

/// On a thread that may wait. The work goes on if its caller hangs up, so nothing is left half done.
async fn apart(work: impl FnOnce() -> Answer + Send + 'static) -> Answer {
    tokio::task::spawn_blocking(work).await.map_err(Failure::unavailable)?
}

/// The same, for work that needs the database. A halt or a kill `is_urgent`, and waits for no other.
async fn with_store(node: &Node, is_urgent: bool, work: impl FnOnce() -> Answer + Send + 'static) -> Answer {
    static TURNS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(MAX_AT_ONCE);
    let outage = lock(&node.blocks).outage.clone();
    outage.map_or(Ok(()), |why| Err(Failure::unavailable(why)))?;
    let run_and_wait = async {
        let turn = if is_urgent { None } else { TURNS.acquire().await.ok() };
        apart(move || (work(), turn).0).await
    };
    let silent = "the database does not answer\n    hint: ask again, to learn whether it was done";
    tokio::time::timeout(TIMEOUT, run_and_wait).await.map_err(|_| Failure::unavailable(silent))?
}

async fn receive(body: Body) -> Result<Bytes, String> {
    let received = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY)).await;
    received
        .ok()
        .and_then(Result::ok)
        .ok_or_else(|| "the body is larger than 8 MiB, or did not arrive whole within 30 seconds".into())
}

/// `shape` shows what the body should be.
async fn parse<T: DeserializeOwned>(body: Body, shape: &str) -> Result<T, Failure> {
    let text = policy::decode(&receive(body).await.map_err(Failure::bad)?).map_err(Failure::bad)?;
    serde_json::from_str(&text).map_err(|error| {
        Failure::bad(UserError::new(format!("the body does not read: {error}"), format!("send {shape}")))
    })
}

fn no_such_run(name: &str) -> Failure {
    Failure::absent(format!("there is no run {}\n    hint: `GET /v1/runs` lists them", record::inert(name)))
}
