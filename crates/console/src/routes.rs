//! The console's routes, and the files that its pages load. Those are in the binary, and the same for everyone.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Redirect;
use axum::routing::{get, post};
use config::Places;
use record::Runs;

use crate::response::ErrorPage;
use crate::state::Console;
use crate::{actions, editor, pages};

/// Every page and action, under `/console`. They are open to whoever reaches them.
pub fn console(places: Places) -> Router {
    routes(places, false)
}

pub fn console_of_daemon(places: Places) -> Router {
    routes(places, true)
}

fn routes(places: Places, is_of_daemon: bool) -> Router {
    let (run_cache, tallies, verifications, measurements) = Default::default();
    let runs = Runs::new(&places.state);
    let console = Console { runs, places, is_of_daemon, run_cache, tallies, verifications, measurements };
    Router::new()
        .route("/", get(async || Redirect::to("/console")))
        .route("/console/", get(async || Redirect::to("/console")))
        .route("/console", get(pages::overview))
        .route("/console/approvals", get(pages::approvals))
        .route("/console/approvals/{id}", post(actions::answer))
        .route("/console/egress", get(editor::open).post(editor::submit))
        .route("/console/egress/frame", get(editor::frame))
        .route("/console/halt", post(actions::halt))
        .route("/console/protection", get(pages::protection).post(actions::measure_again))
        .route("/console/runs/{id}", get(pages::run))
        .route("/console/runs/{id}/allow", post(actions::allow))
        .route("/console/runs/{id}/evidence", get(actions::download_evidence))
        .route("/console/runs/{id}/kill", post(actions::kill))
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
