//! One connection, from the enforcer's decision to its end. Every way in leads here.

use std::io;
use std::sync::Arc;

use enforce::Pass;
use policy::{Host, Reason};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::client::{Client, ends_of};
use crate::dial::{Dialled, dial};
use crate::door::Sending;
use crate::explain::spawn_explanation;
use crate::greeting::{Greeting, HELLO_TIMEOUT, check_hello};
use crate::hello::{Hello, is_web_port, offers_http};
use crate::http::session::Session;
use crate::http::upstream::FirstConnection;
use crate::protocol::Protocol;
use crate::stop::Stop;
use crate::{http, relay};

/// Where a client wants to go, and how it said so.
pub(crate) struct ConnectRequest {
    pub host: Host,
    pub port: u16,
    /// The protocol in which it asked, and awaits an answer.
    pub protocol: Option<Protocol>,
    /// What it sent beyond that.
    pub early: Vec<u8>,
}

impl ConnectRequest {
    pub(crate) fn transparent(host: Host, port: u16) -> Self {
        Self { host, port, protocol: None, early: Vec::new() }
    }

    fn refuse(self, sending: Sending, client: TcpStream, stop: Stop) {
        match self.protocol {
            Some(protocol) => protocol.refuse(&sending.0, client, &stop),
            None => spawn_explanation(sending, client, self.early, self.host, self.port, stop),
        }
    }
}

pub(crate) fn serve(sending: Sending, client: TcpStream, connect_request: ConnectRequest) -> impl Future<Output = ()> {
    sending.0.enforcer.watch(&client).during(judge_and_serve(sending, client, connect_request))
}

async fn judge_and_serve(sending: Sending, client: TcpStream, connect_request: ConnectRequest) {
    let (enforcer, ConnectRequest { host, port, .. }) = (&sending.0.enforcer, &connect_request);
    let pass = match enforcer.connect(host.clone(), *port, enforcer.client(|| ends_of(&client))).await {
        Ok(pass) => pass,
        Err(refusal) => return connect_request.refuse(sending, client, Stop::Refused(refusal)),
    };
    tokio::select! {
        biased;
        () = pass.withdrawn() => {}
        () = serve_allowed(sending, client, connect_request, pass.clone()) => {}
    }
}

async fn serve_allowed(sending: Sending, client: TcpStream, connect_request: ConnectRequest, pass: Arc<Pass>) {
    // The origin may be the one to speak first, so it is dialled before the client is read.
    let origin = match pass.is_inspected() {
        true => None,
        false => match dial(&sending.0, &pass).await {
            Ok(origin) => Some(origin),
            Err(stop) => return connect_request.refuse(sending, client, stop),
        },
    };
    if let Err(error) = relay::write_all(&client, connect_request.protocol.map_or(&[], Protocol::success_reply)).await {
        return pass.note_error(error);
    }
    let greeting = Greeting::beginning_with(connect_request.early);
    match origin {
        Some(origin) => tunnel(sending, client, greeting, origin, pass).await,
        None => Box::pin(inspect(sending, client, greeting, pass)).await,
    }
}

/// Checks the name in the client's first bytes, then leaves the two sides to each other.
async fn tunnel(sending: Sending, client: TcpStream, mut greeting: Greeting, origin: Dialled, pass: Arc<Pass>) {
    let door = sending.0.clone();
    let mut first_bytes = None;
    let opening = async {
        match greeting.read_with_origin(&client, &origin.stream, &pass).await {
            // On any port, a request could be a push.
            Ok(hello @ Hello::Tls { .. })
                if pass.watches_pushes() && (is_web_port(pass.port()) || offers_http(&greeting.bytes)) =>
            {
                first_bytes = Some(Ok(hello))
            }
            Ok(hello @ (Hello::Tls { .. } | Hello::Other)) if check_hello(&hello, &pass, &door.enforcer).is_ok() => {
                greeting.forward(&origin.stream, &pass).await?;
                greeting = Greeting::default();
            }
            Err(error) if error.kind() != io::ErrorKind::TimedOut => return Err(error),
            other => first_bytes = Some(other),
        }
        Ok(first_bytes.is_none())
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
    let Some((first_bytes, sending)) = first_bytes.zip(sending) else { return };
    // A connection to the origin that has carried bytes already is of no use for whole requests.
    let dialled =
        if origin_spoke || greeting.forwarded > 0 { FirstConnection::Used } else { FirstConnection::Unused(origin) };
    Box::pin(serve_http_or_refuse(sending, client, greeting, first_bytes, pass, dialled)).await;
}

/// Serves a host whose every request is judged. It is dialled for the first one that passes.
async fn inspect(sending: Sending, client: TcpStream, mut greeting: Greeting, pass: Arc<Pass>) {
    // A client may open a web connection long before it has a request. Elsewhere, silence means
    // that it waits for a server's greeting, which is not HTTP.
    let spoke = is_web_port(pass.port())
        || !greeting.bytes.is_empty()
        || timeout(HELLO_TIMEOUT, client.readable()).await.is_ok();
    let first_bytes = if spoke { greeting.read(&client).await } else { Ok(Hello::Other) };
    if !(spoke && greeting.bytes.is_empty()) {
        serve_http_or_refuse(sending, client, greeting, first_bytes, pass, FirstConnection::NotDialled).await;
    }
}

/// Serves HTTP to a client that is not tunnelled, or refuses it.
async fn serve_http_or_refuse(
    sending: Sending,
    client: TcpStream,
    greeting: Greeting,
    first_bytes: io::Result<Hello>,
    pass: Arc<Pass>,
    dialled: FirstConnection,
) {
    let (door, host, port) = (sending.0.clone(), pass.host().clone(), pass.port());
    let (reason, detail) = match first_bytes {
        Ok(Hello::Other) => (Reason::NotHttp, "the client began with neither TLS nor HTTP".into()),
        Ok(hello) => match check_hello(&hello, &pass, &door.enforcer) {
            Ok(()) => {
                let session = Session::new(door, pass, matches!(hello, Hello::Tls { .. }), dialled);
                return Box::pin(http::server::serve(
                    sending,
                    Client::new(client, greeting.bytes),
                    &hello,
                    &host,
                    session,
                ))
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
    spawn_explanation(sending, client, greeting.bytes, host, port, Stop::Refused(refusal));
}
