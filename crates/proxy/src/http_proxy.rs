//! The HTTP door's first head: a `CONNECT`, or the first of some requests with absolute URLs.

use std::io;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::PROXY_AUTHORIZATION;
use policy::{Host, Reason};
use tokio::net::UnixStream;

use crate::client::as_client;
use crate::door::Door;
use crate::handshake::{ClientRequest, Handshake};
use crate::hello::MAX_HELLO;
use crate::http::{MAX_HEADERS, forward};
use crate::stop::Stop;

struct Head {
    length: usize,
    authorization: Option<Vec<u8>>,
    /// What a `CONNECT` names.
    target: Option<String>,
}

pub(crate) async fn read(handshake: &mut Handshake) -> io::Result<ClientRequest> {
    let head = loop {
        handshake.read_more().await?;
        if let Some(head) = parse_head(handshake).transpose() {
            break head;
        }
    };
    let asked = async { answer(head?, handshake).await }.await;
    Ok(asked.unwrap_or_else(|stop| ClientRequest::Refused(stop.to_http1(&handshake.door.enforcer.log.run))))
}

/// `None` while the head is not whole.
fn parse_head(handshake: &Handshake) -> Result<Option<Head>, Stop> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let length = match head.parse(&handshake.unread) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) if handshake.unread.len() < MAX_HELLO => return Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            return Err(handshake.refuse(Reason::LimitReached, "the first head has over 64 KiB or 100 headers"));
        }
        Err(error) => {
            return Err(handshake
                .refuse(Reason::NotHttp, &format!("a client of the proxy door: {error}"))
                .as_bad_request());
        }
    };
    let authorization = head.headers.iter().find(|header| PROXY_AUTHORIZATION == header.name);
    Ok(Some(Head {
        length,
        authorization: authorization.map(|header| header.value.to_vec()),
        target: head.path.filter(|_| head.method == Some("CONNECT")).map(str::to_owned),
    }))
}

async fn answer(
    Head { length, authorization, target }: Head,
    handshake: &mut Handshake,
) -> Result<ClientRequest, Stop> {
    let basic = |value: &Vec<u8>| {
        let (scheme, login) = value.split_at_checked(6)?;
        scheme.eq_ignore_ascii_case(b"basic ").then(|| BASE64_STANDARD.decode(login.trim_ascii()).ok())?
    };
    // A login that cannot be read is a wrong one, and not none.
    let login = authorization.as_ref().map(|value| basic(value).unwrap_or_default());
    handshake.admit(login.as_deref()).await?;
    let Some(target) = target else { return Ok(ClientRequest::Requests(authorization)) };
    handshake.unread.drain(..length);
    let (host, port) = Host::with_optional_port(&target).map_or((None, None), |(host, port)| (Some(host), port));
    handshake.tunnel_to(&target, host, port.unwrap_or(0))
}

impl Door {
    /// A connection on which requests with absolute URLs are judged and sent on, as at the HTTP proxy
    /// door. It is a pair of sockets, so there is no port that another program could reach.
    pub fn enter(self: &Arc<Self>) -> io::Result<UnixStream> {
        let (outer, inner) = UnixStream::pair()?;
        tokio::spawn(forward::serve_own(self.clone(), as_client(inner)?));
        Ok(outer)
    }
}
