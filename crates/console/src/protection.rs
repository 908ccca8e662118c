//! The manifest's page. `doorward prove` keeps nothing, so the console measures for itself: when the
//! page is first opened, and again on request.

use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use askama::Template;
use axum::extract::State;
use axum::response::IntoResponse;
use record::protection::Manifest;

use crate::frame::Frame;
use crate::{Answer, Console, Problem, Shared, blocking, html, lock, words};

#[derive(Default)]
pub(crate) struct Measurements(Mutex<Latest>);

#[derive(Clone, Default)]
struct Latest {
    is_measuring: bool,
    manifest: Option<Arc<Manifest>>,
    failure: Option<String>,
}

/// In a process of its own, since each lab is forked from one that has no threads.
fn measure() -> Result<Manifest, String> {
    let mut prove = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
    let done = prove.args(["prove", "--json"]).stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    serde_json::from_slice(&done.stdout).map_err(|_| String::from_utf8_lossy(&done.stderr).into_owned())
}

/// Starts a measurement if `is_due`, unless one is under way.
fn start(console: &Arc<Console>, is_due: impl Fn(&Latest) -> bool) -> Result<Latest, Problem> {
    let mut latest = lock(&console.measurements.0);
    if !latest.is_measuring && is_due(&latest) {
        let console = console.clone();
        let finish = move || {
            let (manifest, failure) = match measure() {
                Ok(manifest) => (Some(manifest.into()), None),
                Err(why) => (None, Some(words::lines(&why))),
            };
            *lock(&console.measurements.0) = Latest { is_measuring: false, manifest, failure };
        };
        std::thread::Builder::new().spawn(finish).map_err(Problem::internal)?;
        latest.is_measuring = true;
    }
    Ok(latest.clone())
}

#[derive(Template)]
#[template(path = "protection.html")]
struct Page {
    frame: Frame,
    latest: Latest,
}

pub(crate) async fn page(State(console): Shared) -> Answer {
    blocking(move || {
        let latest = start(&console, |latest| latest.manifest.is_none() && latest.failure.is_none())?;
        Ok(html(&Page { frame: console.frame("protection")?, latest }))
    })
    .await
}

pub(crate) async fn measure_again(State(console): Shared) -> Answer {
    start(&console, |_| true).map(|_| "Measuring again.".into_response())
}
