//! The console's routes, and what they share.

use std::path::Path;
use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use config::Places;
use record::{Run, Runs};

use crate::{Problem, actions, editor, evidence, fleet, pages, protection, tally, words};

/// It keeps only what saves work. The runs and the files are the truth, and nothing is read while no
/// page is open.
pub(crate) struct Console {
    pub places: Places,
    /// A daemon's token must not reach into its machine, so there no file is edited.
    pub is_of_daemon: bool,
    pub runs: Runs,
    pub fleet: fleet::Fleet,
    pub tallies: tally::Tallies,
    pub checks: evidence::Checks,
    pub measurements: protection::Measurements,
}

pub(crate) type Shared = axum::extract::State<Arc<Console>>;
pub(crate) type Answer = Result<Response, Problem>;

/// Every page and action, under `/console`. They are open to whoever reaches them.
pub fn console(places: Places) -> Router {
    routes(places, false)
}

pub fn console_of_daemon(places: Places) -> Router {
    routes(places, true)
}

fn routes(places: Places, is_of_daemon: bool) -> Router {
    let (fleet, tallies, checks, measurements) = Default::default();
    let console =
        Console { runs: Runs::new(&places.state), places, is_of_daemon, fleet, tallies, checks, measurements };
    Router::new()
        .route("/", get(async || Redirect::to("/console")))
        .route("/console/", get(async || Redirect::to("/console")))
        .route("/console", get(pages::overview))
        .route("/console/approvals", get(pages::approvals))
        .route("/console/approvals/{id}", post(actions::answer))
        .route("/console/egress", get(editor::open).post(editor::submit))
        .route("/console/egress/frame", get(editor::frame))
        .route("/console/halt", post(actions::halt))
        .route("/console/protection", get(protection::page).post(protection::measure_again))
        .route("/console/runs/{id}", get(pages::run))
        .route("/console/runs/{id}/allow", post(actions::allow))
        .route("/console/runs/{id}/evidence", get(evidence::download))
        .route("/console/runs/{id}/kill", post(actions::kill))
        .with_state(Arc::new(console))
        .merge(crate::assets::routes())
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "There is no such page", "Start from the runs."))
}

impl Console {
    pub(crate) fn may_edit_files(&self) -> Result<(), Problem> {
        let hint = "Push the run's policy, or edit the daemon's settings on its machine.";
        if self.is_of_daemon {
            Err(Problem::new(StatusCode::FORBIDDEN, "A daemon's console changes no file", hint))
        } else {
            Ok(())
        }
    }

    /// From the home, since the console shows many projects.
    pub(crate) fn shown(&self, path: &Path) -> String {
        let below = self.places.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
        words::short(&below.map_or_else(|| path.display().to_string(), |rest| format!("~/{}", rest.display())))
    }

    /// Only a whole id finds a run, so that no text from a request becomes a path.
    pub(crate) fn run(&self, id: &str) -> Result<Run, Problem> {
        self.runs.elsewhere(id).filter(|run| run.folder.exists()).ok_or_else(|| {
            Problem::new(StatusCode::NOT_FOUND, "There is no such run", "It may have been pruned. Start from the runs.")
        })
    }
}

/// Handlers read files and ask runs, so each works on a thread that may wait.
pub(crate) async fn blocking(work: impl FnOnce() -> Answer + Send + 'static) -> Answer {
    tokio::task::spawn_blocking(work).await.map_err(Problem::internal)?
}

pub(crate) fn html(page: &impl Template) -> Response {
    match page.render() {
        Ok(text) => Html(text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot draw the page: {error}")).into_response(),
    }
}
