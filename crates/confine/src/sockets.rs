//! What only some systems can do for a socket. Elsewhere the door is only slower.

use std::os::fd::AsFd;

pub fn delay_acknowledgements(socket: &impl AsFd) {
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_quickack(socket, false);
    #[cfg(not(target_os = "linux"))]
    let _ = socket;
}
