//! The machine's hosts file.

use std::net::IpAddr;
use std::path::Path;

use config::files::read_text;
use policy::Name;

/// The names that it gives an address which `fits`, each with that address.
pub fn names_in_hosts_file(fits: impl Fn(IpAddr) -> bool) -> Vec<(IpAddr, Name)> {
    let hosts = read_text(Path::new("/etc/hosts")).unwrap_or_default();
    let entries = hosts.lines().filter_map(|line| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok().filter(|address| fits(*address))?;
        Some(words.filter_map(move |name| Some((address, Name::parse(name).ok()?))))
    });
    entries.flatten().collect()
}
