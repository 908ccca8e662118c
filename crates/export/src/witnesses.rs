//! Gives checkpoints to witnesses. Each signs all that came before it, so a witness that was away
//! needs only the latest.

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;

use config::text_variable;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use http_client::{Client, Endpoint};
use record::Delivery;
use sandbox::lock;

use crate::DeliveryError;
use crate::exporter::{Attempt, Exporter, TIMEOUT, distinct_name};
use crate::shared_state::SharedState;

const VARIABLE: &str = "DOORWARD_WITNESS_URL";
/// The first that is there is used.
const SYSLOG_SOCKETS: [&str; 3] = ["/run/systemd/journal/dev-log", "/dev/log", "/var/run/syslog"];
/// The facility `authpriv` at the level `info`.
const SYSLOG_PRIORITY: u8 = 10 << 3 | 6;

pub(crate) fn start(shared: &Arc<SharedState>, settings: &policy::Record) -> Vec<Exporter> {
    let mut exporters = Vec::new();
    if settings.witness.iter().any(|witness| witness.url().is_none()) {
        exporters.extend(Exporter::start(shared, ("anchor", "syslog"), TIMEOUT, || with_each_new(to_syslog)));
    }
    let urls =
        settings.witness.iter().filter_map(|witness| witness.url()).map(|url| (url.to_owned(), "record.witness"));
    let mut hosts = Vec::new();
    for (url, source) in urls.chain(text_variable(VARIABLE).map(|url| (url, VARIABLE))) {
        match Endpoint::parse_protected(&url) {
            Ok(endpoint) => {
                let to = distinct_name(&mut hosts, &endpoint.host);
                exporters.extend(Exporter::start(shared, ("anchor", &to), TIMEOUT, || {
                    let client = Client::new(endpoint, TIMEOUT, &[]);
                    with_each_new(move |checkpoint| post(&client, checkpoint))
                }));
            }
            Err(why) => shared.report(Delivery::new("anchor", source, Some(format!("its value {why}")))),
        }
    }
    exporters
}

fn with_each_new(send: impl Fn(&[u8]) -> Result<(), DeliveryError>) -> impl FnMut(&SharedState) -> Attempt {
    let mut sent = Arc::default();
    move |shared| {
        let latest = lock(&shared.checkpoint).clone();
        (latest != sent).then(|| send(&latest).map(|()| sent = latest))
    }
}

fn post(client: &Client, checkpoint: &[u8]) -> Result<(), DeliveryError> {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    let answer = client.post(&headers, &[checkpoint, b"\n"].concat()).map_err(DeliveryError::unreachable)?;
    if answer.is_success() { Ok(()) } else { Err(DeliveryError::Refused(answer.refusal())) }
}

fn to_syslog(checkpoint: &[u8]) -> Result<(), DeliveryError> {
    let path = SYSLOG_SOCKETS.iter().find(|path| Path::new(path).exists()).ok_or(DeliveryError::NoSyslog)?;
    let message = [format!("<{SYSLOG_PRIORITY}>doorward[{}]: ", std::process::id()).as_bytes(), checkpoint].concat();
    let send = || {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        socket.send_to(&message, path)
    };
    send().map(drop).map_err(|error| DeliveryError::Syslog(path, error))
}
