//! The daemon's start, its notice of readiness to systemd, its wait for a signal, and its drain.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use config::{Places, Sources};
use ipnet::IpNet;
use policy::UserError;
use proxy::Protocol;
use serde_json::json;
use store::Server;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::client_authentication::Authenticator;
use crate::client_setup::advertised;
use crate::doors::Doors;
use crate::failure::PolicyError;
use crate::listen::Address;
use crate::node::Node;
use crate::settings::{self, PolicyFor, Settings};
use crate::tables::Store;
use crate::timing::{LEASE, TICK};
use crate::{api, following, log};

pub struct Options {
    pub places: Places,
    pub sources: Sources,
    pub socks: Option<Address>,
    pub http: Option<Address>,
    pub api: Option<Address>,
    /// The files of the routes' certificate and key.
    pub tls: Option<[PathBuf; 2]>,
    /// The files that describe the issuers whose tokens the routes accept.
    pub oidc: Vec<PathBuf>,
    /// The host at which clients find the doors.
    pub advertise: Option<policy::Host>,
    /// From where clients without credentials may come, beside this machine. `None` if from nowhere.
    pub anonymous_from: Option<Vec<IpNet>>,
    pub database: Option<(Server, rustls::ClientConfig)>,
    /// How long open connections may go on after SIGTERM.
    pub drain: Duration,
}

fn cannot_start(error: impl std::fmt::Display) -> UserError {
    UserError::new(format!("cannot start the daemon: {error}"), "check its database, its state folder and `ulimit`")
}

/// Returns once it was told to stop, and has drained.
pub fn serve_doors(options: Options) -> Result<(), UserError> {
    let Options { places, sources, socks, http, api, tls, oidc, advertise, anonymous_from, database, drain } = options;
    sandbox::raise_descriptor_limit();
    let api = api.map(|address| api::Api::prepare(address, tls, &oidc)).transpose()?;
    record::make_private_folder(&places.state).map_err(cannot_start)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(64)
        .build()
        .map_err(cannot_start)?;

    let entered = runtime.enter();
    let mut signals = Signals::hold().map_err(cannot_start)?;
    let (mut sockets, mut claims, mut doors, mut listening) = (Vec::new(), Vec::new(), Vec::new(), json!({}));
    for (name, protocol, address) in [("socks", Protocol::Socks5, socks), ("http", Protocol::Http, http)] {
        if let Some(bound) = address.map(|address| address.bind(&format!("--{name}"), &places)).transpose()? {
            listening[name] = bound.address.to_string().into();
            doors.extend(advertised(&bound.address, advertise.as_ref()).map(|place| (protocol, place)));
            sockets.push((protocol, bound.socket));
            claims.push(bound.claim);
        }
    }
    let api = api.map(|api| api.address.bind("--api", &places).map(|bound| (api, bound))).transpose()?;
    drop(entered);

    let (settings, store) = (Settings::read(sources, &places), Store::open(&places, database)?);
    let node = Node::new(places, settings, store, doors, runtime.handle().clone())?;
    let own_door = node.start(anonymous_from.is_some())?;
    let doors = Doors::open(Authenticator { node, own_door, anonymous_from }, &sockets).map_err(cannot_start)?;
    drop(sockets);
    if let Some((api, bound)) = api {
        listening["api"] = bound.address.to_string().into();
        api.serve(node, &bound).map_err(cannot_start)?;
        claims.push(bound.claim);
    }
    (listening["node"], listening["key"]) = (json!(node.name), json!(node.keys().current().public()));
    log::info("listening", listening);
    tell_systemd("READY=1");

    runtime.block_on(async {
        signals.stop().await;
        node.is_draining.store(true, Relaxed);
        doors.drain();
        tell_systemd("STOPPING=1");
        log::info("draining", json!({ "clients": doors.listener.clients(), "seconds": drain.as_secs_f64() }));
        let emptied = async {
            // A client that was accepted just now gets to say who it is.
            tokio::time::sleep(TICK).await;
            while doors.listener.clients() > 0 {
                tokio::time::sleep(TICK / 5).await;
            }
        };
        tokio::select! {
            _ = tokio::time::timeout(drain, emptied) => {}
            () = signals.stop() => {}
        }
    });
    let cut = doors.listener.clients();
    doors.cut();
    node.stop();
    log::info("stopped", json!({ "cut": cut }));
    runtime.shutdown_background();
    Ok(())
}

impl Node {
    /// Reads what is stored, and opens the node's own door.
    fn start(&'static self, has_anonymous: bool) -> Result<std::sync::Arc<proxy::Door>, UserError> {
        let mut progress = following::Progress::default();
        self.read_halts();
        self.catch_up(&mut progress).map_err(cannot_start)?;
        let invalid = |why: PolicyError| UserError::new(why.to_string(), "fix the daemon's policy, and start it again");
        let (own, notes) = self.generation(PolicyFor::Anonymous, &self.own.row().spec, None).map_err(invalid)?;
        let idle = settings::unused_sections(own.policy.document()).into_iter();
        let idle =
            idle.map(|key| format!("`[{key}]` does nothing for a client of the daemon, which something else confines"));
        let found =
            self.places.found_policy().filter(|found| self.settings().named(&self.places).as_ref() != Some(found));
        let found = found
            .map(|file| format!("the daemon belongs to no project, and reads {} only as `--policy`", file.display()));
        let limits = &own.policy.document().limits;
        let timeless = limits.duration.or(limits.idle).filter(|_| has_anonymous);
        let timeless = timeless.map(|_| {
            "`limits.duration` and `limits.idle` end pushed runs, and never the clients without credentials".into()
        });
        let denies = self
            .settings()
            .denies_by_flag()
            .then(|| "`--deny` binds only clients without credentials; `--ceiling` binds all".into());
        for note in
            self.settings().notes.iter().cloned().chain(notes).chain(idle).chain(found).chain(timeless).chain(denies)
        {
            log::warn("settings.note", json!({ "note": note }));
        }
        let door = self.open(&self.own, true).map_err(cannot_start)?.door.clone();
        self.record_waiting_lines().map_err(cannot_start)?;
        self.start_upkeep(progress).map_err(cannot_start)?;
        Ok(door)
    }

    /// The chains are sealed whatever the database does. What it misses goes in at the next start.
    fn stop(&'static self) {
        let (mut sealed, (done, wait)) = (self.seal_all_chains(), std::sync::mpsc::channel());
        let mut leave = move || {
            // First, since no later start can make up for it.
            let given_back = self.give_shares_back();
            self.close_chains(&mut sealed).and(given_back)?;
            self.store.leave(&self.name)
        };
        let left = std::thread::Builder::new().spawn(move || done.send(leave().map_err(|error| error.to_string())));
        if let Err(why) =
            left.ok().and_then(|_| wait.recv_timeout(LEASE).ok()).unwrap_or(Err("it did not answer".into()))
        {
            log::warn(
                "database.behind",
                json!({ "error": why, "hint": "keep the state folder: the next start sends the rest" }),
            );
        }
    }
}

pub(crate) struct Signals([Signal; 3]);

impl Signals {
    pub(crate) fn hold() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?]))
    }

    /// SIGHUP asks a daemon to read its files again, which this one does by itself.
    pub(crate) async fn stop(&mut self) {
        let [terminate, interrupt, _] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

fn tell_systemd(state: &str) {
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET") {
        let sent = std::os::unix::net::UnixDatagram::unbound().and_then(|own| own.send_to(state.as_bytes(), socket));
        sent.err().inspect(|error| log::warn("systemd.unheard", json!({ "error": error.to_string() })));
    }
}
