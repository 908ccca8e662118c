//! A plain request that says it is its connection's last, to a host that is not inspected. Nothing
//! can follow it and nothing in its answer needs masking, so once it is judged the answer is relayed
//! unread. Setting hyper up on both sides would cost as much as all the rest.

use std::mem::MaybeUninit;
use std::sync::Arc;

use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request};
use policy::OnFound;
use tokio::net::TcpStream;
use warden::{Envelope, Pass, RequestPass, Warden};

use super::exchange::check_host;
use super::{MOST_HEADERS, Stop};
use crate::{Sending, relay};

/// The head of such a request, if `bytes` are just that. Whatever is in doubt takes the usual way.
pub(crate) fn head_of(bytes: &[u8], warden: &Warden, pass: &Pass) -> Option<Parts> {
    let (mut room, mut parsed) = ([const { MaybeUninit::uninit() }; MOST_HEADERS], httparse::Request::new(&mut []));
    let whole = parsed.parse_with_uninit_headers(bytes, &mut room) == Ok(httparse::Status::Complete(bytes.len()));
    let is_last =
        |header: &httparse::Header<'_>| CONNECTION == header.name && header.value.eq_ignore_ascii_case(b"close");
    // A server that does not take a bare line feed for a line's end would read other headers.
    let has_bare_feed = || bytes.windows(2).any(|pair| pair[1] == b'\n' && pair[0] != b'\r');
    if !whole || !parsed.headers.iter().any(is_last) || has_bare_feed() || !warden.leaves_heads_alone() {
        return None;
    }
    let method = parsed.method.filter(|method| matches!(*method, "GET" | "HEAD"))?;
    let target = parsed.path.filter(|target| target.starts_with('/') && !target.contains('#'))?;
    let mut head = Request::builder().method(method).uri(target).body(()).ok()?.into_parts().0;
    for header in parsed.headers.iter() {
        head.headers.append(HeaderName::try_from(header.name).ok()?, HeaderValue::from_bytes(header.value).ok()?);
    }
    let is_plain = head.headers.get_all(HOST).iter().count() == 1
        && ![CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE, EXPECT].iter().any(|name| head.headers.contains_key(name));
    (is_plain && check_host(&head, pass).is_ok()).then_some(head)
}

pub(crate) async fn judge(warden: &Arc<Warden>, pass: &Arc<Pass>, mut head: Parts) -> Result<Arc<RequestPass>, Stop> {
    pass.note_requests();
    let request = warden.request(pass, &mut head, Envelope { secure: false, graphql_query: false }, Some(&[])).await?;
    // The policy may have changed this very moment.
    match request.on_found() == OnFound::Redact || request.mask().is_some() {
        true => Err(Stop::HungUp),
        false => Ok(request),
    }
}

/// Sends the request's `bytes`, and relays the answer.
pub(crate) async fn relay(
    sending: Sending,
    request: &RequestPass,
    bytes: &[u8],
    client: &TcpStream,
    origin: &TcpStream,
) {
    let pass = request.connection();
    let send_and_no_more = async {
        relay::send(origin, bytes, &mut |length| pass.allow_sending(length)).await?;
        drop(sending);
        relay::discard(client).await.map(|()| true)
    };
    let on_received = |bytes| {
        if bytes > 0 {
            request.note_content();
            pass.count_received(bytes);
        }
        Ok(bytes)
    };
    if let Err(error) = relay::both_ways(client, origin, send_and_no_more, Ok, on_received).await {
        pass.note_error(error);
    }
}
