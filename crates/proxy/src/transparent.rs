//! The transparent door: a connection's own destination says where the client wants to go.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::Door;
use crate::acceptor::Acceptor;

/// After this many connections, the crew accepts from the same listener. A few kept
/// connections stay with one thread, which serves them faster than two do.
const BUSY_AFTER: usize = 100;

pub(crate) async fn serve(door: Arc<Door>, mut acceptor: Acceptor) {
    for _ in 0..BUSY_AFTER {
        lead_next(&door, &mut acceptor).await;
    }
    for hand in door.call_crew() {
        let _entered = hand.enter();
        if let Ok(acceptor) = acceptor.gate().and_then(Acceptor::new) {
            tokio::spawn(lead_all(door.clone(), acceptor));
        }
    }
    lead_all(door, acceptor).await;
}

async fn lead_all(door: Arc<Door>, mut acceptor: Acceptor) {
    loop {
        lead_next(&door, &mut acceptor).await;
    }
}

async fn lead_next(door: &Arc<Door>, acceptor: &mut Acceptor) {
    let own_address = acceptor.address;
    let destination =
        |wanted: SocketAddr| (wanted != own_address).then(|| (door.host_at(wanted.ip(), wanted.port()), wanted.port()));
    acceptor.lead_next(door, &destination).await;
}
