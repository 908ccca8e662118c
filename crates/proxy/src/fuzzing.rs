//! The door's parsers, for `fuzz/`. Each takes a client's bytes in the pieces in which they arrive.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use secrets::Scanner;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::admission::ProxyListener;
use crate::client::as_client;
use crate::door::Door;
use crate::handshake::{ClientRequest, Handshake};
use crate::http::mask::MessageMask;
use crate::http::{framing, websocket};
use crate::protocol::Protocol;
use crate::proxy_door::read_handshake;

/// What a client is first taken for, or `None` while it has not said enough.
pub fn hello(pieces: &[&[u8]]) -> Option<String> {
    let mut bytes = Vec::new();
    pieces.iter().find_map(|piece| {
        bytes.extend_from_slice(piece);
        crate::hello::read(&bytes).ok().map(|hello| format!("{hello:?}"))
    })
}

pub fn plain_heads(pieces: &[&[u8]]) -> usize {
    framing::plain_heads(pieces)
}

pub fn masked_frames(pieces: &[&[u8]], scanner: &Arc<Scanner>) -> io::Result<Vec<u8>> {
    websocket::filtered(pieces, || vec![Box::new(MessageMask::new(scanner.clone()))])
}

/// The frames of each message that is whole.
pub fn whole_messages(pieces: &[&[u8]]) -> io::Result<Vec<Vec<u8>>> {
    let (mut messages, mut whole) = (crate::http::messages::Messages::default(), Vec::new());
    for piece in pieces {
        messages.push(piece);
        while let Some(message) = messages.next()? {
            whole.push(message.frames);
        }
    }
    Ok(whole)
}

pub fn lookup(door: &Door, query: &[u8]) -> Option<Vec<u8>> {
    crate::dns::Answer::to(door, query, None)?.datagram()
}

pub fn host_at(door: &Door, address: Ipv4Addr) -> policy::Host {
    door.host_at(address.into(), 443)
}

/// The `HOST:PORT` of the tunnel that a client asks for, and the bytes that would go into it.
/// Nothing is resolved or dialled.
pub async fn tunnel(
    listener: &Arc<ProxyListener>,
    protocol: Protocol,
    pieces: &[&[u8]],
) -> io::Result<(String, Vec<u8>)> {
    let (mut client, accepted) = UnixStream::pair()?;
    let mut handshake = Handshake::new(listener.clone(), as_client(accepted)?, None, (Ipv4Addr::LOCALHOST, 0).into());
    let write = async {
        for piece in pieces {
            client.write_all(piece).await?;
            tokio::task::yield_now().await;
        }
        client.shutdown().await
    };
    let read = async {
        let asked = read_handshake(&mut handshake, protocol).await?;
        let ClientRequest::Tunnel(host, port) = asked else { return Err(io::Error::other("it gets no tunnel")) };
        handshake.client.read_to_end(&mut handshake.unread).await?;
        Ok((host.with_port(port), std::mem::take(&mut handshake.unread)))
    };
    tokio::try_join!(write, read).map(|((), tunnel)| tunnel)
}
