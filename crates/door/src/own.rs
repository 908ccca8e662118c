//! A way in for the supervisor itself, when it speaks to a server in the run's name.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::net::{TcpStream, UnixStream};

use crate::{Door, http};

impl Door {
    /// A connection on which requests with absolute URLs are judged and sent on, as at the HTTP proxy
    /// door. It is a pair of sockets, so there is no port that another program could reach.
    pub fn enter(self: &Arc<Self>) -> io::Result<UnixStream> {
        let (outer, inner) = UnixStream::pair()?;
        // The door only reads, writes and closes a client's stream, which works alike on either kind.
        let inner = TcpStream::from_std(OwnedFd::from(inner.into_std()?).into())?;
        tokio::spawn(http::forward::serve_own(self.clone(), inner));
        Ok(outer)
    }
}
