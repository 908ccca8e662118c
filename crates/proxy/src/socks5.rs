//! The SOCKS5 door: RFC 1928, with the passwords of RFC 1929. It takes only `CONNECT`.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use policy::{Host, Reason};
use tokio::io::AsyncWriteExt;

use crate::handshake::{ClientRequest, Handshake};
use crate::stop::Stop;

const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;

pub(crate) async fn read(handshake: &mut Handshake) -> io::Result<ClientRequest> {
    if take(handshake).await? != [VERSION] {
        return Ok(ClientRequest::Refused(vec![VERSION, NO_METHOD]));
    }
    let methods = take_counted(handshake).await?;
    if methods.contains(&PASSWORD) && (handshake.wants_login() || !methods.contains(&NO_LOGIN)) {
        handshake.client.write_all(&[VERSION, PASSWORD]).await?;
        let ([version], user) = (take(handshake).await?, take_counted(handshake).await?);
        let password = take_counted(handshake).await?;
        // Java always offers a login, and without one sends its user's name alone.
        let has_none = password.is_empty() && methods.contains(&NO_LOGIN) && !handshake.names_a_run(&user);
        let given = [user, b":".into(), password].concat();
        if version != 1 || handshake.admit(Some(&given[..]).filter(|_| !has_none)).await.is_err() {
            return Ok(ClientRequest::Refused(vec![1, 1]));
        }
        handshake.client.write_all(&[1, 0]).await?;
    } else if handshake.admit(None).await.is_ok() && methods.contains(&NO_LOGIN) {
        handshake.client.write_all(&[VERSION, NO_LOGIN]).await?;
    } else {
        // Any refusal is for the record; this protocol has no place for it.
        return Ok(ClientRequest::Refused(vec![VERSION, NO_METHOD]));
    }
    read_request(handshake).await
}

async fn read_request(handshake: &mut Handshake) -> io::Result<ClientRequest> {
    let [version, command, _, kind] = take(handshake).await?;
    let text = match (version, kind) {
        (VERSION, 1) => IpAddr::from(take::<4>(handshake).await?).to_string(),
        (VERSION, 4) => IpAddr::from(take::<16>(handshake).await?).to_string(),
        (VERSION, 3) => String::from_utf8_lossy(&take_counted(handshake).await?).into_owned(),
        (VERSION, _) => return Ok(ClientRequest::Refused(reply(Code::AddressNotSupported).into())),
        _ => return Ok(ClientRequest::Refused(reply(Code::Failure).into())),
    };
    let port = u16::from_be_bytes(take(handshake).await?);
    if command != CONNECT {
        handshake.refuse(Reason::Denied, "SOCKS5 may only connect: no policy allows BIND or UDP");
        return Ok(ClientRequest::Refused(reply(Code::CommandNotSupported).into()));
    }
    Ok(handshake
        .tunnel_to(&text, Host::parse(&text).ok(), port)
        .unwrap_or_else(|stop| ClientRequest::Refused(refusal(&stop))))
}

async fn take_bytes(handshake: &mut Handshake, length: usize) -> io::Result<Vec<u8>> {
    while handshake.unread.len() < length {
        handshake.read_more().await?;
    }
    Ok(handshake.unread.drain(..length).collect())
}

async fn take<const N: usize>(handshake: &mut Handshake) -> io::Result<[u8; N]> {
    take_bytes(handshake, N).await?.try_into().map_err(|_| ErrorKind::UnexpectedEof.into())
}

/// A field that begins with its length.
async fn take_counted(handshake: &mut Handshake) -> io::Result<Vec<u8>> {
    let [length] = take(handshake).await?;
    take_bytes(handshake, length.into()).await
}

const VERSION: u8 = 5;

#[derive(Clone, Copy)]
pub(super) enum Code {
    Succeeded = 0,
    Failure = 1,
    NotAllowed = 2,
    NetworkUnreachable = 3,
    HostUnreachable = 4,
    ConnectionRefused = 5,
    TimedOut = 6,
    CommandNotSupported = 7,
    AddressNotSupported = 8,
}

pub(crate) const SUCCESS: [u8; 10] = reply(Code::Succeeded);

/// The address from which the door connects is not the client's to know, so it is all zeros.
pub(super) const fn reply(code: Code) -> [u8; 10] {
    [VERSION, code as u8, 0, 1, 0, 0, 0, 0, 0, 0]
}

pub(crate) fn refusal(stop: &Stop) -> Vec<u8> {
    let code = match stop {
        Stop::Refused(_) | Stop::BadRequest(_) => Code::NotAllowed,
        Stop::Unreachable(_, ErrorKind::ConnectionRefused) => Code::ConnectionRefused,
        Stop::Unreachable(_, ErrorKind::NetworkUnreachable) => Code::NetworkUnreachable,
        Stop::Unreachable(_, ErrorKind::TimedOut) => Code::TimedOut,
        Stop::Unreachable(..) => Code::HostUnreachable,
        Stop::HungUp => Code::Failure,
    };
    reply(code).into()
}
