//! Scans what a request sends for secrets: its body, and its WebSocket messages. The enforcer has scanned its head.

mod body;
mod login;
pub(super) mod plan;
pub(super) mod stream;

use std::sync::Arc;

use enforce::{Refusal, RequestPass};
use http::request::Parts;

use crate::http::body::AnyBody;
use crate::http::observer::{Direction, MessageFilter, Observer};
use crate::http::request_body::RequestBody;
use crate::http::scan::body::ScannedBody;
use crate::http::scan::stream::StreamScan;

pub(super) struct SecretScan<'a>(pub &'a Arc<RequestPass>);

impl Observer for SecretScan<'_> {
    async fn request(&mut self, head: &mut Parts, body: &mut RequestBody) -> Result<(), Refusal> {
        if !body.is_empty() {
            let plan = plan::plan(body, head, self.0).await;
            let mut scanned = ScannedBody::new(std::mem::take(body), &head.headers, self.0, plan);
            scanned.scan_what_was_read()?;
            *body = RequestBody::new(AnyBody::boxed(scanned));
        }
        Ok(())
    }

    fn message_filters(&self, direction: Direction) -> Vec<Box<dyn MessageFilter>> {
        match direction {
            Direction::ToOrigin => {
                vec![Box::new(StreamScan::new(self.0, "a WebSocket message", self.0.secret_actions()))]
            }
            Direction::ToClient => Vec::new(),
        }
    }
}
