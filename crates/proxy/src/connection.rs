//! One connection, from the warden's decision to its end. Every way in leads here.

use std::io;
use std::sync::Arc;

use enforce::Pass;
use policy::{Host, Reason};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::client::Client;
use crate::dial::{Line, dial};
use crate::explain::explain_apart;
use crate::greeting::{Greeting, HELLO_TIMEOUT, check_hello};
use crate::hello::Hello;
use crate::http::{self, FirstLine, Session, Stop};
use crate::{Protocol, Sending, relay};

/// Where a client wants to go, and how it said so.
pub(crate) struct Arrival {
    pub host: Host,
    pub port: u16,
    /// The protocol in which it asked, and awaits an answer.
    pub asked_in: Option<Protocol>,
    /// What it sent beyond that.
    pub early: Vec<u8>,
}

impl Arrival {
    pub(crate) fn unasked(host: Host, port: u16) -> Self {
        Self { host, port, asked_in: None, early: Vec::new() }
    }

    fn turn_away(self, sending: Sending, client: TcpStream, stop: Stop) {
        match self.asked_in {
            Some(protocol) => protocol.turn_away(&sending.0, client, &stop),
            None => explain_apart(sending, client, self.early, self.host, self.port, stop),
        }
    }
}

pub(crate) fn serve(sending: Sending, client: TcpStream, arrival: Arrival) -> impl Future<Output = ()> {
    sending.0.enforcer.watch(&client).during(judge_and_serve(sending, client, arrival))
}

async fn judge_and_serve(sending: Sending, client: TcpStream, arrival: Arrival) {
    let pass = match sending.0.enforcer.connect(arrival.host.clone(), arrival.port).await {
        Ok(pass) => Arc::new(pass),
        Err(refusal) => return arrival.turn_away(sending, client, Stop::Refused(refusal)),
    };
    tokio::select! {
        biased;
        () = pass.withdrawn() => {}
        () = serve_allowed(sending, client, arrival, pass.clone()) => {}
    }
}

async fn serve_allowed(sending: Sending, client: TcpStream, arrival: Arrival, pass: Arc<Pass>) {
    // The origin may be the one to speak first, so it is dialled before the client is heard.
    let origin = match pass.is_inspected() {
        true => None,
        false => match dial(&sending.0, &pass).await {
            Ok(origin) => Some(origin),
            Err(stop) => return arrival.turn_away(sending, client, stop),
        },
    };
    if let Err(error) = relay::write_all(&client, arrival.asked_in.map_or(&[], Protocol::welcome)).await {
        return pass.note_error(error);
    }
    let greeting = Greeting::beginning_with(arrival.early);
    match origin {
        Some(origin) => tunnel(sending, client, greeting, origin, pass).await,
        None => Box::pin(inspect(sending, client, greeting, pass)).await,
    }
}

/// Checks the name in the client's first bytes, then leaves the two sides to each other.
async fn tunnel(sending: Sending, client: TcpStream, mut greeting: Greeting, origin: Line, pass: Arc<Pass>) {
    let door = sending.0.clone();
    let mut heard = None;
    let opening = async {
        match greeting.hear_beside(&client, &origin.stream, &pass).await {
            Ok(hello @ (Hello::Tls { .. } | Hello::Other)) if check_hello(&hello, pass.host()).is_ok() => {
                greeting.forward(&origin.stream, &pass).await?;
                greeting = Greeting::default();
            }
            Err(error) if error.kind() != io::ErrorKind::TimedOut => return Err(error),
            other => heard = Some(other),
        }
        Ok(heard.is_none())
    };
    let (mut sending, mut origin_spoke) = (Some(sending), false);
    let on_sent = |bytes| {
        sending.take_if(|_| bytes == 0);
        door.note_progress();
        pass.allow_sending(bytes)
    };
    let on_received = |bytes| {
        origin_spoke = true;
        if bytes > 0 {
            pass.note_content();
            pass.count_received(bytes);
        }
        Ok(bytes)
    };
    if let Err(error) = relay::both_ways(&client, &origin.stream, opening, on_sent, on_received).await {
        return pass.note_error(error);
    }
    let Some((heard, sending)) = heard.zip(sending) else { return };
    // A line to the origin that has carried bytes already is of no use for whole requests.
    let line = if origin_spoke || greeting.forwarded > 0 { FirstLine::Used } else { FirstLine::Unused(origin) };
    Box::pin(go_on(sending, client, greeting, heard, pass, line)).await;
}

/// Serves a host whose every request is judged. It is dialled for the first one that passes.
async fn inspect(sending: Sending, client: TcpStream, mut greeting: Greeting, pass: Arc<Pass>) {
    // A client may open a web connection long before it has a request. Elsewhere, silence means
    // that it waits for a server's greeting, which is not HTTP.
    let spoke = is_web_port(pass.port())
        || !greeting.bytes.is_empty()
        || timeout(HELLO_TIMEOUT, client.readable()).await.is_ok();
    let heard = if spoke { greeting.hear(&client).await } else { Ok(Hello::Other) };
    if !(spoke && greeting.bytes.is_empty()) {
        go_on(sending, client, greeting, heard, pass, FirstLine::NotDialled).await;
    }
}

/// Serves HTTP to a client that is not tunnelled, or refuses it.
async fn go_on(
    sending: Sending,
    client: TcpStream,
    greeting: Greeting,
    heard: io::Result<Hello>,
    pass: Arc<Pass>,
    line: FirstLine,
) {
    let (door, host, port) = (sending.0.clone(), pass.host().clone(), pass.port());
    let (reason, detail) = match heard {
        Ok(Hello::Other) => (Reason::NotHttp, "the client began with neither TLS nor HTTP".into()),
        Ok(hello) => match check_hello(&hello, &host) {
            Ok(()) => {
                let session = Session::new(door, pass, matches!(hello, Hello::Tls { .. }), line);
                return Box::pin(speak_http(sending, Client::new(client, greeting.bytes), &hello, &host, session))
                    .await;
            }
            Err(mismatch) => mismatch,
        },
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            (Reason::LimitReached, "the hello took more than 10 seconds".into())
        }
        Err(error) => return pass.note_error(error),
    };
    let refusal = door.enforcer.refuse_on(&pass, reason, &detail);
    explain_apart(sending, client, greeting.bytes, host, port, Stop::Refused(refusal));
}

/// Serves HTTP, within TLS under the run's own authority if the client began with TLS.
pub(crate) async fn speak_http(sending: Sending, client: Client, hello: &Hello, host: &Host, session: Session) {
    if !matches!(hello, Hello::Tls { .. }) {
        return http::serve(sending, client, *hello == Hello::Http2, session).await;
    }
    // Boxed, like every large future here, so that a connection pays only for the way that it takes.
    Box::pin(async {
        let handshake = async { timeout(HELLO_TIMEOUT, sending.0.authority.server_for(host)?.accept(client)).await? };
        match handshake.await {
            Ok(secured) => {
                let http2 = secured.get_ref().1.alpn_protocol() == Some(b"h2");
                http::serve(sending, secured, http2, session).await;
            }
            Err(error) => session.note_failed_handshake(&error),
        }
    })
    .await;
}

pub(crate) fn is_web_port(port: u16) -> bool {
    matches!(port, 80 | 443)
}
