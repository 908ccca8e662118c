//! All that a client needs to use the doors: its variables, and the certificates to trust.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use http_client::authorities::{BUNDLE_VARIABLES, NODE_VARIABLE, system_bundles};
use proxy::Protocol;
use serde::Serialize;

use crate::listen::Address;
use crate::node::Node;
use crate::tables::Row;

#[derive(Serialize)]
pub(crate) struct ClientSetup {
    token: String,
    environment: BTreeMap<String, String>,
    trust_bundle: String,
}

/// Where clients find a door. `host` is that of `--advertise`. A Unix socket has no place in a proxy's URL.
pub(crate) fn advertised(address: &Address, host: Option<&policy::Host>) -> Option<String> {
    let Address::Tcp(address) = address else { return None };
    Some(match host {
        Some(host) => host.with_port(address.port()),
        None if address.ip().is_unspecified() => format!("{}:{}", sandbox::User::current().machine, address.port()),
        None => address.to_string(),
    })
}

fn public_authorities() -> &'static str {
    static READ: OnceLock<String> = OnceLock::new();
    READ.get_or_init(|| {
        system_bundles().first().and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default()
    })
}

impl Node {
    /// `trust_path` is where the client will have the bundle. Programs then trust nothing else, so it gets the public
    /// authorities too.
    pub(crate) fn client_setup(&self, row: &Row, trust_path: Option<&str>) -> ClientSetup {
        let token = self.store.token_of(&row.id, row.spec.rotations);
        let url = |(protocol, place): &(Protocol, String)| {
            let scheme = if *protocol == Protocol::Http { "http" } else { "socks5h" };
            format!("{scheme}://{}:{token}@{place}", row.name)
        };
        let door = |wanted| self.doors.iter().find(|(protocol, _)| *protocol == wanted).or(self.doors.first()).map(url);
        let mut environment = row.spec.variables.clone();
        for (name, protocol) in
            [("HTTPS_PROXY", Protocol::Http), ("HTTP_PROXY", Protocol::Http), ("ALL_PROXY", Protocol::Socks5)]
        {
            environment.extend(
                door(protocol).into_iter().flat_map(|url| [(name.into(), url.clone()), (name.to_lowercase(), url)]),
            );
        }
        let beside = [
            ("NO_PROXY", "localhost,127.0.0.1,::1"),
            ("no_proxy", "localhost,127.0.0.1,::1"),
            ("NODE_USE_ENV_PROXY", "1"),
        ];
        let trusting = trust_path
            .into_iter()
            .flat_map(|path| BUNDLE_VARIABLES.iter().chain([&NODE_VARIABLE]).map(move |name| (*name, path)));
        let more = beside.into_iter().filter(|_| !self.doors.is_empty()).chain(trusting);
        environment.extend(more.map(|(name, value)| (name.into(), value.into())));
        let trust_bundle = format!("{}{}", self.keys().certificates, trust_path.map_or("", |_| public_authorities()));
        ClientSetup { token, environment, trust_bundle }
    }
}
