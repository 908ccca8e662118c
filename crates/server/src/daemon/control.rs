//! A chain's control socket, by which the command line and the console treat it like any other run.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use policy::Rule;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::AbortHandle;
use warden::{Ask, Control};

use super::Failure;
use super::node::{Node, Slot};
use super::store::{Given, Grant};
use crate::lock;

/// Dropping it takes the chain off the list of live runs.
pub(super) struct Socket {
    _listed: Control,
    answering: AbortHandle,
}

impl Socket {
    pub(super) fn open(node: &'static Node, slot: &Arc<Slot>, chain: &str) -> io::Result<Self> {
        let ((listed, listener), _entered) =
            (Control::bind_for_daemon(&node.places.state, chain)?, node.runtime.enter());
        listener.set_nonblocking(true)?;
        let answering = node.runtime.spawn(serve(node, Arc::downgrade(slot), UnixListener::from_std(listener)?));
        Ok(Self { _listed: listed, answering: answering.abort_handle() })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.answering.abort();
    }
}

async fn serve(node: &'static Node, slot: Weak<Slot>, listener: UnixListener) {
    loop {
        match listener.accept().await.ok().zip(slot.upgrade()) {
            Some(((client, _), slot)) => drop(tokio::spawn(answer(node, slot, client))),
            None => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

/// A client takes a thread only once it has asked, since the routes need the same threads.
async fn answer(node: &'static Node, slot: Arc<Slot>, mut client: UnixStream) -> io::Result<()> {
    let (mut line, mut reader) = (String::new(), BufReader::new((&mut client).take(Control::MAX_REQUEST)));
    tokio::time::timeout(Control::CLIENT_TIMEOUT, reader.read_line(&mut line)).await??;
    let client = client.into_std()?;
    client.set_nonblocking(false)?;
    let work = move || {
        let heard = Control::hear(&client, &line)?;
        Control::reply(&client, &heard.and_then(|ask| node.obey(&slot, ask).map_err(|failure| failure.text)))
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

impl Node {
    fn obey(&self, slot: &Arc<Slot>, ask: Ask) -> Result<Value, Failure> {
        let (this, user) = (std::slice::from_ref(slot), || confine::User::current().name);
        let mut unstored_changed = None;
        match ask {
            Ask::Status => {}
            Ask::Halts { unstored } => {
                unstored_changed = unstored.map(|change| self.change_unstored(&change));
                self.refresh(slot)?;
            }
            Ask::Refresh => self.refresh(slot)?,
            Ask::Grant { list, rule, lasts } => {
                let rule = Rule::parse(&rule, list, &mut Vec::new()).map_err(Failure::bad)?.to_string();
                let until = lasts.map(|lasts| SystemTime::now() + lasts.min(Duration::from_secs(1 << 32)));
                self.alter(this, |row| {
                    // One that runs out only covers what stood before.
                    let is_kept = |grant: &Grant| {
                        (grant.rule != rule || until.is_some())
                            && grant.until.is_none_or(|until| until > SystemTime::now())
                    };
                    row.terms.grants.retain(is_kept);
                    row.terms.grants.push(Grant { list, rule: rule.clone(), until });
                })?;
                self.reconcile(this, true);
                self.await_nodes(if slot.is_own { 0 } else { slot.row().revision })?;
            }
            Ask::Answer { id, reply, via } => self.answer(&id, &Given { reply, by: user(), via })?,
            Ask::Kill { .. } | Ask::Stop { .. } if slot.is_own => {
                return Err(Failure::conflict(
                    "it is the daemon's own run\n    hint: `doorward halt --run anonymous` closes it, and SIGTERM ends the daemon",
                ));
            }
            Ask::Kill { via, .. } => confirmed(&self.kill(this, &format!("killed by {}, from the {via}", user()))?)?,
            Ask::Stop { .. } => confirmed(&self.kill(this, &format!("{} asked it to end", user()))?)?,
            Ask::Heartbeat => {
                return Err(Failure::conflict(
                    "a client of the daemon has no heartbeat\n    hint: give it `limits.idle`",
                ));
            }
        }
        let mut status = slot
            .chain
            .get()
            .map(|chain| chain.served.status())
            .ok_or_else(|| Failure::unavailable("it is just starting"))?;
        unstored_changed.inspect(|changed| status["unstored_changed"] = json!(changed));
        if slot.is_own {
            status["policy_file"] = json!(self.rules().named(&self.places));
            let elsewhere = Vec::from_iter(lock(&self.elsewhere).iter().map(|asked| json!(asked.pending)));
            status["approvals"].as_array_mut().into_iter().for_each(|own| own.extend(elsewhere.clone()));
        }
        Ok(status)
    }

    /// Every chain is asked at once, so the node's own does for all what needs doing only once.
    fn refresh(&self, slot: &Arc<Slot>) -> Result<(), Failure> {
        self.read_halts();
        let is_due = !lock(&self.closures).is_mirrored() || slot.is_own && self.store.is_shared();
        let shared = (is_due && self.unready().is_none()).then(|| self.share_halts(|_| ())).transpose();
        if slot.is_own {
            // Even if the database has failed.
            self.read_settings();
            self.reconcile(&self.slots(), true);
        }
        match shared? {
            Some(revision) if slot.is_own => confirmed(&self.await_nodes(revision)?),
            _ => Ok(()),
        }
    }
}
