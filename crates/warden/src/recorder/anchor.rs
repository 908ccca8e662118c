//! Gives checkpoints to witnesses. Each signs all that came before it, so a witness that was away
//! needs only the latest.

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use record::Delivery;
use settings::client::{Client, Endpoint};

use super::courier::{Courier, PATIENCE, Trip};
use super::{Desk, variable};
use crate::lock;

const VARIABLE: &str = "DOORWARD_WITNESS_URL";
/// The first that is there is used.
const SYSLOG_SOCKETS: [&str; 3] = ["/run/systemd/journal/dev-log", "/dev/log", "/var/run/syslog"];
/// The facility `authpriv` at the level `info`.
const SYSLOG_PRIORITY: u8 = 10 << 3 | 6;

pub(super) fn start(desk: &Arc<Desk>, settings: &policy::Record) -> Vec<Courier> {
    let mut couriers = Vec::new();
    if settings.witness.iter().any(|witness| witness.url().is_none()) {
        couriers.extend(Courier::start(desk, ("anchor", "syslog"), PATIENCE, || with_each_new(to_syslog)));
    }
    let urls =
        settings.witness.iter().filter_map(|witness| witness.url()).map(|url| (url.to_owned(), "record.witness"));
    let mut hosts = Vec::new();
    for (url, source) in urls.chain(variable(VARIABLE).map(|url| (url, VARIABLE))) {
        match Endpoint::parse_protected(&url) {
            Ok(endpoint) => {
                let to = super::distinct_name(&mut hosts, &endpoint.host);
                couriers.extend(Courier::start(desk, ("anchor", &to), PATIENCE, || {
                    let client = Client::new(endpoint, PATIENCE, &[]);
                    with_each_new(move |checkpoint| post(&client, checkpoint))
                }));
            }
            Err(why) => desk.report(Delivery::new("anchor", source, Some(format!("its value {why}")))),
        }
    }
    couriers
}

fn with_each_new(send: impl Fn(&[u8]) -> Result<(), String>) -> impl FnMut(&Desk) -> Trip {
    let mut sent = Arc::default();
    move |desk| {
        let latest = lock(&desk.checkpoint).clone();
        (latest != sent).then(|| send(&latest).map(|()| sent = latest))
    }
}

fn post(client: &Client, checkpoint: &[u8]) -> Result<(), String> {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    let answer = client.post(&headers, &[checkpoint, b"\n"].concat())?;
    if answer.is_success() { Ok(()) } else { Err(answer.refusal()) }
}

fn to_syslog(checkpoint: &[u8]) -> Result<(), String> {
    let path =
        SYSLOG_SOCKETS.iter().find(|path| Path::new(path).exists()).ok_or("this machine has no syslog socket")?;
    let message = [format!("<{SYSLOG_PRIORITY}>doorward[{}]: ", std::process::id()).as_bytes(), checkpoint].concat();
    let send = || {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.send_to(&message, path)
    };
    send().map(drop).map_err(|error| format!("{path}: {error}"))
}
