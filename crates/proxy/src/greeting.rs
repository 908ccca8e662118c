//! A client's first bytes, which say what it speaks and whom it names.

use std::io;
use std::time::Duration;

use enforce::{Enforcer, Pass};
use policy::{Host, Reason};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use crate::hello::{self, Hello, MAX_HELLO, Unfinished, is_web_port};
use crate::relay;

/// From the first byte of a TLS hello to its last.
pub(crate) const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the start of a line is held to see whether it becomes an HTTP request.
const LINE_TIMEOUT: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Greeting {
    pub bytes: Vec<u8>,
    /// How many of them the origin has been sent.
    pub forwarded: usize,
    began: Option<Instant>,
}

impl Greeting {
    pub(crate) fn beginning_with(bytes: Vec<u8>) -> Self {
        Self { began: (!bytes.is_empty()).then(Instant::now), bytes, forwarded: 0 }
    }

    /// Reads until the protocol is known. A client that ends its side first speaks "other".
    pub(crate) async fn read(&mut self, client: &TcpStream) -> io::Result<Hello> {
        loop {
            let unfinished = match hello::read(&self.bytes) {
                Ok(hello) => return Ok(hello),
                Err(unfinished) => unfinished,
            };
            let more = match self.began {
                Some(began) => timeout_at(began + HELLO_TIMEOUT, self.read_more(client)).await??,
                None => self.read_more(client).await?,
            };
            if !more {
                return Ok(cut_short(&unfinished));
            }
        }
    }

    /// The same, with a connection to the origin already open. The start of a line that may not be HTTP is
    /// passed on, since the client may wait for an answer; no request is whole by then.
    pub(crate) async fn read_with_origin(
        &mut self,
        client: &TcpStream,
        origin: &TcpStream,
        pass: &Pass,
    ) -> io::Result<Hello> {
        loop {
            let unfinished = match hello::read(&self.bytes) {
                Ok(hello) => return Ok(hello),
                Err(unfinished) => unfinished,
            };
            let held = self.forwarded < self.bytes.len();
            let deadline = self
                .began
                .filter(|_| held)
                .map(|began| began + if unfinished == Unfinished::Tls { HELLO_TIMEOUT } else { LINE_TIMEOUT });
            tokio::select! {
                biased;
                more = self.read_more(client) => if !more? {
                    return Ok(cut_short(&unfinished));
                },

                () = async { tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => match unfinished {
                    Unfinished::Tls => return Err(io::ErrorKind::TimedOut.into()),
                    Unfinished::Text => self.forward(origin, pass).await?,
                },
            }
        }
    }

    /// False at the end of the stream.
    async fn read_more(&mut self, client: &TcpStream) -> io::Result<bool> {
        loop {
            client.readable().await?;
            self.bytes.reserve(self.bytes.len().clamp(4096, MAX_HELLO));
            match client.try_read_buf(&mut self.bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => {
                    self.began.get_or_insert_with(Instant::now);
                    return Ok(read? > 0);
                }
            }
        }
    }

    pub(crate) async fn forward(&mut self, origin: &TcpStream, pass: &Pass) -> io::Result<()> {
        relay::send(origin, &self.bytes[self.forwarded..], &mut |length| pass.allow_sending(length)).await?;
        self.forwarded = self.bytes.len();
        Ok(())
    }
}

fn cut_short(unfinished: &Unfinished) -> Hello {
    match unfinished {
        Unfinished::Tls => Hello::BrokenTls,
        Unfinished::Text => Hello::Other,
    }
}

pub(crate) fn check_hello(hello: &Hello, pass: &Pass, enforcer: &Enforcer) -> Result<(), (Reason, String)> {
    let (host, port) = (pass.host(), pass.port());
    match hello {
        Hello::Tls { name: Some(name) } => check_name(name, Host::parse(name).ok(), host),
        // Clients of databases and queues send none, and on such a port any other protocol passes unnamed too.
        Hello::Tls { name: None } if !is_web_port(port) && enforcer.has_a_rule_for(host, port) => Ok(()),
        Hello::Tls { name: None } if matches!(host, Host::Name(name) if !name.is_localhost()) => {
            Err((Reason::NameMissing, "the TLS hello has no server name".into()))
        }
        Hello::BrokenTls => Err((Reason::NameMissing, "the TLS hello is malformed, or longer than 64 KiB".into())),
        _ => Ok(()),
    }
}

/// Checks that the host that a client names in its protocol is the one that it was allowed.
pub(crate) fn check_name(text: &str, named: Option<Host>, host: &Host) -> Result<(), (Reason, String)> {
    match named {
        _ if sabotage::breaks("I3") => Ok(()),
        Some(named) if named == *host || (is_local(host) && is_local(&named)) => Ok(()),
        Some(named) => Err((Reason::NameMismatch, format!("the client named {named}"))),
        None => Err((Reason::InvalidName, self::named(text))),
    }
}

fn is_local(host: &Host) -> bool {
    let listed = || workspace::names_in_hosts_file(|address| address.is_loopback());
    host.is_loopback() || matches!(host, Host::Name(name) if listed().iter().any(|(_, listed)| listed == name))
}

/// A refusal's detail about a name that is not valid.
pub(crate) fn named(text: &str) -> String {
    format!("the client named \"{}\"", String::from_iter(text.chars().take(300).flat_map(char::escape_default)))
}
