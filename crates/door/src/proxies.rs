//! What the two proxy doors share: who may use them, and how long a client may take to ask.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use confine::Gate;
use policy::{Host, Reason};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::acceptor::Acceptor;
use crate::connection::{self, Arrival};
use crate::http::{self, Stop};
use crate::relay::reset;
use crate::{Door, http_proxy, socks5};

/// From the connection to the end of the request.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// How long a refused client may go on sending, so that it gets to read its answer.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Socks5,
    Http,
}

/// For a door that other programs can reach too.
#[derive(Clone, Debug)]
pub struct Login {
    pub user: String,
    pub password: String,
}

/// What came of a handshake.
pub(crate) enum Asked {
    Tunnel(Host, u16),
    /// The client sends whole requests, and the first is still unread.
    Requests,
    /// With the answer that says so.
    Nothing(Vec<u8>),
}

/// A client that has yet to say what it wants.
pub(crate) struct Handshake<'a> {
    pub door: &'a Door,
    pub client: &'a mut TcpStream,
    pub unread: Vec<u8>,
    login: Option<&'a Login>,
    own_address: SocketAddr,
}

impl Protocol {
    pub(crate) fn welcome(self) -> &'static [u8] {
        match self {
            Self::Socks5 => &socks5::WELCOME,
            Self::Http => b"HTTP/1.1 200 Connection established\r\n\r\n",
        }
    }

    pub(crate) fn turn_away(self, door: &Door, client: TcpStream, stop: &Stop) {
        let answer = match self {
            Self::Socks5 => socks5::refusal(stop),
            Self::Http => stop.written_out(&door.warden.ledger.run),
        };
        tokio::spawn(part(client, answer));
    }
}

/// A close with bytes unread is a reset, which can overtake the answer.
async fn part(mut client: TcpStream, answer: Vec<u8>) {
    let told = async {
        client.write_all(&answer).await?;
        client.shutdown().await?;
        crate::relay::discard(&client).await
    };
    let _ = timeout(LINGER, told).await;
}

impl Door {
    /// Serves a proxy door on the current runtime, until the returned task is dropped.
    pub fn open_proxy(
        self: &Arc<Self>,
        protocol: Protocol,
        gate: Gate,
        login: Option<Login>,
    ) -> io::Result<JoinSet<()>> {
        let (mut acceptor, door, mut tasks) = (Acceptor::new(gate)?, self.clone(), JoinSet::new());
        tasks.spawn(async move {
            while let Ok(turn) = door.handshakes.clone().acquire_owned().await {
                let ((mut client, _), own_address) = (acceptor.accept(|_| ()).await, acceptor.address);
                let (door, login) = (door.clone(), login.clone());
                tokio::spawn(async move {
                    let (login, unread) = (login.as_ref(), Vec::new());
                    let heard =
                        Handshake { door: &door, client: &mut client, unread, login, own_address }.hear(protocol).await;
                    drop(turn);
                    match heard {
                        Ok((Asked::Tunnel(host, port), early)) => {
                            connection::serve(
                                door.sending(),
                                client,
                                Arrival { host, port, asked_in: Some(protocol), early },
                            )
                            .await
                        }
                        Ok((Asked::Requests, unread)) => {
                            Box::pin(http::forward::serve(door, client, unread, own_address)).await
                        }
                        Ok((Asked::Nothing(answer), _)) => part(client, answer).await,
                        Err(_) => reset(&client),
                    }
                });
            }
        });
        Ok(tasks)
    }

    /// The host that a client of a proxy door names. One that it names wrongly is refused under the
    /// door's own address.
    pub(crate) fn host_named(&self, text: &str, host: Option<Host>, port: u16, own: SocketAddr) -> Result<Host, Stop> {
        match host.filter(|_| port != 0) {
            Some(Host::Address(address)) => Ok(self.host_at(address, port)),
            Some(name) => Ok(name),
            None => Err(self.refuse_at(own, Reason::InvalidName, &connection::named(text))),
        }
    }

    fn refuse_at(&self, own: SocketAddr, reason: Reason, detail: &str) -> Stop {
        self.warden.refuse(&Host::Address(own.ip()), own.port(), reason, detail).into()
    }
}

impl Handshake<'_> {
    /// With what the client sent beyond its handshake.
    async fn hear(mut self, protocol: Protocol) -> io::Result<(Asked, Vec<u8>)> {
        self.client.set_nodelay(true)?;
        let heard = async {
            match protocol {
                Protocol::Socks5 => socks5::hear(&mut self).await,
                Protocol::Http => http_proxy::hear(&mut self).await,
            }
        };
        Ok((timeout(HANDSHAKE_PATIENCE, heard).await??, self.unread))
    }

    pub(crate) async fn read_more(&mut self) -> io::Result<()> {
        self.unread.reserve(4096);
        match self.client.read_buf(&mut self.unread).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    pub(crate) fn wants_login(&self) -> bool {
        self.login.is_some()
    }

    /// `given` is `USER:PASSWORD`.
    pub(crate) fn admit(&self, given: Option<&[u8]>) -> Result<(), Stop> {
        let Some(Login { user, password }) = self.login else { return Ok(()) };
        // Digests, so that the time of the comparison tells nothing.
        let digest = |bytes: &[u8]| ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().to_vec();
        match given.is_some_and(|given| digest(given) == digest(format!("{user}:{password}").as_bytes())) {
            true => Ok(()),
            false => Err(self.refuse(Reason::Unauthenticated, "a client of the proxy door lacks this run's password")),
        }
    }

    pub(crate) fn refuse(&self, reason: Reason, detail: &str) -> Stop {
        self.door.refuse_at(self.own_address, reason, detail)
    }

    pub(crate) fn tunnel_to(&self, text: &str, host: Option<Host>, port: u16) -> Result<Asked, Stop> {
        self.door.host_named(text, host, port, self.own_address).map(|host| Asked::Tunnel(host, port))
    }
}
