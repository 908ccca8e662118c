//! A door that leads nowhere, and what holds for a handshake with it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use config::{Places, RunScope};
use enforce::{Enforcer, Generation, LogSubscriber, Proxies, RunLog, Status};
use policy::{Document, Host, Reason};
use proxy::{Admission, Authenticator, Authority, Door, Protocol, ProxyListener};
use record::{Key, RunStart, RunState, Runs, SharedWriter};
use tokio::runtime::{Builder, Runtime};

use crate::documents::compile;
use crate::{SCRATCH, pieces};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

/// The door of a run that may reach nothing.
pub static DOOR: LazyLock<Arc<Door>> = LazyLock::new(|| {
    let places = Places { settings: SCRATCH.clone(), state: SCRATCH.clone(), ..Places::find().unwrap() };
    let scope = RunScope::of_client(&places, &BTreeMap::new());
    let (key, start) =
        (Key::find_or_make(&SCRATCH).unwrap(), RunStart::new("external", RunState::Enforced, Vec::new()));
    let (run, writer) = Runs::new(&SCRATCH).begin(key.into(), false, &start).unwrap();
    let (status, subscriber) = (Status::at_start(&run.id, &start), LogSubscriber::Lines(Arc::new(|_| ())));
    let log = RunLog::new(SharedWriter::new(writer).into(), status, start.state, subscriber);
    let first = Generation::first(compile(Document::default()).unwrap(), &scope, Vec::new()).unwrap();
    let enforcer = Enforcer::new(log, first, Proxies::default(), &scope).unwrap();
    Door::new(enforcer, Arc::new(Arc::new(Authority::new().unwrap()).into()), None)
});

/// Lets in one login, and clients without any.
struct OneLogin;

impl Authenticator for OneLogin {
    fn own_door(&self) -> Arc<Door> {
        DOOR.clone()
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

pub fn shake_hands(protocol: Protocol, bytes: &[u8]) {
    let listener = ProxyListener::new(Arc::new(OneLogin), 1);
    let tunnel = |pieces: &[&[u8]]| RUNTIME.block_on(proxy::fuzzing::tunnel(&listener, protocol, pieces)).ok();
    let whole = tunnel(&[bytes]);
    assert_eq!(tunnel(&pieces(bytes)), whole, "a handshake depends on how it is cut");
    if let Some((place, payload)) = whole {
        let (host, port) = Host::with_optional_port(&place).unwrap();
        assert_eq!(host.with_port(port.unwrap()), place, "the host is not in its normal form");
        assert!(payload.len() < bytes.len() && bytes.ends_with(&payload), "the tunnel gets other bytes");
    }
    assert_eq!(listener.clients(), 0, "a client that has left keeps its slot");
}
