//! The answers that the door gives itself.

use enforce::{Pass, Refusal};
use http::header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE, PROXY_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};
use policy::Reason;

/// Why a request does not reach its host.
#[derive(Clone, Debug, derive_more::From)]
pub(crate) enum Stop {
    #[from]
    Refused(Refusal),
    /// It is malformed, or its framing can be read in two ways.
    BadRequest(Refusal),
    Unreachable(String, std::io::ErrorKind),
    /// The origin closed a kept connection just as it was used. Clients know to try again.
    HungUp,
}

impl Stop {
    pub(crate) fn unreachable(pass: &Pass, why: &dyn std::fmt::Display) -> Self {
        pass.note_unreachable(why);
        let text = format!("doorward allows {}, but cannot reach it: {why}\n", pass.host().with_port(pass.port()));
        Self::Unreachable(text, std::io::ErrorKind::Other)
    }

    pub(crate) fn because(self, kind: std::io::ErrorKind) -> Self {
        if let Self::Unreachable(text, _) = self { Self::Unreachable(text, kind) } else { self }
    }

    /// The same refusal, with status 400.
    pub(crate) fn as_bad_request(&self) -> Self {
        if let Self::Refused(refusal) = self { Self::BadRequest(refusal.clone()) } else { self.clone() }
    }

    /// The whole answer to a `CONNECT`, or to a client that gets no further than its first head.
    pub(crate) fn to_http1(&self, run: &str) -> Vec<u8> {
        let (head, body) = self.response(run, true).into_parts();
        let mut answer = format!("HTTP/1.1 {}\r\ncontent-length: {}\r\n", head.status, body.len()).into_bytes();
        for (name, value) in &head.headers {
            answer.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        [&answer, &b"\r\n"[..], body.as_bytes()].concat()
    }

    /// `closing` ends an HTTP/1 connection after this answer.
    pub(crate) fn response(&self, run: &str, closing: bool) -> Response<String> {
        let (status, text, refusal) = match self {
            Self::Refused(refusal) if refusal.reason == Reason::Unauthenticated => {
                (StatusCode::PROXY_AUTHENTICATION_REQUIRED, refusal.explain(run), Some(refusal))
            }
            Self::Refused(refusal) => (StatusCode::FORBIDDEN, refusal.explain(run), Some(refusal)),
            Self::BadRequest(refusal) => (StatusCode::BAD_REQUEST, refusal.explain(run), Some(refusal)),
            Self::Unreachable(text, _) => (StatusCode::BAD_GATEWAY, text.clone(), None),
            Self::HungUp => (StatusCode::BAD_GATEWAY, "the origin closed the connection\n".into(), None),
        };
        let mut response = Response::new(text);
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(refusal) = refusal {
            headers.insert("doorward-refusal", HeaderValue::from_static(refusal.reason.word()));
        }
        if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            headers.insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"doorward\""));
        }
        if closing {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}
