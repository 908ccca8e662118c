//! A client's bytes at the stub resolver, at the SOCKS5 door and at the HTTP door.

#![no_main]

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use door::fuzzing::{host_at, lookup};
use door::{Admission, Door, Entrance, Porter, Protocol};
use hickory_proto::op::Message;
use hickory_proto::rr::RData;
use policy::{Host, Reason};
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

/// Lets in one login, and clients without any.
struct Easy;

impl Porter for Easy {
    fn own_door(&self) -> Arc<Door> {
        fuzz::DOOR.clone()
    }

    fn wants_login(&self) -> bool {
        true
    }

    fn knows(&self, user: &[u8]) -> bool {
        user == b"run"
    }

    fn admit<'a>(&'a self, _: Option<IpAddr>, login: Option<&'a [u8]>) -> Admission<'a> {
        let door = login.is_none_or(|login| login == b"run:dummy").then(|| self.own_door());
        Box::pin(std::future::ready(door.ok_or((Reason::Unauthenticated, "another login".into()))))
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    look_up(bytes);
    let entrance = Entrance::new(Arc::new(Easy), 1);
    for protocol in [Protocol::Socks5, Protocol::Http] {
        let tunnel = |pieces: &[&[u8]]| RUNTIME.block_on(door::fuzzing::tunnel(&entrance, protocol, pieces)).ok();
        let whole = tunnel(&[bytes]);
        assert_eq!(tunnel(&fuzz::pieces(bytes)), whole, "a handshake depends on how it is cut");
        if let Some((place, payload)) = whole {
            let (host, port) = Host::with_optional_port(&place).unwrap();
            assert_eq!(host.with_port(port.unwrap()), place, "the host is not in its normal form");
            assert!(payload.len() < bytes.len() && bytes.ends_with(&payload), "the tunnel gets other bytes");
        }
    }
    assert_eq!(entrance.taken(), 0, "a client that has left keeps its seat");
});

fn look_up(query: &[u8]) {
    let Some(answer) = lookup(&fuzz::DOOR, query) else { return };
    assert!(answer.len() <= 512, "the answer does not fit a plain datagram");
    assert_eq!(answer[..2], query[..2], "the answer has another id");
    assert_eq!(lookup(&fuzz::DOOR, &answer), None, "an answer is answered");
    let answer = Message::from_vec(&answer).unwrap();
    for record in &answer.answers {
        if let RData::A(address) = &record.data
            && !address.is_loopback()
        {
            let asked = Host::parse(&answer.queries[0].name.to_ascii());
            assert_eq!(Ok(host_at(&fuzz::DOOR, address.0)), asked, "the address leads to another name");
        }
    }
}
