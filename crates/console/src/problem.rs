//! Why a request was not done, as a page of its own.

use std::fmt::Display;

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::{html, words};

#[derive(Template)]
#[template(path = "problem.html")]
pub(crate) struct Problem {
    status: StatusCode,
    what: String,
    hint: String,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, what: &str, hint: &str) -> Self {
        Self { status, what: record::inert(what), hint: record::inert(hint) }
    }

    /// From a message as the command line would print it.
    pub(crate) fn of(status: StatusCode, error: impl Display) -> Self {
        let text = error.to_string();
        let (what, hint) = words::split_at_hint(&text);
        Self { status, what: words::lines(what), hint: words::lines(hint) }
    }

    pub(crate) fn refused(error: impl Display) -> Self {
        Self::of(StatusCode::CONFLICT, error)
    }

    pub(crate) fn internal(error: impl Display) -> Self {
        Self::of(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, html(&self)).into_response()
    }
}
