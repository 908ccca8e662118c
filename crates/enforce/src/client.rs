//! Finds the program that made a connection. That means a search of `/proc`, so it is bounded.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use policy::Host;
use record::Caller;
use sandbox::{SandboxHandle, lock};

use crate::allowance::Allowance;
use crate::enforcer::Enforcer;

/// In seconds of searching, for what must be named: at most so many at once, and so many each second.
const FOR_REFUSALS: (f64, f64) = (2.0, 0.05);
/// The same for further connections to a host, which are named while that costs next to nothing.
const FOR_THE_REST: (f64, f64) = (0.015, 0.005);
/// What each program that starts adds to that. Its start costs more, and so a loop of clients is named throughout.
const FOR_A_PROGRAM: f64 = 0.0005;
const MAX_HOSTS: usize = 4096;

/// The run's end of a connection.
#[derive(Default)]
pub struct Client {
    /// Its own address, and the door's.
    ends: Option<(SocketAddr, SocketAddr)>,
    caller: OnceLock<Caller>,
}

pub(crate) struct Searches {
    inside: Arc<SandboxHandle>,
    named_hosts: HashSet<Host>,
    /// For the rest, and for refusals.
    allowances: [Allowance; 2],
}

impl Enforcer {
    /// From now on, lines name the program behind them.
    pub fn name_programs(&self, inside: Arc<SandboxHandle>) {
        let allowances = [FOR_THE_REST, FOR_REFUSALS].map(Allowance::new);
        self.searches.get_or_init(|| Searches { inside, named_hosts: HashSet::new(), allowances }.into());
    }

    pub(crate) fn allow_search_for_program(&self) {
        self.searches.get().inspect(|searches| lock(searches).allowances[0].charge(-FOR_A_PROGRAM));
    }

    /// `ends` gives the client's address and the door's.
    pub fn client(&self, ends: impl FnOnce() -> Option<(SocketAddr, SocketAddr)>) -> Arc<Client> {
        Arc::new(Client { ends: self.searches.get().and_then(|_| ends()), caller: OnceLock::new() })
    }

    /// `allowed` is the host of a connection that is let through, which need not be named unless it is the first.
    pub(crate) fn caller(&self, client: Option<&Client>, allowed: Option<&Host>) -> Caller {
        let find = || {
            let (client, searches) = (client?, self.searches.get()?);
            if let Some(known) = client.caller.get() {
                return Some(known.clone());
            }
            let ((own, door), mut searches) = (client.ends?, lock(searches));
            let is_first = |host: &Host| searches.named_hosts.len() < MAX_HOSTS && !searches.named_hosts.contains(host);
            let is_needed = allowed.is_none_or(is_first);
            searches.named_hosts.extend(allowed.filter(|_| is_needed).cloned());
            searches.allowances[usize::from(is_needed)].take(0.0).then_some(())?;
            let (began, likely) = (Instant::now(), lock(&self.commands).likely());
            let found =
                searches.inside.client_process(own, door, &likely).and_then(|id| lock(&self.commands).caller(id));
            searches.allowances[usize::from(is_needed)].charge(began.elapsed().as_secs_f64());
            Some(client.caller.get_or_init(|| found.unwrap_or_default()).clone())
        };
        find().unwrap_or_default()
    }
}
