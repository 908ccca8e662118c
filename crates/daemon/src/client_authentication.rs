//! Finds the run that a client of the doors belongs to.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use policy::Reason;
use proxy::{Admission, Door};

use crate::entry::RunEntry;
use crate::node::Node;
use crate::tables::hash;

/// How long a login that is not known waits for news of a push to another node.
const CHANGES_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Authenticator {
    pub node: &'static Node,
    pub own_door: Arc<Door>,
    /// From where clients without credentials may come, beside this machine. `None` if from nowhere.
    pub anonymous_from: Option<Vec<IpNet>>,
}

type Admitted = Result<Arc<Door>, (Reason, String)>;

impl proxy::Authenticator for Authenticator {
    fn own_door(&self) -> Arc<Door> {
        self.own_door.clone()
    }

    fn wants_login(&self) -> bool {
        true
    }

    fn knows(&self, user: &[u8]) -> bool {
        str::from_utf8(user).is_ok_and(|name| self.node.entry_named(name).is_some())
    }

    fn admit<'a>(&'a self, source: Option<IpAddr>, login: Option<&'a [u8]>) -> Admission<'a> {
        Box::pin(async move {
            let unknown = |what: &str| {
                let from = source.map_or("the Unix socket".into(), |source| source.to_string());
                (Reason::Unauthenticated, format!("a client from {from} {what}"))
            };
            let Some(login) = login else { return self.admit_anonymous(source).map_err(unknown) };
            let entry = match self.entry_for(login) {
                None if self.node.store.is_shared() => self.await_changes().await.and_then(|()| self.entry_for(login)),
                known => known,
            };
            // Neither is quoted: a client that mixes the two up would put its token in the record.
            self.door_of(entry.ok_or_else(|| unknown("gave a name and a token that are no live run's"))?).await
        })
    }
}

impl Authenticator {
    fn admit_anonymous(&self, source: Option<IpAddr>) -> Result<Arc<Door>, &'static str> {
        let blocks = self.anonymous_from.as_ref().ok_or("gave no run's name and token")?;
        match source.is_none_or(|source| source.is_loopback() || blocks.iter().any(|block| block.contains(&source))) {
            true => Ok(self.own_door.clone()),
            false => Err("gave no run's name and token, and is in no block of `--from`"),
        }
    }

    fn entry_for(&self, login: &[u8]) -> Option<Arc<RunEntry>> {
        let (name, token) = str::from_utf8(login).ok()?.split_once(':')?;
        let given = hash(token.as_bytes());
        self.node.entry_named(name).filter(|entry| entry.row().admits(&given))
    }

    async fn await_changes(&self) -> Option<()> {
        let (asked, mut heard) = (Instant::now(), self.node.heard.subscribe());
        tokio::time::timeout(CHANGES_TIMEOUT, heard.wait_for(|began| *began >= asked)).await.ok()?.ok().map(drop)
    }

    async fn door_of(&self, entry: Arc<RunEntry>) -> Admitted {
        let (node, row) = (self.node, entry.row());
        if let Some(reason) = row.phase.refusal() {
            return Err((reason, format!("the run {} has ended: {}", row.name, row.spec.cause)));
        }
        if let Some(chain) = entry.chain.get() {
            return Ok(chain.door.clone());
        }
        let unavailable =
            |why: String| (Reason::RecordUnavailable, format!("the run {} has no record here: {why}", row.name));
        node.unready().map_or(Ok(()), Err).map_err(unavailable)?;
        // Its other clients wait here, and not each on a thread.
        let _turn = entry.opening.lock().await;
        let opened = entry.clone();
        let door = tokio::task::spawn_blocking(move || node.open(&opened, false).map(|chain| chain.door.clone()));
        door.await.map_err(|error| unavailable(error.to_string()))?.map_err(|failure| unavailable(failure.text))
    }
}
