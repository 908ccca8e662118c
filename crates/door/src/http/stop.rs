//! The answers that the door gives itself.

use http::header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use warden::{Pass, Refusal};

use super::incoming::Incoming;

/// Why a request does not reach its host.
#[derive(Clone, Debug)]
pub(crate) enum Stop {
    Refused(Refusal),
    /// Where its body ends can be read in two ways.
    Ambiguous(Refusal),
    Unreachable(String),
    /// The origin closed a kept connection just as it was used. Clients know to try again.
    HungUp,
}

impl Stop {
    pub(crate) fn unreachable(pass: &Pass, why: &dyn std::fmt::Display) -> Self {
        pass.note_unreachable(why);
        Self::Unreachable(format!(
            "doorward allows {}, but cannot reach it: {why}\n",
            pass.host().with_port(pass.port())
        ))
    }

    /// `closing` ends an HTTP/1 connection after this answer.
    pub(super) fn response(&self, run: &str, closing: bool) -> Response<Incoming> {
        let (status, text, refusal) = match self {
            Self::Refused(refusal) => (StatusCode::FORBIDDEN, refusal.explain(run), Some(refusal)),
            Self::Ambiguous(refusal) => (StatusCode::BAD_REQUEST, refusal.explain(run), Some(refusal)),
            Self::Unreachable(text) => (StatusCode::BAD_GATEWAY, text.clone(), None),
            Self::HungUp => (StatusCode::BAD_GATEWAY, "the origin closed the connection\n".into(), None),
        };
        let mut response = Response::new(Incoming::text(text));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(refusal) = refusal {
            headers.insert("doorward-refusal", HeaderValue::from_static(refusal.reason.word()));
        }
        if closing {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
