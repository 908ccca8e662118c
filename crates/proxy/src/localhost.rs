//! Localhost both ways: the machine's ports that a rule joins to the run's, and the run's ports
//! that `--publish` shows on the machine.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use policy::{Host, HostPattern, List, Policy, UserError};
use sandbox::{RunListener, SandboxHandle};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::acceptor::Acceptor;
use crate::door::Door;
use crate::relay;
use crate::transparent::accept_one;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The addresses in the run that lead to the machine's loopback, each with the host that it means.
pub fn joined_ports(policy: &Policy) -> Result<BTreeMap<SocketAddr, Host>, UserError> {
    let mut joined = BTreeMap::new();
    for entry in policy.rules().iter().filter(|entry| entry.list != List::Deny) {
        let Some(host) = entry.rule.host.on_loopback().filter(|_| policy.leaves_room_for(entry)) else { continue };
        let ports = entry.rule.ports(entry.list).ok_or_else(|| {
            UserError::new(
                format!("`{}` ({}) would leave the run no localhost of its own", entry.rule, entry.source),
                "name each port, such as `localhost:5432`",
            )
        })?;
        let addresses = match &host {
            Host::Address(address) => std::slice::from_ref(address),
            Host::Name(_) => &LOOPBACK,
        };
        for (&address, &port) in addresses.iter().flat_map(|address| ports.iter().map(move |port| (address, port))) {
            joined.entry(SocketAddr::new(address, port)).or_insert_with(|| host.clone());
        }
    }
    // A name that the hosts file maps to loopback is the run's own, but for the ports that `allow_private` gives it.
    let private = Vec::from_iter(policy.rules().iter().filter(|entry| entry.list == List::AllowPrivate));
    let local_names =
        if private.is_empty() { Vec::new() } else { workspace::names_in_hosts_file(|it| it.is_loopback()) };
    for (address, name) in local_names {
        let names_it = |host: &HostPattern| matches!(host, HostPattern::Name(named) if *named == name);
        let entries = private.iter().filter(|entry| names_it(&entry.rule.host) && policy.leaves_room_for(entry));
        for port in entries.filter_map(|entry| entry.rule.ports(entry.list)).flatten() {
            joined.entry(SocketAddr::new(address, port)).or_insert_with(|| Host::Name(name.clone()));
        }
    }
    Ok(joined)
}

impl Door {
    /// Takes `address` in the run, and connects its clients to `host` on the same port. It does so until
    /// the returned tasks are dropped. There is none for IPv6 on a machine without it.
    pub fn join(self: &Arc<Self>, inside: &SandboxHandle, address: SocketAddr, host: Host) -> io::Result<JoinSet<()>> {
        let mut tasks = JoinSet::new();
        let mut acceptor = match inside.listen(address) {
            Err(error) if address.is_ipv6() && error.kind() != io::ErrorKind::AddrInUse => return Ok(tasks),
            listener => Acceptor::new(listener?)?,
        };
        let door = self.clone();
        tasks.spawn(async move {
            loop {
                accept_one(&mut acceptor, &door, &|_| Some((host.clone(), address.port()))).await;
            }
        });
        Ok(tasks)
    }

    /// Shows the run's `port` at `machine_port` of the machine's loopback.
    pub fn publish(inside: &Arc<SandboxHandle>, machine_port: u16, port: u16) -> io::Result<()> {
        for address in LOOPBACK {
            let listener = match std::net::TcpListener::bind((address, machine_port)) {
                Err(error) if address.is_ipv6() && error.kind() != io::ErrorKind::AddrInUse => continue,
                listener => listener?,
            };
            let (mut acceptor, inside) = (Acceptor::new(RunListener::plain(listener)?)?, inside.clone());
            tokio::spawn(async move {
                loop {
                    tokio::spawn(relay_inside(acceptor.accept(|_| ()).await.0, inside.clone(), port));
                }
            });
        }
        Ok(())
    }
}

async fn relay_inside(visitor: TcpStream, inside: Arc<SandboxHandle>, port: u16) {
    let connect = async |address| {
        let server = TcpStream::from_std(inside.connect(SocketAddr::new(address, port))?)?;
        server.writable().await?;
        server.take_error()?.map_or(visitor.set_nodelay(true), Err).map(|()| server)
    };
    for address in LOOPBACK {
        if let Ok(server) = connect(address).await {
            return drop(relay::both_ways(&visitor, &server, async { Ok(true) }, Ok, Ok).await);
        }
    }
    relay::reset(&visitor);
}
