//! Which handler has which route, and who may call it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware;
use axum::routing::{MethodFilter, MethodRouter, any, on};
use console::{Login, Source};
use policy::UserError;
use serde_json::json;

use super::connections::Tls;
use super::guard::{Guard, Rule, identify};
use super::handler::{Answer, Called, blocking, ok};
use super::{admin, connections, fleet, records, runs};
use crate::access::Access;
use crate::console_source::FleetSource;
use crate::failure::Failure;
use crate::listen::{Address, Bound};
use crate::log;
use crate::node::Node;
use crate::tables::Role;

pub(crate) struct Api {
    pub address: Address,
    access: Arc<Access>,
    tls: Option<Tls>,
}

/// The handlers of each path, with who may call them.
#[derive(Default)]
struct Routes(BTreeMap<&'static str, (MethodRouter<&'static Node>, Vec<Rule>)>);

/// The least role, and whether the token must be one without labels.
type Least = (Role, bool);

impl Api {
    pub(crate) fn prepare(address: Address, tls: Option<[PathBuf; 2]>, oidc: &[PathBuf]) -> Result<Self, UserError> {
        Ok(Self { address, access: Access::read(oidc)?.into(), tls: tls.map(Tls::read).transpose()? })
    }

    pub(crate) fn serve(self, node: &'static Node, bound: &Bound) -> io::Result<()> {
        if self.address.is_exposed() && self.tls.is_none() {
            let note = "the routes can be reached from other machines, and tokens and secrets travel in the clear";
            log::warn("api.plain", json!({ "note": note, "hint": "give `--tls-cert` and `--tls-key`" }));
        }
        let (port, access) =
            (if let Address::Tcp(address) = bound.address { address.port() } else { 0 }, self.access.clone());
        let source_for = move |token: String| -> console::SourceLookup {
            let access = access.clone();
            Box::pin(async move {
                let caller = identify(node, access, token, "console").await;
                let caller = caller.map_err(|mut failure| {
                    node.note_stranger(("console", "read", "/console"), &failure);
                    // The hint about a header is of no use in a browser.
                    if let (StatusCode::UNAUTHORIZED, Some((why, _))) =
                        (failure.status, UserError::parts_of(&failure.text))
                    {
                        failure.text =
                            UserError::new(why, "log in again with a link from `POST /v1/console`").to_string();
                    }
                    failure
                })?;
                Ok(Arc::new(FleetSource { node, caller }) as Arc<dyn Source>)
            })
        };
        let login = Arc::new(Login::of_daemon(Box::new(source_for), port, self.tls.is_some()));
        let _entered = node.runtime.enter();
        tokio::spawn(connections::serve(bound.socket.listener()?, self.tls, router(node, &self.access, login)));
        Ok(())
    }
}

impl Routes {
    fn add<T: 'static>(
        &mut self,
        (method, path): (Method, &'static str),
        action: &'static str,
        (role, needs_all_runs): Least,
        handler: impl Handler<T, &'static Node>,
    ) {
        let (handlers, rules) = self.0.entry(path).or_default();
        let more = MethodFilter::try_from(method.clone()).map(|filter| on(filter, handler)).unwrap_or_default();
        *handlers = std::mem::take(handlers).merge(more);
        rules.push(Rule { method, action, role, needs_all_runs });
    }
}

fn routes(node: &'static Node, login: Arc<Login>) -> Routes {
    const VIEWER: Least = (Role::Viewer, false);
    const APPROVER: Least = (Role::Approver, false);
    const OPERATOR: Least = (Role::Operator, false);
    const ADMIN: Least = (Role::Admin, true);
    let of_all_runs = |(role, _): Least| (role, true);
    let [get, post, put, delete] =
        [Method::GET, Method::POST, Method::PUT, Method::DELETE].map(|it| move |path| (it.clone(), path));
    let text = |kind: &'static str, text: String| ([(CONTENT_TYPE, kind)], text);
    let metrics = async move || text("application/openmetrics-text; version=1.0.0; charset=utf-8", node.metrics_text());
    let link = async move |caller: Called, headers: HeaderMap| {
        let token = headers.get(AUTHORIZATION).and_then(|value| secrets::bearer_token(value.as_bytes()));
        let path = login.link_for(&caller.name, token.unwrap_or_default())?;
        node.note(caller.did("login", "console"));
        Answer::Ok(ok(json!({ "path": path })))
    };
    let description = async move || text("application/yaml", include_str!("../../openapi.yaml").into());

    let mut routes = Routes::default();
    routes.add(get("/healthz"), "read", VIEWER, fleet::health);
    routes.add(get("/metrics"), "read", of_all_runs(VIEWER), metrics);
    routes.add(get("/v1/approvals"), "read", VIEWER, runs::questions);
    routes.add(post("/v1/approvals/{id}"), "answer", APPROVER, runs::answer);
    routes.add(post("/v1/authority"), "rotate", ADMIN, admin::rotate_authority);
    routes.add(get("/v1/ca.pem"), "read", VIEWER, async move || {
        text("application/x-pem-file", node.keys().certificates.clone())
    });
    routes.add(post("/v1/console"), "login", VIEWER, link);
    routes.add(get("/v1/events"), "read", VIEWER, records::events);
    routes.add(post("/v1/halt"), "halt", OPERATOR, fleet::halt);
    routes.add(post("/v1/kill"), "kill", OPERATOR, fleet::kill);
    routes.add(get("/v1/openapi.yaml"), "read", VIEWER, description);
    routes.add(post("/v1/restore"), "restore", of_all_runs(OPERATOR), fleet::restore);
    routes.add(post("/v1/resume"), "resume", OPERATOR, fleet::resume);
    routes.add(post("/v1/revoke"), "revoke", of_all_runs(OPERATOR), fleet::revoke);
    routes.add(get("/v1/runs"), "read", VIEWER, async move |caller: Called| {
        blocking(move || Ok(ok(node.summaries(&caller)))).await
    });
    routes.add(get("/v1/runs/{name}"), "read", VIEWER, runs::status);
    routes.add(put("/v1/runs/{name}"), "push", OPERATOR, runs::push);
    routes.add(delete("/v1/runs/{name}"), "delete", OPERATOR, runs::delete);
    routes.add(get("/v1/runs/{name}/approvals"), "read", VIEWER, runs::questions_of_run);
    routes.add(get("/v1/runs/{name}/evidence"), "read", VIEWER, records::evidence);
    routes.add(get("/v1/runs/{name}/record"), "read", VIEWER, records::record);
    routes.add(post("/v1/runs/{name}/token"), "rotate", OPERATOR, runs::rotate_token);
    routes.add(post("/v1/signing-key"), "rotate", ADMIN, admin::rotate_signing_key);
    routes.add(get("/v1/status"), "read", VIEWER, async move |caller: Called| {
        blocking(move || Ok(ok(node.snapshot(&caller)))).await
    });
    routes.add(get("/v1/tokens"), "read", ADMIN, admin::list_tokens);
    routes.add(post("/v1/tokens"), "token.create", ADMIN, admin::create_token);
    routes.add(delete("/v1/tokens/{name}"), "token.revoke", ADMIN, admin::revoke_token);
    routes.add(get("/v1/usage"), "read", VIEWER, records::usage);
    routes
}

fn router(node: &'static Node, access: &Arc<Access>, login: Arc<Login>) -> Router {
    let Routes(known) = routes(node, login.clone());
    let paths = Vec::from_iter(known.keys().copied()).join(" ");
    let unknown =
        any(async move || Failure::absent(format!("there is no such route\n    hint: the routes are {paths}")));
    let other_method = async || Failure::new(StatusCode::METHOD_NOT_ALLOWED, "that route takes another method");
    let known = known.into_iter().map(|(route, (handlers, rules))| (route, handlers.fallback(other_method), rules));
    let guarded =
        known.chain([("/v1/{*other}", unknown, Vec::new())]).fold(Router::new(), |router, (route, handlers, rules)| {
            let guard = Arc::new(Guard { node, access: access.clone(), route, rules });
            router.route(
                route,
                handlers.layer(middleware::from_fn(move |request, next| guard.clone().check(request, next))),
            )
        });
    guarded.with_state(node).merge(login.guard(console::console(node.places.clone())))
}
