//! The one place that connects to the outside. It takes a [`Pass`], and goes only where that says.

mod company_proxy;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use enforce::{Pass, Proxy};
use policy::Reason;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::Door;
use crate::acceptor::{NO_DESCRIPTORS, is_out_of_descriptors};
use crate::connection::is_web_port;
use crate::http::Stop;

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long an address has to itself before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// An open connection towards a pass's host.
pub(crate) struct Line {
    pub stream: TcpStream,
    /// It ends at this proxy, which wants whole HTTP requests with absolute URLs.
    pub forwarder: Option<Arc<Proxy>>,
}

pub(crate) async fn dial(door: &Door, pass: &Pass) -> Result<Line, Stop> {
    let dialled = timeout(TIMEOUT, reach(pass))
        .await
        .unwrap_or_else(|_| Err(io::Error::new(io::ErrorKind::TimedOut, "no answer within 30 seconds")));
    dialled.map_err(|error| {
        pass.note_error(&error);
        match is_out_of_descriptors(&error) {
            true => Stop::Refused(door.enforcer.refuse_on(pass, Reason::LimitReached, NO_DESCRIPTORS)),
            false => Stop::unreachable(pass, &error).because(error.kind()),
        }
    })
}

async fn reach(pass: &Pass) -> io::Result<Line> {
    let route = pass.route();
    if let Some(proxy) = &route.proxy {
        match Box::pin(company_proxy::through(proxy, pass)).await {
            Ok(stream) => return Ok(Line { stream, forwarder: proxy.forwards(pass.port()).then(|| proxy.clone()) }),
            Err(_) if route.directly && !route.addresses.is_empty() => {}
            Err(error) if is_out_of_descriptors(&error) => return Err(error),
            Err(error) => {
                return Err(io::Error::other(format!("the proxy {}: {error}", proxy.host.with_port(proxy.port))));
            }
        }
    }
    if let Some(why) = &route.unresolved {
        // A lookup fails for want of a descriptor too, and does not say so.
        TcpSocket::new_v4()?;
        return Err(io::Error::other(why.clone()));
    }
    let (stream, address) = race(&route.addresses, pass.port()).await?;
    pass.note_reached(address);
    Ok(Line { stream, forwarder: None })
}

async fn connect(address: IpAddr, port: u16) -> io::Result<(TcpStream, IpAddr)> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    socket.set_nodelay(true)?;
    if is_web_port(port) {
        // There the client speaks first, so its first bytes can carry the handshake's last word.
        sandbox::delay_acknowledgements(&socket);
    }
    #[expect(clippy::disallowed_methods, reason = "this is the one dialler")]
    let stream = socket.connect(SocketAddr::new(address, port)).await?;
    Ok((stream, address))
}

/// The first address to answer wins. The families take turns, since one is often dead as a whole.
async fn race(addresses: &[IpAddr], port: u16) -> io::Result<(TcpStream, IpAddr)> {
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
