//! Which handler has which route, and who may call them.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any, get, post};
use console::Login;
use policy::{Reason, UserError};
use secrets::{API_TOKEN, secret_in};
use serde_json::json;

use super::connections::{Known, Tls};
use super::handler::{Answer, blocking, ok};
use super::{connections, fleet, records, runs};
use crate::failure::Failure;
use crate::listen::{Address, Bound};
use crate::log;
use crate::node::Node;

pub(crate) struct Api {
    pub address: Address,
    token: String,
    tls: Option<Tls>,
}

impl Api {
    pub(crate) fn prepare(address: Address, tls: Option<[PathBuf; 2]>) -> Result<Self, UserError> {
        let token = secret_in(API_TOKEN)?.ok_or_else(|| {
            UserError::new(
                "the routes have no token to ask for",
                format!("set {API_TOKEN}, as from `openssl rand -hex 32`"),
            )
        })?;
        Ok(Self { address, token, tls: tls.map(Tls::read).transpose()? })
    }

    pub(crate) fn serve(self, node: &'static Node, bound: &Bound) -> io::Result<()> {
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
        ("/v1/approvals", get(runs::questions)),
        ("/v1/approvals/{id}", post(runs::answer)),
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
        ("/v1/runs/{name}/approvals", get(runs::questions_of_run)),
        ("/v1/runs/{name}/evidence", get(records::evidence)),
        ("/v1/runs/{name}/record", get(records::record)),
        ("/v1/status", get(async move || blocking(move || Ok(ok(node.snapshot()))).await)),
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
