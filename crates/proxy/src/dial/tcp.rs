//! Opens a TCP connection to the first of some addresses that answers.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::hello::is_web_port;

pub(super) const TIMEOUT: Duration = Duration::from_secs(30);

/// How long an address has to itself before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) async fn connect(address: IpAddr, port: u16) -> io::Result<(TcpStream, IpAddr)> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    socket.set_nodelay(true)?;
    if is_web_port(port) {
        // There the client speaks first, so its first bytes can carry the handshake's last ACK.
        sandbox::delay_acknowledgements(&socket);
    }
    #[expect(clippy::disallowed_methods, reason = "this is the one dialler")]
    let stream = socket.connect(SocketAddr::new(address, port)).await?;
    Ok((stream, address))
}

/// The first address to answer wins. The families take turns, since one is often dead as a whole.
pub(super) async fn race(addresses: &[IpAddr], port: u16) -> io::Result<(TcpStream, IpAddr)> {
    if let [only] = addresses {
        return connect(*only, port).await;
    }
    let (preferred, others): (Vec<IpAddr>, Vec<_>) =
        addresses.iter().partition(|address| address.is_ipv6() == addresses[0].is_ipv6());
    let mut turns = (0..addresses.len())
        .flat_map(|turn| [preferred.get(turn).copied(), others.get(turn).copied()])
        .flatten()
        .peekable();
    let (mut attempts, mut failure) = (JoinSet::new(), io::Error::other("the name has no address"));
    loop {
        turns.next().map(|address| attempts.spawn(connect(address, port)));
        let time_limit = if turns.peek().is_some() { HEAD_START } else { TIMEOUT };
        match timeout(time_limit, attempts.join_next()).await {
            Ok(Some(Ok(Ok(won)))) => return Ok(won),
            Ok(Some(Ok(Err(error)))) => failure = error,
            Ok(None) => return Err(failure),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}
