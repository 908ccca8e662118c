//! The transparent door: a connection's own destination says where the client wants to go.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::Door;
use crate::acceptor::Acceptor;

/// A run that has made this many connections gets more threads.
const BUSY_AFTER: usize = 100;

pub(crate) async fn serve(door: Arc<Door>, mut acceptor: Acceptor) {
    let own_address = acceptor.address;
    let destination =
        |wanted: SocketAddr| (wanted != own_address).then(|| (door.host_at(wanted.ip(), wanted.port()), wanted.port()));
    for _ in 0..BUSY_AFTER {
        acceptor.lead_next(&door, &destination).await;
    }
    door.call_crew(&acceptor);
    loop {
        acceptor.lead_next(&door, &destination).await;
    }
}
