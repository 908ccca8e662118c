//! A chain's control socket, by which the command line and the console treat it like any other run.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use policy::Rule;
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tokio::task::AbortHandle;
use warden::{Ask, Control};

use super::Failure;
use super::node::{Node, Slot};
use super::store::{Given, Grant, Life};
use crate::lock;

/// Dropping it takes the chain off the list of live runs.
pub(super) struct Socket {
    _listed: Control,
    answering: AbortHandle,
}

impl Socket {
    pub(super) fn open(node: &'static Node, slot: &Arc<Slot>, chain: &str) -> io::Result<Self> {
        let ((listed, listener), _entered) = (Control::bind(&node.places.state, chain)?, node.runtime.enter());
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
        let Some((client, slot)) =
            listener.accept().await.and_then(|(client, _)| client.into_std()).ok().zip(slot.upgrade())
        else {
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        tokio::task::spawn_blocking(move || {
            client.set_nonblocking(false)?;
            let answer = Control::hear(&client)?.and_then(|ask| node.obey(&slot, ask).map_err(|failure| failure.text));
            Control::reply(&client, &answer)
        });
    }
}

impl Node {
    fn obey(&self, slot: &Arc<Slot>, ask: Ask) -> Result<Value, Failure> {
        let (this, user) = (std::slice::from_ref(slot), || confine::User::current().name);
        match ask {
            Ask::Status => {}
            Ask::Halts | Ask::Refresh => self.refresh(slot)?,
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
            Ask::Kill { via, .. } => {
                drop(self.end(this, Life::Killed, &format!("killed by {}, from the {via}", user()))?)
            }
            Ask::Stop { .. } => drop(self.end(this, Life::Killed, &format!("{} asked it to end", user()))?),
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
        if !lock(&self.closures).is_mirrored() && self.unready().is_none() {
            let revision = self.share_halts(|_| ())?;
            slot.is_own.then(|| self.await_nodes(revision)).transpose()?;
        }
        if slot.is_own {
            self.read_settings();
            self.reconcile(&self.slots(), true);
        }
        Ok(())
    }
}
