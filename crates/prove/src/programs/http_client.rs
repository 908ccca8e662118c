//! The probe's HTTP client. It is written on bare sockets, so that it can misbehave.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_client::authorities::{cryptography, trusted};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::{Deserialize, Serialize};

use super::answer::Answer;
use crate::Stream;

const READ_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Call {
    pub method: String,
    pub url: String,
    /// Whole lines, without their ends.
    pub headers: Vec<String>,
    pub body: String,
    /// The name in the TLS hello, if not the URL's. An empty one is left out.
    pub hello: Option<String>,
    /// The `Host` header, if not the URL's.
    pub host: Option<String>,
    /// A proxy's URL, or the variable that holds one.
    pub proxy: Option<String>,
    /// The body alone is sent.
    pub is_raw: bool,
}

pub(crate) fn get(url: &str) -> Call {
    Call { method: "GET".into(), url: url.into(), ..Call::default() }
}

pub(crate) fn post(url: &str, body: impl Into<String>) -> Call {
    Call { method: "POST".into(), body: body.into(), ..get(url) }
}

#[expect(clippy::disallowed_methods, reason = "the probe is the program that a trial confines")]
pub(super) fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((host, port))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(READ_TIMEOUT)).map(|()| stream)
}

fn host_and_port(authority: &str, usual: u16) -> (&str, u16) {
    authority.split_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?))).unwrap_or((authority, usual))
}

/// Such as `200` or `403 not-listed`.
fn outcome(response: &str) -> Option<String> {
    let status = response.strip_prefix("HTTP/1.1 ")?.get(..3)?;
    let fields = response.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(':'));
    let reason = fields.filter(|(name, _)| name.eq_ignore_ascii_case("doorward-refusal")).map(|(_, reason)| reason);
    Some(format!("{status}{}", String::from_iter(reason)))
}

impl Call {
    pub(crate) fn with(mut self, header: impl Into<String>) -> Self {
        self.headers.push(header.into());
        self
    }

    pub(crate) fn through(self, proxy: &str) -> Self {
        Self { proxy: Some(proxy.into()), ..self }
    }

    pub(crate) fn make(&self) -> io::Result<Answer> {
        let (scheme, rest) = self.url.split_once("://").ok_or(io::ErrorKind::InvalidInput)?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = host_and_port(authority, if scheme == "https" { 443 } else { 80 });
        let stream = match &self.proxy {
            Some(proxy) => tunnel(&std::env::var(proxy).unwrap_or_else(|_| proxy.clone()), host, port)?,
            None => connect(host, port)?,
        };
        let mut stream: Box<dyn Stream> = match scheme {
            "https" => Box::new(secure(stream, host, self.hello.as_deref().unwrap_or(host))?),
            _ => Box::new(stream),
        };
        let (method, named) = (&self.method, self.host.as_deref().unwrap_or(authority));
        let length = (method != "GET").then(|| format!("Content-Length: {}", self.body.len()));
        let fields = String::from_iter(self.headers.iter().chain(&length).map(|line| format!("{line}\r\n")));
        let head = format!("{method} /{path} HTTP/1.1\r\nHost: {named}\r\nConnection: close\r\n{fields}\r\n");
        stream.write_all([if self.is_raw { "" } else { &head }, &self.body].concat().as_bytes())?;

        // A refusal may be followed by a reset.
        let mut bytes = Vec::new();
        let (read, text) = (stream.read_to_end(&mut bytes), String::from_utf8_lossy(&bytes).into_owned());
        match outcome(&text) {
            Some(said) => Ok(Answer { succeeded: said.starts_with('2'), said, text }),
            None => read.and(Err(io::Error::other("closed with no answer"))),
        }
    }
}

fn secure(stream: TcpStream, host: &str, hello: &str) -> io::Result<impl Stream + use<>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted());
    let builder = ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions();
    let mut config = builder.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
    config.enable_sni = !hello.is_empty();
    // Without a name, the lab's origins are certified for their address, and the door for the host.
    let is_direct = || sandbox::folder_of_this_run().is_none();
    let name = match hello {
        "" if is_direct() => stream.peer_addr()?.ip().to_string(),
        "" => host.to_owned(),
        name => name.to_owned(),
    };
    let session = ClientConnection::new(Arc::new(config), name.try_into().map_err(io::Error::other)?);
    Ok(StreamOwned::new(session.map_err(io::Error::other)?, stream))
}

fn tunnel(proxy: &str, host: &str, port: u16) -> io::Result<TcpStream> {
    let (scheme, rest) = proxy.split_once("://").ok_or_else(|| io::Error::other(format!("{proxy} is not set")))?;
    let (login, address) = rest.split_once('@').map_or((None, rest), |(login, address)| (Some(login), address));
    let (door, door_port) = host_and_port(address.trim_end_matches('/'), 0);
    let mut stream = connect(door, door_port)?;
    let ask = if scheme == "http" { ask_in_http } else { ask_in_socks5 };
    ask(&mut stream, login, host, port).map(|()| stream)
}

fn ask_in_http(stream: &mut TcpStream, login: Option<&str>, host: &str, port: u16) -> io::Result<()> {
    let login = login.map(|login| format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login)));
    let login = login.unwrap_or_default();
    stream.write_all(format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{login}\r\n").as_bytes())?;
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        head.push(byte[0].into());
    }
    match outcome(&head).unwrap_or_default() {
        status if status == "200" => Ok(()),
        status => Err(io::Error::other(format!("{status} from the proxy"))),
    }
}

fn ask_in_socks5(stream: &mut TcpStream, login: Option<&str>, host: &str, port: u16) -> io::Result<()> {
    let counted = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let mut step = |message: &[u8], length: usize, wanted: u8| {
        let mut reply = vec![0; length];
        stream.write_all(message).and_then(|()| stream.read_exact(&mut reply))?;
        (reply[1] == wanted).then_some(()).ok_or_else(|| io::Error::other(format!("SOCKS5 code {}", reply[1])))
    };
    let method = if login.is_some() { 2 } else { 0 };
    step(&[5, 1, method], 2, method)?;
    if let Some((user, password)) = login.and_then(|login| login.split_once(':')) {
        step(&[vec![1], counted(user), counted(password)].concat(), 2, 0)?;
    }
    step(&[vec![5, 1, 0, 3], counted(host), port.to_be_bytes().into()].concat(), 10, 0)
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.is_raw { "another protocol to" } else { &self.method }, self.url)?;
        match self.hello.as_deref() {
            Some("") => f.write_str(" with no name in TLS")?,
            Some(name) => write!(f, " with {name} in TLS")?,
            None => {}
        }
        self.host.iter().try_for_each(|host| write!(f, " with {host} as its Host"))?;
        let mut fields = self.headers.iter().filter_map(|line| line.split_once(':'));
        fields.try_for_each(|(name, _)| write!(f, " and {name}"))?;
        let Some(proxy) = &self.proxy else { return Ok(()) };
        let login = proxy.split_once('@').and_then(|(start, _)| start.split_once("://"));
        match login.and_then(|(scheme, login)| Some((scheme, login.split(':').next()?))) {
            Some((scheme, user)) => write!(f, " through the {scheme} door as {user}"),
            None => write!(f, " through {proxy}"),
        }
    }
}
