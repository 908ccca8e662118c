//! What handlers answer with: a page, a file, or why the request was not done.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};

use askama::Template;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Response};

use crate::display;

#[derive(Template)]
#[template(path = "error.html")]
pub struct ErrorPage {
    status: StatusCode,
    what: String,
    hint: String,
}

impl ErrorPage {
    pub(crate) fn new(status: StatusCode, what: &str, hint: &str) -> Self {
        Self { status, what: record::inert(what), hint: record::inert(hint) }
    }

    /// From a message as the command line would print it.
    pub fn of(status: StatusCode, error: impl Display) -> Self {
        let text = error.to_string();
        let (what, hint) = display::split_at_hint(&text);
        Self { status, what: display::lines(what), hint: display::lines(hint) }
    }

    pub(crate) fn refused(error: impl Display) -> Self {
        Self::of(StatusCode::CONFLICT, error)
    }

    pub(crate) fn internal(error: impl Display) -> Self {
        Self::of(StatusCode::INTERNAL_SERVER_ERROR, error)
    }

    /// For a form or a query with a value that is none of its choices.
    pub(crate) fn no_choice(given: &str, hint: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, &format!("`{}` is not a choice", display::short(given)), hint)
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        (self.status, html(&self)).into_response()
    }
}

pub(crate) type Answer = Result<Response, ErrorPage>;

/// Handlers read files and ask runs, so each works on a thread that may wait.
pub(crate) async fn blocking(work: impl FnOnce() -> Answer + Send + 'static) -> Answer {
    tokio::task::spawn_blocking(work).await.map_err(ErrorPage::internal)?
}

pub(crate) fn html(page: &impl Template) -> Response {
    match page.render() {
        Ok(text) => Html(text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot draw the page: {error}")).into_response(),
    }
}

/// An answer that a browser saves under `name`.
pub fn download(file: File, kind: &str, name: &str) -> io::Result<Response> {
    let headers = [
        (CONTENT_TYPE, kind.to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
        (CONTENT_LENGTH, file.metadata()?.len().to_string()),
    ];
    let blocks = std::iter::from_fn(move || {
        let mut block = Vec::new();
        let read: io::Result<usize> = (&file).take(64 << 10).read_to_end(&mut block);
        read.map(|length| (length > 0).then_some(block)).transpose()
    });
    Ok((headers, Body::from_stream(futures_util::stream::iter(blocks))).into_response())
}
