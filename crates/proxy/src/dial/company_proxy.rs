//! The way through a company proxy.

use std::io;
use std::net::IpAddr;

use enforce::{Pass, Proxy, ProxyKind};
use policy::Host;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::dial::tcp::{connect, race};
use crate::tls;
use crate::tls::client::Offer;

/// Asks the company proxy to connect. It is given the name, since it may be the only one to know it.
pub(super) async fn connect_through(proxy: &Proxy, pass: &Pass) -> io::Result<TcpStream> {
    #[expect(clippy::disallowed_methods, reason = "the proxy's name is the user's own setting, not the run's")]
    let found = tokio::net::lookup_host((proxy.host.to_string(), 0)).await?;
    let (mut stream, _) = race(&Vec::from_iter(found.map(|found| found.ip())), proxy.port).await?;
    if proxy.kind == ProxyKind::Https {
        stream = as_plain_socket(tls::client::connect(stream, &proxy.host, Offer::Http1).await?).await?;
    }
    match proxy.kind {
        ProxyKind::Socks5 => ask_socks5(&mut stream, proxy, pass).await?,
        _ if proxy.forwards(pass.port()) => {}
        _ => ask_connect(&mut stream, proxy, pass).await?,
    }
    Ok(stream)
}

/// A plain socket that leads into `secured`, so that the rest of the door knows only sockets.
async fn as_plain_socket(mut secured: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> io::Result<TcpStream> {
    let listener = TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, 0)).await?;
    let place = listener.local_addr()?;
    let (near, _) = connect(place.ip(), place.port()).await?;
    let (mut far, peer) = listener.accept().await?;
    if peer != near.local_addr()? {
        return Err(io::Error::other("another program took doorward's own connection"));
    }
    far.set_nodelay(true)?;
    tokio::spawn(async move {
        tokio::io::copy_bidirectional(&mut far, &mut secured).await.inspect_err(|_| crate::relay::reset(&far))
    });
    Ok(near)
}

async fn ask_connect(stream: &mut TcpStream, proxy: &Proxy, pass: &Pass) -> io::Result<()> {
    let target = pass.host().with_port(pass.port());
    let login = proxy.authorization().map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n").as_bytes()).await?;
    // Byte by byte: what follows the head is the origin's.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") && head.len() < 16 * 1024 {
        head.push(stream.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut answer = httparse::Response::new(&mut headers);
    match (answer.parse(&head), answer.code) {
        (Ok(httparse::Status::Complete(_)), Some(200..300)) => Ok(()),
        (_, Some(407)) => Err(io::Error::other("it wants a user and password that it knows (407)")),
        (_, Some(code)) => Err(io::Error::other(format!("it answered {code}"))),
        _ => Err(io::Error::other("it does not speak HTTP")),
    }
}

async fn ask_socks5(stream: &mut TcpStream, proxy: &Proxy, pass: &Pass) -> io::Result<()> {
    let counted = |text: &str| {
        Ok::<_, io::Error>([&[u8::try_from(text.len()).map_err(io::Error::other)?], text.as_bytes()].concat())
    };
    stream.write_all(if proxy.login().is_some() { &[5, 2, 0, 2] } else { &[5, 1, 0] }).await?;
    let admitted = match (stream.read_u16().await?, proxy.login()) {
        (0x0500, _) => true,
        (0x0502, Some((user, password))) => {
            stream.write_all(&[vec![1], counted(user)?, counted(password)?].concat()).await?;
            stream.read_u16().await? & 0xff == 0
        }
        _ => false,
    };
    if !admitted {
        return Err(io::Error::other("it wants a user and password that it knows"));
    }
    let target = match pass.host() {
        Host::Name(name) => [vec![3], counted(name.as_str())?].concat(),
        Host::Address(IpAddr::V4(address)) => [&[1][..], &address.octets()].concat(),
        Host::Address(IpAddr::V6(address)) => [&[4][..], &address.octets()].concat(),
    };
    stream.write_all(&[&[5, 1, 0][..], &target, &pass.port().to_be_bytes()].concat()).await?;
    let bound_length = match stream.read_u32().await?.to_be_bytes() {
        [5, 0, _, 1] => 4,
        [5, 0, _, 4] => 16,
        [5, 0, _, 3] => stream.read_u8().await?.into(),
        [_, code, ..] => return Err(io::Error::other(format!("it answered with SOCKS5 code {code}"))),
    };
    stream.read_exact(&mut vec![0; bound_length + 2]).await.map(drop)
}
