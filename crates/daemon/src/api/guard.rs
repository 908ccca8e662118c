//! Stands before every route: finds the caller, holds it against the route, and records a call that is refused.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use record::Operator;
use tokio::sync::Semaphore;

use super::connections::Known;
use super::handler::in_time;
use crate::access::Access;
use crate::caller::{Caller, unauthenticated};
use crate::failure::Failure;
use crate::node::Node;
use crate::tables::Role;

/// Who may call one method of a route.
#[derive(Clone)]
pub(super) struct Rule {
    pub method: Method,
    /// What an `operator` line calls it.
    pub action: &'static str,
    pub role: Role,
    /// A token with labels may not.
    pub needs_all_runs: bool,
}

pub(super) struct Guard {
    pub node: &'static Node,
    pub access: Arc<Access>,
    pub route: &'static str,
    pub rules: Vec<Rule>,
}

pub(super) async fn identify(
    node: &'static Node,
    access: Arc<Access>,
    token: String,
    via: &'static str,
) -> Result<Caller, Failure> {
    // Of their own, so that wrong tokens delay no call that has a right one, and a silent issuer no stored token.
    static TURNS: [Semaphore; 2] = [Semaphore::const_new(4), Semaphore::const_new(4)];
    let turns = &TURNS[usize::from(token.starts_with(crate::tokens::PREFIX))];
    match access.holder_of_api_token(&token, via) {
        Some(caller) => Ok(caller),
        None => in_time(node, Some(turns), move || access.caller(node, &token, via)).await,
    }
}

impl Guard {
    pub(super) async fn check(self: Arc<Self>, request: Request, next: Next) -> Response {
        let mut response =
            if self.route == "/healthz" { next.run(request).await } else { self.call(request, next).await };
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if response.status() == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        let class = ["2xx", "3xx", "4xx", "5xx"][usize::from(response.status().as_u16() / 100).clamp(2, 5) - 2];
        self.node.metrics.calls.get_or_create(&[("route", self.route), ("status", class)]).inc();
        response
    }

    async fn call(&self, mut request: Request, next: Next) -> Response {
        let method = if request.method() == Method::HEAD { Method::GET } else { request.method().clone() };
        // Without one, the answer only says that there is no such route or method.
        let rule = self.rules.iter().find(|rule| rule.method == method);
        let action = rule.map_or("unknown", |rule| rule.action);
        let token = request.headers().get(AUTHORIZATION).and_then(|value| secrets::bearer_token(value.as_bytes()));
        let caller = match token.map(str::to_owned) {
            Some(token) => identify(self.node, self.access.clone(), token, "routes").await,
            None => Err(unauthenticated("the call has no token")),
        };
        let caller = match caller {
            Ok(caller) => caller,
            Err(failure) => {
                self.node.note_stranger(("routes", action, self.route), &failure);
                return failure.into_response();
            }
        };
        request.extensions().get::<Known>().inspect(|known| known.0.notify_one());
        let permitted = rule.map_or(Ok(()), |rule| {
            caller
                .require(rule.role)
                .and_then(|()| if rule.needs_all_runs { caller.require_all_runs() } else { Ok(()) })
        });
        let line = caller.did(action, request.uri().path());
        // A read that finds nothing is no refusal, unless the token's labels may be the reason.
        let only_reads = method == Method::GET && caller.has_all_runs() && permitted.is_ok();
        request.extensions_mut().insert(caller);
        let response = match permitted {
            Ok(()) => next.run(request).await,
            Err(failure) => failure.into_response(),
        };
        if response.status().is_client_error() && !only_reads {
            self.node.note(Operator { refused: Some(response.status().as_u16()), ..line });
        }
        response
    }
}

impl Node {
    /// Nothing that the caller chose is in the line, so a flood of such calls is only counted.
    pub(super) fn note_stranger(&self, (via, action, route): (&str, &str, &str), failure: &Failure) {
        if failure.status == StatusCode::UNAUTHORIZED {
            let [by, via, action, target] = ["unknown", via, action, route].map(str::to_owned);
            self.note(Operator { by, via, action, target, detail: None, refused: Some(failure.status.as_u16()) });
        }
    }
}
