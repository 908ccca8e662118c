//! A chain's control socket, by which the command line and the console treat it like any other run.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use config::{HaltChange, Halts};
use control::{ControlError, ControlSocket, LiveStatus, Request, Response, StateStore};
use enforce::Reply;
use policy::{List, Rule};
use sandbox::lock;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::caller::Caller;
use crate::entry::{Chain, RunEntry, Socket};
use crate::failure::Failure;
use crate::node::Node;
use crate::tables::{Phase, Role, Row};

impl Node {
    pub(crate) fn open_control_socket(&'static self, entry: &Arc<RunEntry>, chain: &str) -> io::Result<Socket> {
        let (listed, listener) = ControlSocket::bind_for_daemon(&self.places.state, chain)?;
        entry.is_own.then(|| listed.mark_as_daemons()).transpose()?;
        listener.set_nonblocking(true)?;
        let _entered = self.runtime.enter();
        let answering = self.runtime.spawn(serve(self, Arc::downgrade(entry), UnixListener::from_std(listener)?));
        Ok(Socket { _listed: listed, answering: answering.abort_handle() })
    }

    /// For a live run by its name or id, wherever it has its chains.
    pub(crate) fn answer_for(
        &'static self,
        caller: &Caller,
        run: &str,
        request: Request,
    ) -> Result<Response, ControlError> {
        let entry = self.run_ever_named(caller, run)?;
        if entry.row().phase != Phase::Live {
            return Err(ControlError::Ended);
        }
        let response = match request {
            Request::Status => Response::default(),
            request => self.carry_out(caller, &entry, self.open(&entry, false)?, request)?,
        };
        Ok(Response { status: self.live_status(&entry).map_err(Failure::from)?, ..response })
    }

    fn carry_out(
        &'static self,
        caller: &Caller,
        entry: &Arc<RunEntry>,
        chain: &Chain,
        request: Request,
    ) -> Result<Response, ControlError> {
        // Its grants are the daemon's own, and so can open private addresses.
        if entry.is_own && matches!(request, Request::Grant { .. }) {
            caller.require(Role::Admin)?;
        }
        let change = match &request {
            Request::Grant { list, rule, lasts } => {
                let lasts =
                    lasts.map(|lasts| format!(" for {}", humantime::format_duration(lasts))).unwrap_or_default();
                Some(("grant", Some(format!("{list} {rule}{lasts}"))))
            }
            Request::Withdraw { list, rule } => Some(("withdraw", Some(format!("{list} {rule}")))),
            Request::EndApproval { id } => Some(("withdraw", Some(format!("approval {id}")))),
            Request::Budget { limit } => Some(("budget", Some(limit.to_string()))),
            Request::Kill { .. } | Request::Stop { .. } => Some(("kill", None)),
            _ => None,
        };
        let response = control::answer(&chain.controller, &StoredRun { node: self, entry }, request)?;
        if let Some((action, detail)) = change {
            self.note(record::Operator { detail, ..caller.did(action, &entry.row().name) });
        }
        Ok(response)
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
            // The next round tries again.
            let _ = self.unready().is_none().then(|| self.record_waiting_lines());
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
            match request {
                Request::Runs => Ok(Response { runs: node.live_runs(), ..Response::default() }),
                Request::EndedRuns => {
                    Ok(Response { runs: node.ended_runs().map_err(Failure::from)?, ..Response::default() })
                }
                Request::For { run, request } => node.answer_for(&Caller::local_user(), &run, *request),
                request => node.carry_out(&Caller::local_user(), &entry, chain, request),
            }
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

impl StoredRun<'_> {
    /// Returns the nodes that have not put it in force yet.
    fn alter(&self, change: impl Fn(&mut Row)) -> Result<Vec<String>, Failure> {
        let (Self { node, entry }, this) = (self, std::slice::from_ref(self.entry));
        node.alter(this, change)?;
        node.reconcile(this, true);
        Ok(node.await_nodes(if entry.is_own { 0 } else { entry.row().revision })?)
    }
}

impl StateStore for StoredRun<'_> {
    fn read_halts(&self, unstored: Option<&HaltChange>) -> Result<bool, ControlError> {
        let mut is_changed = unstored.is_some_and(|change| self.node.change_unstored(change));
        // The file has none of the halts that tokens with labels have set.
        if let Some(lifting @ (HaltChange::Remove(_) | HaltChange::Clear)) = unstored.filter(|_| self.entry.is_own) {
            let before = lock(&self.node.blocks).scoped.clone();
            if !before.is_empty() {
                is_changed |=
                    self.node.lift_scoped_halts(&Default::default(), lifting).map_err(Failure::from)?.is_some();
                let after = lock(&self.node.blocks).scoped.clone();
                let [before, after] =
                    [before, after].map(|all| all.iter().map(|(_, it)| it).fold(Halts::default(), Halts::with));
                self.node.note_changed_halts(&before, &after);
            }
        }
        self.refresh().map(|()| is_changed)
    }

    fn refresh(&self) -> Result<(), ControlError> {
        Ok(self.node.refresh(self.entry)?)
    }

    fn grant(&self, list: List, rule: &Rule, lasts: Option<Duration>) -> Result<(), ControlError> {
        let now = SystemTime::now();
        let until = lasts.map(|lasts| now + lasts.min(Duration::from_secs(1 << 32)));
        self.alter(|row| {
            row.spec.grants.expire(now);
            row.spec.grants.add(list, rule, until);
        })?;
        Ok(())
    }

    fn withdraw(&self, list: List, rule: &Rule) -> Result<(), ControlError> {
        if !self.entry.row().spec.grants.at(SystemTime::now()).remove(list, rule) {
            return Err(ControlError::NoSuchGrant(rule.to_string()));
        }
        Ok(confirmed(&self.alter(|row| _ = row.spec.grants.remove(list, rule))?)?)
    }

    /// It stays listed, so that no node which still has it stores it again.
    fn store_end_of_approval(&self, id: &str) -> Result<(), ControlError> {
        let end = |row: &mut Row| {
            row.spec.approved.iter_mut().filter(|it| it.id == id).for_each(|it| it.until = SystemTime::UNIX_EPOCH)
        };
        Ok(confirmed(&self.alter(end)?)?)
    }

    fn set_budget(&self, limit: policy::SpendLimit) -> Result<(), ControlError> {
        Ok(confirmed(&self.alter(|row| row.spec.budget = limit.or(row.spec.budget))?)?)
    }

    fn answer(&self, id: &str, reply: Reply, _: &str, via: &str) -> Result<Option<PathBuf>, ControlError> {
        let caller = Caller::local_user();
        self.node.answer_as(
            &Caller { via: if via == "console" { "console" } else { caller.via }, ..caller },
            id,
            reply,
            None,
        )?;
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
