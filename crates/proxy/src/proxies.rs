//! What the two proxy doors share: a client's way from its first byte to a run's door.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use policy::{Host, Reason};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::connection::{self, Arrival};
use crate::entrance::Seat;
use crate::http::{self, Stop};
use crate::relay::reset;
use crate::{Door, ProxyListener, greeting, http_proxy, socks5};

/// From the connection to the end of the request.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a refused client may go on sending, so that it gets to read its answer.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Socks5,
    Http,
}

/// What came of a handshake.
pub(crate) enum Asked {
    Tunnel(Host, u16),
    /// The client sends whole requests. The first is still unread, and has this `Proxy-Authorization`.
    Requests(Option<Vec<u8>>),
    /// With the answer that says so.
    Nothing(Vec<u8>),
}

/// A client that has yet to say what it wants.
pub(crate) struct Handshake {
    /// Its run's once it is admitted, and until then the entrance's own.
    pub door: Arc<Door>,
    pub client: TcpStream,
    pub unread: Vec<u8>,
    entrance: Arc<ProxyListener>,
    seat: Option<Seat>,
    /// `None` on a Unix socket.
    source: Option<IpAddr>,
    own_address: SocketAddr,
}

impl Protocol {
    pub(crate) fn welcome(self) -> &'static [u8] {
        match self {
            Self::Socks5 => &socks5::WELCOME,
            Self::Http => b"HTTP/1.1 200 Connection established\r\n\r\n",
        }
    }

    pub(crate) fn turn_away(self, door: &Arc<Door>, client: TcpStream, stop: &Stop) {
        let answer = match self {
            Self::Socks5 => socks5::refusal(stop),
            Self::Http => stop.written_out(&door.enforcer.log.run),
        };
        tokio::spawn(part(door.clone(), client, answer));
    }
}

/// A close with bytes unread is a reset, which can overtake the answer.
async fn part(door: Arc<Door>, mut client: TcpStream, answer: Vec<u8>) {
    let told = async {
        client.write_all(&answer).await?;
        client.shutdown().await?;
        match door.explanations.try_acquire() {
            Ok(_turn) => crate::relay::discard(&client).await,
            Err(_) => Ok(()),
        }
    };
    let _ = timeout(LINGER, told).await;
}

impl Door {
    /// The host that a client of a proxy door names. One that it names wrongly is refused under the
    /// door's own address.
    pub(crate) fn host_named(&self, text: &str, host: Option<Host>, port: u16, own: SocketAddr) -> Result<Host, Stop> {
        match host.filter(|_| port != 0) {
            Some(Host::Address(address)) => Ok(self.host_at(address, port)),
            Some(name) => Ok(name),
            None => Err(self.refuse_at(own, Reason::InvalidName, &greeting::named(text))),
        }
    }

    pub(crate) fn refuse_at(&self, own: SocketAddr, reason: Reason, detail: &str) -> Stop {
        self.enforcer.refuse(&Host::Address(own.ip()), own.port(), reason, detail).into()
    }
}

impl Handshake {
    pub(crate) fn new(
        entrance: Arc<ProxyListener>,
        client: TcpStream,
        source: Option<IpAddr>,
        own_address: SocketAddr,
    ) -> Self {
        Self {
            door: entrance.authenticator.own_door(),
            client,
            unread: Vec::new(),
            entrance,
            seat: None,
            source,
            own_address,
        }
    }

    pub(crate) async fn serve(mut self, protocol: Protocol) {
        let (entrance, source) = (self.entrance.clone(), self.source);
        // Boxed, so that an open tunnel does not carry it around.
        let heard = Box::pin(async {
            let heard = async {
                match protocol {
                    Protocol::Socks5 => socks5::hear(&mut self).await,
                    Protocol::Http => http_proxy::hear(&mut self).await,
                }
            };
            tokio::select! {
                biased;
                heard = timeout(HANDSHAKE_TIMEOUT, heard) => heard?,
                () = entrance.pending_handshakes.wait(source) => Err(io::ErrorKind::TimedOut.into()),
            }
        })
        .await;
        let Self { door, client, unread: mut early, seat: _seat, own_address, .. } = self;
        match heard {
            Ok(Asked::Tunnel(host, port)) => {
                early.shrink_to_fit();
                connection::serve(door.sending(), client, Arrival { host, port, asked_in: Some(protocol), early }).await
            }
            Ok(Asked::Requests(login)) => Box::pin(http::forward::serve(door, client, early, own_address, login)).await,
            Ok(Asked::Nothing(answer)) => part(door, client, answer).await,
            Err(_) => reset(&client),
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
        self.entrance.authenticator.wants_login()
    }

    pub(crate) fn names_a_run(&self, user: &[u8]) -> bool {
        self.entrance.authenticator.knows(user)
    }

    /// `given` is `USER:PASSWORD`.
    pub(crate) async fn admit(&mut self, given: Option<&[u8]>) -> Result<(), Stop> {
        let admitted = self.entrance.authenticator.admit(self.source, given).await;
        self.door = admitted.map_err(|(reason, detail)| self.refuse(reason, &detail))?;
        let crowded = || self.refuse(Reason::LimitReached, "the door is crowded, and this run has had its share");
        self.seat = Some(self.entrance.seat(&self.door).ok_or_else(crowded)?);
        Ok(())
    }

    pub(crate) fn refuse(&self, reason: Reason, detail: &str) -> Stop {
        let own = self.own_address;
        match self.seat {
            Some(_) => self.door.refuse_at(own, reason, detail),
            None => self.door.enforcer.refuse_stranger(&Host::Address(own.ip()), own.port(), reason, detail).into(),
        }
    }

    pub(crate) fn tunnel_to(&self, text: &str, host: Option<Host>, port: u16) -> Result<Asked, Stop> {
        self.door.host_named(text, host, port, self.own_address).map(|host| Asked::Tunnel(host, port))
    }
}
