//! What the readers of both transports share: the server's state, and what to do about a malformed message.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::watch;

use crate::message::{Malformed, Message, Rejection};
use crate::outline::{Outline, Role};

/// What a server's readers tell the guard.
pub(crate) struct Monitor {
    /// Grows with each notice that a list has changed.
    pub changes: watch::Sender<u64>,
    pub gone: watch::Sender<bool>,
    on_output: Box<dyn Fn(&str) + Send + Sync>,
}

/// What to do about a malformed message from the server.
pub(super) enum Recovery {
    None,
    /// The call with this id fails for that reason. A null id could be any call's.
    Fail(Value, String),
    /// The server waits for this.
    Reply(Message),
}

impl Monitor {
    pub(super) fn new(on_output: impl Fn(&str) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { changes: Default::default(), gone: Default::default(), on_output: Box::new(on_output) })
    }

    pub(super) fn recover(&self, Malformed { bytes, error }: Malformed) -> Recovery {
        let Outline { role, id } = Outline::of(&bytes);
        match role {
            Role::Answer => return Recovery::Fail(id, format!("the server's answer is refused: {error}")),
            Role::Noise => (self.on_output)(String::from_utf8_lossy(&bytes[..bytes.len().min(64 << 10)]).trim_end()),
            Role::Request | Role::Notice => {
                (self.on_output)(&format!("doorward: a message of the server's is dropped: {error}"))
            }
        }
        if role == Role::Request { Recovery::Reply(Rejection::malformed(&id, &error).answer()) } else { Recovery::None }
    }

    pub(super) fn note_list_change(&self, message: &Message) {
        if message.method().is_some_and(|method| method.ends_with("/list_changed")) {
            self.changes.send_modify(|count| *count += 1);
        }
    }
}
