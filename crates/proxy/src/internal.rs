//! A way in for the supervisor itself, when it speaks to a server in the run's name.

use std::io;
use std::sync::Arc;

use tokio::net::UnixStream;

use crate::client::as_client;
use crate::door::Door;
use crate::http;

impl Door {
    /// A connection on which requests with absolute URLs are judged and sent on, as at the HTTP proxy
    /// door. It is a pair of sockets, so there is no port that another program could reach.
    pub fn enter(self: &Arc<Self>) -> io::Result<UnixStream> {
        let (outer, inner) = UnixStream::pair()?;
        tokio::spawn(http::forward::serve_own(self.clone(), as_client(inner)?));
        Ok(outer)
    }
}
