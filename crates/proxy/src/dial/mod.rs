//! The one place that connects to the outside. It takes a [`Pass`], and goes only where that says.

mod company_proxy;
mod tcp;

use std::io;
use std::sync::Arc;

use enforce::{Pass, Proxy};
use policy::Reason;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::acceptor::{NO_DESCRIPTORS, is_out_of_descriptors};
use crate::door::Door;
use crate::stop::Stop;

/// An open connection towards a pass's host.
pub(crate) struct Dialled {
    pub stream: TcpStream,
    /// It ends at this proxy, which wants whole HTTP requests with absolute URLs.
    pub forwarder: Option<Arc<Proxy>>,
}

pub(crate) async fn dial(door: &Door, pass: &Pass) -> Result<Dialled, Stop> {
    let dialled = timeout(tcp::TIMEOUT, reach(pass))
        .await
        .unwrap_or_else(|_| Err(io::Error::new(io::ErrorKind::TimedOut, "no answer within 30 seconds")));
    dialled.map_err(|error| {
        let (proxy, resolved) = (pass.route().proxy.is_some(), pass.route().unresolved.is_none());
        tracing::debug!(seq = pass.seq(), proxy, resolved, error = %error.kind(), "cannot connect");
        pass.note_error(&error);
        match is_out_of_descriptors(&error) {
            true => Stop::Refused(door.enforcer.refuse_on(pass, Reason::LimitReached, NO_DESCRIPTORS)),
            false => Stop::unreachable(pass, &error).because(error.kind()),
        }
    })
}

async fn reach(pass: &Pass) -> io::Result<Dialled> {
    let route = pass.route();
    if let Some(proxy) = &route.proxy {
        match Box::pin(company_proxy::connect_through(proxy, pass)).await {
            Ok(stream) => return Ok(Dialled { stream, forwarder: proxy.forwards(pass.port()).then(|| proxy.clone()) }),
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
    let (stream, address) = tcp::race(&route.addresses, pass.port()).await?;
    pass.note_reached(address);
    Ok(Dialled { stream, forwarder: None })
}
