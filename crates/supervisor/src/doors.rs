//! A run's doors. They live on a worker's thread, so that the main one stays free for signals.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, ensure};
use control::Backend;
use enforce::Enforcer;
use policy::{Host, Policy, UserError};
use proxy::{Authority, Door, Login, Protocol, run_and_wait};
use sandbox::{Listeners, Rung, SandboxHandle, lock};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::PublishedPort;

/// Gives `work` a thread after `delay`. A run that is over by then is spared its cost.
pub(crate) fn start_after(runtime: &Handle, delay: Duration, work: impl FnOnce() + Clone + Send + 'static) {
    runtime.spawn(async move {
        tokio::time::sleep(delay).await;
        while std::thread::Builder::new().spawn(work.clone()).is_err() {
            tokio::time::sleep(delay).await;
        }
    });
}

/// One door with its sockets. They close when it is dropped.
pub(crate) struct Doors {
    pub door: Arc<Door>,
    pub inside: Arc<SandboxHandle>,
    runtime: Handle,
    joined: Mutex<BTreeMap<SocketAddr, Joined>>,
    /// The proxy doors, if they are open: each with its port and URL.
    proxies: Vec<(Protocol, u16, String)>,
    _listening: Vec<JoinSet<()>>,
}

/// What to open beside a rung's own listeners.
#[derive(Clone, Copy)]
pub(crate) struct ExtraListeners<'a> {
    pub published: &'a [PublishedPort],
    pub proxies: bool,
}

/// The host that a port of the run's localhost leads to, and the task that leads there.
type Joined = (Host, JoinSet<()>);

impl Doors {
    /// Returns once every socket listens.
    pub(crate) fn open(
        runtime: &Handle,
        enforcer: &Arc<Enforcer>,
        authority: &Arc<Authority>,
        (listeners, inside): (Option<Listeners>, Arc<SandboxHandle>),
        extra_listeners: ExtraListeners<'_>,
    ) -> anyhow::Result<Arc<Self>> {
        let (_entered, rung) = (runtime.enter(), inside.layout().rung);
        let door = Door::new(enforcer.clone(), Arc::new(authority.clone().into()), Some(rung));
        let transparent = listeners.map(|listeners| door.open(listeners)).transpose();
        let mut listening = Vec::from_iter(transparent.context("cannot open the door")?);
        for &PublishedPort { machine, run } in extra_listeners.published {
            if inside.shares_localhost() {
                ensure!(machine == run, "this run shares the machine's localhost\n    hint: use its port {run} itself");
                continue;
            }
            Door::publish(&inside, machine, run).map_err(|error| {
                let hint = format!("name a free port of the machine before it, as in `--publish PORT:{run}`");
                UserError::new(format!("cannot publish port {machine}: {error}"), hint)
            })?;
        }
        let mut proxies = Vec::new();
        for (protocol, scheme) in [(Protocol::Socks5, "socks5h"), (Protocol::Http, "http")] {
            if !extra_listeners.proxies && rung.is_transparent() {
                break;
            }
            let gate = inside.listen((Ipv4Addr::LOCALHOST, 0).into()).context("cannot open a proxy door")?;
            // Where only the run can reach the door it needs no password, which Java would not send.
            let password =
                inside.shares_localhost().then(|| anyhow::Ok(record::new_id()? + &record::new_id()?)).transpose()?;
            let in_url = password.as_ref().map(|password| format!("run:{password}@")).unwrap_or_default();
            proxies.push((protocol, gate.address.port(), format!("{scheme}://{in_url}{}", gate.address)));
            listening.push(door.open_proxy(
                protocol,
                gate,
                password.map(|password| Login { user: "run".into(), password }),
            )?);
        }
        let (runtime, joined) = (runtime.clone(), Mutex::default());
        let doors = Self { door, inside, runtime, joined, proxies, _listening: listening };
        doors.prepare(&enforcer.generation().policy)?;
        Ok(Arc::new(doors))
    }

    pub(crate) fn proxy_ports(&self) -> Vec<u16> {
        self.proxies.iter().map(|(_, port, _)| *port).collect()
    }

    /// The variables that tell a command where it is, and lead it to the proxy doors if they are open.
    pub(crate) fn variables(&self, run: &str) -> Vec<(String, String)> {
        let layout = self.inside.layout();
        let mut proxies = Vec::new();
        for (protocol, _, url) in &self.proxies {
            let names: &[_] =
                if *protocol == Protocol::Socks5 { &["ALL_PROXY"] } else { &["HTTPS_PROXY", "HTTP_PROXY"] };
            proxies.extend(names.iter().map(|name| (*name, url.as_str())));
        }
        let mut variables = vec![("DOORWARD_RUN".to_owned(), run.to_owned())];
        variables.push(("DOORWARD_STATUS".into(), layout.folder.join("STATUS.json").display().to_string()));
        if !proxies.is_empty() {
            // Under Seatbelt, even a port of localhost that a rule names is reached only through the door.
            proxies.extend((layout.rung != Rung::Seatbelt).then_some(("NO_PROXY", "localhost,127.0.0.1,::1")));
            variables.extend((!layout.rung.is_transparent()).then(|| ("NODE_USE_ENV_PROXY".into(), "1".into())));
        }
        // curl reads some only in lower case, and others read only capitals.
        let in_both_cases =
            |(name, value): (&str, &str)| [name.to_owned(), name.to_lowercase()].map(|name| (name, value.to_owned()));
        variables.into_iter().chain(proxies.into_iter().flat_map(in_both_cases)).collect()
    }

    /// What the rung has put in the command's way, which the command can only report as a bare error.
    pub(crate) fn hindrances(&self, has_failed: bool) -> impl Iterator<Item = &'static str> {
        let datagrams = "the command tried to use UDP, which this rung refuses\n    \
            hint: a musl program cannot look names up here; give it `--proxy-variables`";
        let descriptors = "the command was refused a socket, since the supervisor had no file descriptors left for it\n    \
            hint: raise `ulimit -Hn`, or keep fewer sockets open at once";
        let met = [
            (has_failed && self.proxies.is_empty() && self.inside.wanted_datagrams(), datagrams),
            (self.inside.ran_out_of_descriptors(), descriptors),
        ];
        met.into_iter().filter_map(|(was_met, text)| was_met.then_some(text))
    }

    /// Waits for what the command sent last, and ends the door's further threads. Returns whether all
    /// of it left.
    pub(crate) fn drain(&self) -> bool {
        let door = self.door.clone();
        let drained = run_and_wait(&self.runtime, async move { door.drain().await }).unwrap_or(false);
        self.door.stop_workers();
        drained
    }
}

impl Backend for Doors {
    fn runs_client(&self) -> bool {
        true
    }

    fn later(&self, delay: Duration, work: Box<dyn FnOnce() + Send>) {
        let work = Arc::new(Mutex::new(Some(work)));
        let run = move || {
            std::thread::sleep(delay);
            lock(&work).take().into_iter().for_each(|work| work());
        };
        // A kill must not be lost for want of a thread.
        if std::thread::Builder::new().spawn(run.clone()).is_err() {
            run();
        }
    }

    fn tell(&self, text: &str) {
        crate::say(text);
    }

    fn prepare(&self, policy: &Policy) -> Result<(), UserError> {
        let (_entered, mut joined) = (self.runtime.enter(), lock(&self.joined));
        for (address, host) in proxy::joined_ports(policy)?.into_iter().filter(|_| !self.inside.shares_localhost()) {
            if joined.get(&address).is_none_or(|(known, _)| *known != host) {
                joined
                    .remove(&address)
                    .map(|(_, mut tasks)| run_and_wait(&self.runtime, async move { tasks.shutdown().await }));
                let taken = |error| {
                    UserError::new(
                        format!("cannot join {address} to the machine's: {error}"),
                        "stop the run's own server on that port",
                    )
                };
                joined.insert(address, (host.clone(), self.door.join(&self.inside, address, host).map_err(taken)?));
            }
        }
        Ok(())
    }

    fn stop(&self, how: sandbox::StopMethod) -> std::io::Result<bool> {
        self.inside.stop(how)
    }

    fn settle(&self, policy: &Policy) {
        let wanted = proxy::joined_ports(policy).unwrap_or_default();
        lock(&self.joined).retain(|address, _| wanted.contains_key(address));
        run_and_wait(&self.runtime, tokio::task::yield_now());
        self.door.wait_for_workers();
    }
}
