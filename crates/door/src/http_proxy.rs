//! The HTTP door's first head: a `CONNECT`, or the first of some requests with absolute URLs.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::PROXY_AUTHORIZATION;
use policy::{Host, Reason};

use crate::hello::LONGEST_HELLO;
use crate::http::{MOST_HEADERS, Stop};
use crate::proxies::{Asked, Handshake};

pub(crate) async fn hear(handshake: &mut Handshake<'_>) -> io::Result<Asked> {
    loop {
        handshake.read_more().await?;
        match read(handshake) {
            Ok(None) => {}
            Ok(Some((asked, used))) => {
                handshake.unread.drain(..used);
                return Ok(asked);
            }
            Err(stop) => return Ok(Asked::Nothing(stop.written_out(&handshake.door.warden.ledger.run))),
        }
    }
}

/// With how many bytes that took. `None` while the head is not whole.
fn read(handshake: &Handshake<'_>) -> Result<Option<(Asked, usize)>, Stop> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let length = match head.parse(&handshake.unread) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) if handshake.unread.len() < LONGEST_HELLO => return Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            return Err(handshake.refuse(Reason::LimitReached, "the first head has over 64 KiB or 100 headers"));
        }
        Err(error) => {
            return Err(handshake
                .refuse(Reason::NotHttp, &format!("a client of the proxy door: {error}"))
                .as_bad_request());
        }
    };
    let login = head.headers.iter().find(|header| PROXY_AUTHORIZATION == header.name).and_then(|header| {
        let (scheme, login) = header.value.split_at_checked(6)?;
        scheme.eq_ignore_ascii_case(b"basic ").then(|| BASE64_STANDARD.decode(login.trim_ascii()).ok())?
    });
    handshake.admit(login.as_deref())?;
    let Some(target) = head.path.filter(|_| head.method == Some("CONNECT")) else {
        return Ok(Some((Asked::Requests, 0)));
    };
    let (host, port) = Host::with_optional_port(target).map_or((None, None), |(host, port)| (Some(host), port));
    handshake.tunnel_to(target, host, port.unwrap_or(0)).map(|asked| Some((asked, length)))
}
