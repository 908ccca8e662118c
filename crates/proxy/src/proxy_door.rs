//! The SOCKS5 and HTTP proxy doors: accepts a client, reads its handshake, and serves what it asked for.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use sandbox::RunListener;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::acceptor::Acceptor;
use crate::admission::{Login, ProxyListener, SingleRun};
use crate::client::as_client;
use crate::connection::{self, ConnectRequest};
use crate::door::Door;
use crate::handshake::{ClientRequest, Handshake};
use crate::protocol::{Protocol, answer_and_close};
use crate::relay::reset;
use crate::{http, http_proxy, socks5};

/// Clients of a run's own proxy doors that have not yet said where they want to go.
const MAX_HANDSHAKES: usize = 4096;

/// From the connection to the end of the request.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    /// A TCP client takes `TCP_NODELAY` over from its listener.
    pub async fn accept(&self) -> io::Result<(TcpStream, Option<IpAddr>)> {
        match self {
            Self::Tcp(listener) => {
                listener.accept().await.map(|(client, peer)| (client, Some(peer.ip().to_canonical())))
            }
            Self::Unix(listener) => Ok((as_client(listener.accept().await?.0)?, None)),
        }
    }
}

impl ProxyListener {
    /// Never returns. Its clients are served on the current runtime, and outlive it.
    pub async fn serve(self: Arc<Self>, protocol: Protocol, listener: Listener) {
        let own_address = match &listener {
            Listener::Tcp(listener) => listener.local_addr().ok(),
            Listener::Unix(_) => None,
        };
        let own_address = own_address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        loop {
            match listener.accept().await {
                Ok((client, source)) => drop(tokio::spawn(serve_client(
                    Handshake::new(self.clone(), client, source, own_address),
                    protocol,
                ))),
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }
}

impl Door {
    /// Serves a proxy door of this one run on the current runtime, until the returned task is dropped.
    pub fn open_proxy(
        self: &Arc<Self>,
        protocol: Protocol,
        listener: RunListener,
        login: Option<Login>,
    ) -> io::Result<JoinSet<()>> {
        let proxy = ProxyListener::new(Arc::new(SingleRun(self.clone(), login)), MAX_HANDSHAKES);
        let (mut acceptor, mut tasks) = (Acceptor::new(listener)?, JoinSet::new());
        tasks.spawn(async move {
            loop {
                let (client, _) = acceptor.accept(|_| ()).await;
                // It fails only on a socket that is dead already.
                let _ = client.set_nodelay(true);
                tokio::spawn(serve_client(Handshake::new(proxy.clone(), client, None, acceptor.address), protocol));
            }
        });
        Ok(tasks)
    }
}

async fn serve_client(mut handshake: Handshake, protocol: Protocol) {
    let (listener, source) = (handshake.listener.clone(), handshake.source);
    // Boxed, so that an open tunnel does not carry it around.
    let request = Box::pin(async {
        tokio::select! {
            biased;
            request = timeout(HANDSHAKE_TIMEOUT, read_handshake(&mut handshake, protocol)) => request?,
            () = listener.pending_handshakes.wait(source) => Err(io::ErrorKind::TimedOut.into()),
        }
    })
    .await;
    let Handshake { door, client, unread: mut early, slot: _slot, own_address, .. } = handshake;
    match request {
        Ok(ClientRequest::Tunnel(host, port)) => {
            early.shrink_to_fit();
            connection::serve(door.sending(), client, ConnectRequest { host, port, protocol: Some(protocol), early })
                .await
        }
        Ok(ClientRequest::Requests(login)) => {
            Box::pin(http::forward::serve(door, client, early, own_address, login)).await
        }
        Ok(ClientRequest::Refused(answer)) => answer_and_close(door, client, answer).await,
        Err(_) => reset(&client),
    }
}

pub(crate) async fn read_handshake(handshake: &mut Handshake, protocol: Protocol) -> io::Result<ClientRequest> {
    match protocol {
        Protocol::Socks5 => socks5::read(handshake).await,
        Protocol::Http => http_proxy::read(handshake).await,
    }
}
