//! The console's routes.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::routing::{get, post};
use config::Places;
use record::Runs;

use crate::response::ErrorPage;
use crate::state::Console;
use crate::{actions, assets, editor, pages};

/// Every page and action, under `/console`. They are open to whoever reaches them.
pub fn console(places: Places) -> Router {
    routes(places, false)
}

pub fn console_of_daemon(places: Places) -> Router {
    routes(places, true)
}

fn routes(places: Places, is_of_daemon: bool) -> Router {
    let (run_cache, tallies, verifications, measurements) = Default::default();
    let console = Console {
        runs: Runs::new(&places.state),
        places,
        is_of_daemon,
        run_cache,
        tallies,
        verifications,
        measurements,
    };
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
        .merge(assets::routes())
        .fallback(async || ErrorPage::new(StatusCode::NOT_FOUND, "There is no such page", "Start from the runs."))
}
