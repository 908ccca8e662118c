//! A door that leads nowhere, and what holds for a handshake with it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use proxy::{Admission, Authority, Door, ProxyListener, Authenticator, Protocol};
use policy::{Document, Host, Reason};
use config::{Places, RunScope};
use tokio::runtime::{Builder, Runtime};
use enforce::{Generation, Opening, Served};

use crate::documents::compile;
use crate::{SCRATCH, pieces};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

/// The door of a run that may reach nothing.
pub static DOOR: LazyLock<Arc<Door>> = LazyLock::new(|| {
    let places = Places { settings: SCRATCH.clone(), state: SCRATCH.clone(), ..Places::find().unwrap() };
    let (reach, labels) = (RunScope::of_client(&places, &BTreeMap::new()), BTreeMap::new());
    let opening = Opening {
        id: &record::new_id().unwrap(),
        name: "fuzz",
        part_of: None,
        node: "fuzz",
        labels: &labels,
        key: Arc::new(record::Key::find_or_make(&SCRATCH).unwrap()),
        proxies: Default::default(),
        watcher: Arc::new(|_| ()),
    };
    let first = Generation::first(compile(Document::default()).unwrap(), &reach, Vec::new()).unwrap();
    let served = Box::leak(Box::new(Served::begin(opening, first, &reach).unwrap()));
    Door::new(served.enforcer.clone(), Arc::new(Authority::new().unwrap()), None)
});

/// Lets in one login, and clients without any.
struct Easy;

impl Authenticator for Easy {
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
    let entrance = ProxyListener::new(Arc::new(Easy), 1);
    let tunnel = |pieces: &[&[u8]]| RUNTIME.block_on(proxy::fuzzing::tunnel(&entrance, protocol, pieces)).ok();
    let whole = tunnel(&[bytes]);
    assert_eq!(tunnel(&pieces(bytes)), whole, "a handshake depends on how it is cut");
    if let Some((place, payload)) = whole {
        let (host, port) = Host::with_optional_port(&place).unwrap();
        assert_eq!(host.with_port(port.unwrap()), place, "the host is not in its normal form");
        assert!(payload.len() < bytes.len() && bytes.ends_with(&payload), "the tunnel gets other bytes");
    }
    assert_eq!(entrance.taken(), 0, "a client that has left keeps its seat");
}
