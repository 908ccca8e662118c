//! What a lab contains.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

pub struct LabLayout<'a> {
    /// A new folder in `/run`. It gets `bin/doorward`, and `authority.pem`.
    pub root: &'a Path,
    pub doorward: &'a Path,
    /// The one address of the lab's machine, beside loopback.
    pub own_address: Ipv4Addr,
    /// The blocks in which the lab's servers listen.
    pub world: &'a [(IpAddr, u8)],
    /// The files of `/etc` that the lab decides, and their content.
    pub etc: &'a [(&'a str, String)],
    /// The only authority that the lab's machine trusts, in PEM.
    pub authority: &'a str,
    /// For tests, which use the machine's programs: the rest of `/etc` shows through, and the machine's
    /// files stay writable.
    pub borrows_machine: bool,
}
