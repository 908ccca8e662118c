//! The console's routes, and the files that its pages load. Those are in the binary, and the same for everyone.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Redirect;
use axum::routing::{get, post};
use config::Places;

use crate::response::ErrorPage;
use crate::state::Console;
use crate::{actions, changes, editor, frame, list, protection, run_page, spending, transcript};

/// Every page and action, under `/console`. None answers without a [`Login`](crate::Login) before it.
pub fn console(places: Places) -> Router {
    let (tallies, verifications, reports, conversations, measurements) = Default::default();
    let console = Console { places, tallies, verifications, reports, conversations, measurements };
    Router::new()
        .route("/", get(async || Redirect::to("/console")))
        .route("/console/", get(async || Redirect::to("/console")))
        .route("/console", get(list::runs))
        .route("/console/approvals", get(frame::approvals))
        .route("/console/approvals/{id}", post(actions::answer))
        .route("/console/egress", get(editor::open).post(editor::submit))
        .route("/console/egress/frame", get(editor::frame))
        .route("/console/halt", post(actions::halt))
        .route("/console/protection", get(protection::page).post(protection::measure_again))
        .route("/console/runs/{id}", get(run_page::page))
        .route("/console/runs/{id}/allow", post(actions::allow))
        .route("/console/runs/{id}/changes", get(changes::page).post(changes::restore))
        .route("/console/runs/{id}/evidence", get(actions::download_evidence))
        .route("/console/runs/{id}/heading", get(run_page::heading_alone))
        .route("/console/runs/{id}/kill", post(actions::kill))
        .route("/console/runs/{id}/transcript", get(transcript::page))
        .route("/console/runs/{id}/withdraw", post(actions::withdraw))
        .route("/console/spending", get(spending::page))
        .with_state(Arc::new(console))
        .merge(assets())
        .fallback(async || ErrorPage::new(StatusCode::NOT_FOUND, "There is no such page", "Start from the runs."))
}

pub(crate) const ASSETS: &str = "/console/assets/";

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("base.css", STYLE, include_str!("../assets/base.css")),
    ("pages.css", STYLE, include_str!("../assets/pages.css")),
    ("run.css", STYLE, include_str!("../assets/run.css")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
    ("actions.js", SCRIPT, include_str!("../assets/actions.js")),
    ("console.js", SCRIPT, include_str!("../assets/console.js")),
    ("editor.js", SCRIPT, include_str!("../assets/editor.js")),
    ("live.js", SCRIPT, include_str!("../assets/live.js")),
    ("login.js", SCRIPT, include_str!("../assets/login.js")),
];

fn assets() -> Router {
    FILES.iter().fold(Router::new(), |routes, &(name, kind, text)| {
        routes.route(&format!("{ASSETS}{name}"), get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}
