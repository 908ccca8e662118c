//! The connection that waits for an answer. Nothing reads from it meanwhile, so its end would
//! go unnoticed, and an approval would send what nobody wants any more.

use std::os::fd::OwnedFd;

tokio::task_local! {
    static CLIENT: Option<OwnedFd>;
}

/// A client's socket, beside whatever serves it.
pub struct WatchedClient(pub(super) Option<OwnedFd>);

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
