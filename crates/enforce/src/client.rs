//! Finds the program that made a connection.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use policy::Host;
use record::Caller;
use sandbox::{SandboxHandle, lock};

use crate::enforcer::Enforcer;
use crate::searches::Searches;

/// The run's end of a connection.
#[derive(Default)]
pub struct Client {
    /// Its own address, and the door's.
    ends: Option<(SocketAddr, SocketAddr)>,
    caller: OnceLock<Caller>,
}

impl Enforcer {
    /// From now on, lines name the program behind them.
    pub fn name_programs(&self, inside: Arc<SandboxHandle>) {
        self.searches.get_or_init(|| Searches::new(inside).into());
    }

    /// `ends` gives the client's address and the door's.
    pub fn client(&self, ends: impl FnOnce() -> Option<(SocketAddr, SocketAddr)>) -> Arc<Client> {
        Arc::new(Client { ends: self.searches.get().and_then(|_| ends()), caller: OnceLock::new() })
    }

    /// `allowed` is the host of a connection that is let through.
    pub(crate) fn caller(&self, client: Option<&Client>, allowed: Option<&Host>) -> Caller {
        let find = || {
            let (client, searches) = (client?, self.searches.get()?);
            if let Some(known) = client.caller.get() {
                return Some(known.clone());
            }
            let (own, door) = client.ends?;
            let found = lock(searches).run(allowed, |inside| {
                let likely = lock(&self.commands).likely();
                inside.client_process(own, door, &likely).and_then(|id| lock(&self.commands).caller(id))
            })?;
            Some(client.caller.get_or_init(|| found.unwrap_or_default()).clone())
        };
        find().unwrap_or_default()
    }
}
