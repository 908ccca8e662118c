//! The state of a proxy door's client until it has said where it wants to go.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use policy::{Host, Reason};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::admission::{ClientSlot, ProxyListener};
use crate::door::Door;
use crate::stop::Stop;

/// What came of a handshake.
pub(crate) enum ClientRequest {
    Tunnel(Host, u16),
    /// The client sends whole requests. The first is still unread, and has this `Proxy-Authorization`.
    Requests(Option<Vec<u8>>),
    /// With the answer to send.
    Refused(Vec<u8>),
}

/// A client that has yet to say what it wants.
pub(crate) struct Handshake {
    /// Its run's once it is admitted, and until then the listener's own.
    pub door: Arc<Door>,
    pub client: TcpStream,
    pub unread: Vec<u8>,
    pub listener: Arc<ProxyListener>,
    pub slot: Option<ClientSlot>,
    /// `None` on a Unix socket.
    pub source: Option<IpAddr>,
    pub own_address: SocketAddr,
}

impl Handshake {
    pub(crate) fn new(
        listener: Arc<ProxyListener>,
        client: TcpStream,
        source: Option<IpAddr>,
        own_address: SocketAddr,
    ) -> Self {
        Self {
            door: listener.authenticator.own_door(),
            client,
            unread: Vec::new(),
            listener,
            slot: None,
            source,
            own_address,
        }
    }

    pub(crate) async fn read_more(&mut self) -> io::Result<()> {
        // A silent client holds no buffer.
        self.client.readable().await?;
        self.unread.reserve(1000);
        match self.client.read_buf(&mut self.unread).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    pub(crate) fn wants_login(&self) -> bool {
        self.listener.authenticator.wants_login()
    }

    pub(crate) fn names_a_run(&self, user: &[u8]) -> bool {
        self.listener.authenticator.knows(user)
    }

    /// `given` is `USER:PASSWORD`.
    pub(crate) async fn admit(&mut self, given: Option<&[u8]>) -> Result<(), Stop> {
        let admitted = self.listener.authenticator.admit(self.source, given).await;
        self.door = admitted.map_err(|(reason, detail)| self.refuse(reason, &detail))?;
        let crowded = || self.refuse(Reason::LimitReached, "the door is crowded, and this run has had its share");
        self.slot = Some(self.listener.slot(&self.door).ok_or_else(crowded)?);
        Ok(())
    }

    pub(crate) fn refuse(&self, reason: Reason, detail: &str) -> Stop {
        let own = self.own_address;
        match self.slot {
            Some(_) => self.door.refuse_at(own, reason, detail),
            None => {
                self.door.enforcer.refuse_unauthenticated(&Host::Address(own.ip()), own.port(), reason, detail).into()
            }
        }
    }

    pub(crate) fn tunnel_to(&self, text: &str, host: Option<Host>, port: u16) -> Result<ClientRequest, Stop> {
        self.door.host_named(text, host, port, self.own_address).map(|host| ClientRequest::Tunnel(host, port))
    }
}
