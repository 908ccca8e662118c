//! One client's HTTP connection, and where its requests go.

use std::io;
use std::sync::Arc;

use enforce::Pass;
use policy::Reason;

use crate::door::Door;
use crate::http::body::describe;
use crate::http::upstream::{FirstConnection, Upstream};
use crate::stop::Stop;

pub(crate) struct Session {
    pub(super) door: Arc<Door>,
    pub(super) upstream: Result<Upstream, Stop>,
}

impl Session {
    pub(crate) fn new(door: Arc<Door>, pass: Arc<Pass>, secure: bool, first: FirstConnection) -> Self {
        pass.note_requests();
        Self { upstream: Ok(Upstream::new(door.clone(), pass, secure, first)), door }
    }

    /// Answers every request with the reason why there is no connection.
    pub(crate) fn stopped(door: Arc<Door>, stop: Stop) -> Self {
        Self { door, upstream: Err(stop) }
    }

    pub(crate) fn note_failed_handshake(&self, error: &io::Error) {
        let Ok(upstream) = &self.upstream else { return };
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::NoApplicationProtocol) => {
                self.door.enforcer.refuse_on(&upstream.pass, Reason::NotHttp, "the client offers no version of HTTP");
            }
            _ => upstream
                .pass
                .note_error(format_args!("TLS with the client, which may not trust the run's authority: {error}")),
        }
    }

    pub(super) fn note_failure(&self, error: &hyper::Error) {
        let Ok(upstream) = &self.upstream else { return };
        if error.is_parse_too_large() {
            self.door.enforcer.refuse_on(
                &upstream.pass,
                Reason::LimitReached,
                "a request's head has over 256 KiB or 100 headers, or its URL over 64 KiB",
            );
        } else if error.is_parse() {
            self.door.enforcer.refuse_on(&upstream.pass, Reason::NotHttp, &error.to_string());
        } else if error.is_user() {
            upstream.pass.note_error(describe(error));
        }
    }
}
