//! What passes between the daemon and whoever started it: signals, and word to systemd.

use std::io;

use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::log;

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

pub(crate) fn tell_systemd(state: &str) {
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET") {
        let sent = std::os::unix::net::UnixDatagram::unbound().and_then(|own| own.send_to(state.as_bytes(), socket));
        sent.err().inspect(|error| log::warn("systemd.unheard", json!({ "error": error.to_string() })));
    }
}
