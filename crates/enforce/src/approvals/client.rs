//! The connection for whose sake a question is put. Nothing reads from it meanwhile, so its end would
//! go unnoticed, and a yes would send what nobody wants any more.

use std::os::fd::{AsFd, OwnedFd};

use crate::Enforcer;

tokio::task_local! {
    static CLIENT: Option<OwnedFd>;
}

/// A client's socket, beside whatever serves it.
pub struct WatchedClient(Option<OwnedFd>);

impl Enforcer {
    /// It costs a descriptor, so only a policy that can ask pays it. Without one, a question waits out its time.
    pub fn watch(&self, client: &impl AsFd) -> WatchedClient {
        WatchedClient(self.may_ask().then(|| client.as_fd().try_clone_to_owned().ok()).flatten())
    }
}

impl WatchedClient {
    /// A question that `work` puts is withdrawn when the client ends its side.
    pub fn during<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CLIENT.scope(self.0, work)
    }
}

pub(super) fn is_watched() -> bool {
    CLIENT.try_with(Option::is_some).unwrap_or(false)
}

pub(super) fn has_left() -> bool {
    CLIENT.try_with(|client| client.as_ref().is_some_and(sandbox::has_hung_up)).unwrap_or(false)
}
