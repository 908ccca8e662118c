//! A chain's control socket, by which the command line and the console treat it like any other run.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use config::HaltChange;
use control::{ControlError, ControlSocket, LiveStatus, StateStore};
use enforce::Reply;
use policy::{List, Rule};
use sandbox::lock;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::entry::{RunEntry, Socket};
use crate::failure::Failure;
use crate::node::Node;
use crate::tables::Decision;

impl Node {
    pub(crate) fn open_control_socket(&'static self, entry: &Arc<RunEntry>, chain: &str) -> io::Result<Socket> {
        let (listed, listener) = ControlSocket::bind_for_daemon(&self.places.state, chain)?;
        listener.set_nonblocking(true)?;
        let _entered = self.runtime.enter();
        let answering = self.runtime.spawn(serve(self, Arc::downgrade(entry), UnixListener::from_std(listener)?));
        Ok(Socket { _listed: listed, answering: answering.abort_handle() })
    }

    /// Every chain is asked at once, so the node's own does for all what needs doing only once.
    fn refresh(&self, entry: &Arc<RunEntry>) -> Result<(), Failure> {
        self.read_halts();
        let is_due = !lock(&self.blocks).is_mirrored() || entry.is_own && self.store.is_shared();
        let shared = (is_due && self.unready().is_none()).then(|| self.share_halts(|_| ())).transpose();
        if entry.is_own {
            // Even if the database has failed.
            self.read_settings();
            self.reconcile(&self.entries(), true);
        }
        match shared? {
            Some(revision) if entry.is_own => confirmed(&self.await_nodes(revision)?),
            _ => Ok(()),
        }
    }
}

async fn serve(node: &'static Node, entry: Weak<RunEntry>, listener: UnixListener) {
    loop {
        match listener.accept().await.ok().zip(entry.upgrade()) {
            Some(((client, _), entry)) => drop(tokio::spawn(answer(node, entry, client))),
            None => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

/// A client takes a thread only once it has asked, since the routes need the same threads.
async fn answer(node: &'static Node, entry: Arc<RunEntry>, mut client: UnixStream) -> io::Result<()> {
    let (mut line, mut reader) = (String::new(), BufReader::new((&mut client).take(ControlSocket::MAX_REQUEST)));
    tokio::time::timeout(ControlSocket::CLIENT_TIMEOUT, reader.read_line(&mut line)).await??;
    let client = client.into_std()?;
    client.set_nonblocking(false)?;
    let work = move || {
        ControlSocket::reply(&client, &line, |request| {
            let chain = entry.chain.get().ok_or_else(|| Failure::unavailable("it is just starting"))?;
            control::answer(&chain.controller, &StoredRun { node, entry: &entry }, request)
        })
    };
    tokio::task::spawn_blocking(work).await?
}

/// Fails if any of these nodes has not confirmed a stop.
fn confirmed(lagging: &[String]) -> Result<(), Failure> {
    match lagging {
        [] => Ok(()),
        _ => Err(Failure::unavailable(format!(
            "it holds on this node, but is not confirmed by {}\n    hint: ask again",
            lagging.join(", ")
        ))),
    }
}

/// A run's state, in the database that the nodes share.
struct StoredRun<'a> {
    node: &'static Node,
    entry: &'a Arc<RunEntry>,
}

impl StateStore for StoredRun<'_> {
    fn read_halts(&self, unstored: Option<&HaltChange>) -> Result<bool, ControlError> {
        let is_changed = unstored.is_some_and(|change| self.node.change_unstored(change));
        self.refresh().map(|()| is_changed)
    }

    fn refresh(&self) -> Result<(), ControlError> {
        Ok(self.node.refresh(self.entry)?)
    }

    fn grant(&self, list: List, rule: &Rule, lasts: Option<Duration>) -> Result<(), ControlError> {
        let (Self { node, entry }, now) = (self, SystemTime::now());
        let (this, until) =
            (std::slice::from_ref(*entry), lasts.map(|lasts| now + lasts.min(Duration::from_secs(1 << 32))));
        let store = || {
            node.alter(this, |row| {
                row.spec.grants.expire(now);
                row.spec.grants.add(list, rule, until);
            })?;
            node.reconcile(this, true);
            node.await_nodes(if entry.is_own { 0 } else { entry.row().revision })
        };
        Ok(store().map(drop).map_err(Failure::from)?)
    }

    fn withdraw(&self, list: List, rule: &Rule) -> Result<(), ControlError> {
        let (Self { node, entry }, this) = (self, std::slice::from_ref(self.entry));
        if !entry.row().spec.grants.at(SystemTime::now()).remove(list, rule) {
            return Err(ControlError::NoSuchGrant(rule.to_string()));
        }
        let store = || {
            node.alter(this, |row| _ = row.spec.grants.remove(list, rule))?;
            node.reconcile(this, true);
            node.await_nodes(if entry.is_own { 0 } else { entry.row().revision })
        };
        Ok(confirmed(&store().map_err(Failure::from)?)?)
    }

    fn set_budget(&self, limit: policy::SpendLimit) -> Result<(), ControlError> {
        let (Self { node, entry }, this) = (self, std::slice::from_ref(self.entry));
        let store = || {
            node.alter(this, |row| row.spec.budget = limit.or(row.spec.budget))?;
            node.reconcile(this, true);
            node.await_nodes(if entry.is_own { 0 } else { entry.row().revision })
        };
        Ok(confirmed(&store().map_err(Failure::from)?)?)
    }

    fn answer(&self, id: &str, reply: Reply, by: &str, via: &str) -> Result<Option<PathBuf>, ControlError> {
        self.node.answer(id, &Decision { reply, by: by.into(), via: via.into() })?;
        Ok(None)
    }

    fn store_end(&self, cause: &str) -> Result<(), ControlError> {
        const OWN: &str = "it is the daemon's own run\n    hint: `doorward halt --run anonymous` closes it, and SIGTERM ends the daemon";
        if self.entry.is_own {
            return Err(Failure::conflict(OWN).into());
        }
        Ok(confirmed(&self.node.kill(std::slice::from_ref(self.entry), cause)?)?)
    }

    fn hear_heartbeat(&self) -> Result<(), ControlError> {
        Err(Failure::conflict("a client of the daemon has no heartbeat\n    hint: give it `limits.idle`").into())
    }

    fn complete(&self, status: &mut LiveStatus) {
        status.approvals = self.entry.chain.get().map(|chain| chain.questions()).unwrap_or_default();
        if self.entry.is_own {
            status.own.policy_file =
                self.node.settings().named(&self.node.places).map(|file| file.display().to_string());
            status.approvals.extend(lock(&self.node.elsewhere).iter().map(|asked| asked.pending.clone()));
        }
    }
}
