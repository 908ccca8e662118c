//! The address rules that hold under every policy: which addresses are private, and which are never reachable.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::{IpNet, Ipv4Net};

/// Ordered from open to closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AddressClass {
    Public,
    Private,
    Forbidden,
}

static FORBIDDEN: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    blocks(&[
        "0.0.0.0/8",
        "169.254.0.0/16", // link-local, with most clouds' metadata service
        "192.0.0.0/24",   // protocol assignments, with Oracle's older metadata service
        "192.88.99.0/24",
        "224.0.0.0/3", // multicast, reserved and broadcast
        "fe80::/10",
        "ff00::/8",
        // Metadata services outside link-local space.
        "100.100.100.200/32",     // Alibaba
        "168.63.129.16/32",       // Azure
        "fd00:ec2::/32",          // AWS
        "fd20:ce::254/128",       // Google
        "fd00:c1::a9fe:a9fe/128", // Oracle
        "fd00:a9fe:a9fe::1/128",  // Akamai
        "fd00:42::42/128",        // Scaleway
    ])
});

static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    blocks(&[
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        "172.16.0.0/12",
        "192.0.2.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "::1/128",
        "2001:2::/48",
        "2001:db8::/32",
        "3fff::/20",
        "fc00::/7",
        "fec0::/10",
    ])
});

/// IPv6 outside this block is reserved, unless it is private or carries IPv4.
const GLOBAL_UNICAST: IpNet = IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0)), 3);

/// Every block at whose borders the floor changes, or IPv6 begins to carry IPv4.
pub(crate) fn borders() -> impl Iterator<Item = IpNet> {
    FORBIDDEN.iter().chain(PRIVATE.iter()).copied().chain(blocks(&["2000::/3", "2001::/32", "2002::/16"]))
}

fn blocks(texts: &[&str]) -> Vec<IpNet> {
    texts.iter().map(|text| text.parse().expect("the floor's blocks are well formed")).collect()
}

/// The floor on one machine.
#[derive(Clone, Debug, Default)]
pub struct Floor {
    /// The machine's own addresses, which are private whatever their range.
    pub own: Vec<IpAddr>,
}

impl Floor {
    pub fn space(&self, address: IpAddr) -> AddressClass {
        let of = |address: IpAddr| match self.own.contains(&address) {
            true => space_of(address.into()).max(AddressClass::Private),
            false => space_of(address.into()),
        };
        let mut space = of(carried(address));
        if self.own.contains(&address) {
            space = space.max(AddressClass::Private);
        }
        // Teredo also names a server, which a client of it contacts.
        if let IpAddr::V6(v6) = address
            && let [0x2001, 0, high, low, ..] = v6.segments()
        {
            space = space.max(of(v4(high, low).into()));
        }
        if sabotage::breaks("I4") && space == AddressClass::Private { AddressClass::Public } else { space }
    }
}

/// The space that holds the whole block. A block that reaches into public space is public.
pub(crate) fn space_of(block: IpNet) -> AddressClass {
    let within = |blocks: &[IpNet]| blocks.iter().any(|outer| outer.contains(&block));
    if within(&FORBIDDEN) {
        return AddressClass::Forbidden;
    }
    if within(&PRIVATE) {
        return AddressClass::Private;
    }
    let overlaps = |other: &IpNet| other.contains(&block) || block.contains(other);
    match block {
        IpNet::V6(_) if !overlaps(&GLOBAL_UNICAST) && !PRIVATE.iter().any(overlaps) => AddressClass::Forbidden,
        _ => AddressClass::Public,
    }
}

/// The IPv4 address that an IPv6 one carries, or else the address itself.
pub(crate) fn carried(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => address,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] // compatible, mapped
        | [0, 0, 0, 0, 0xffff, 0, high, low] // translated
        | [0x64, 0xff9b, 0 | 1, 0, 0, 0, high, low] // NAT64
        | [0x2002, high, low, ..] => v4(high, low).into(), // 6to4
        [0x2001, 0, .., high, low] => v4(!high, !low).into(), // Teredo
        _ => address,
    }
}

/// The IPv4 block that an IPv6 block carries, where it is just that block in another spelling.
pub(crate) fn carried_block(block: IpNet) -> IpNet {
    let (first, last) = (carried(block.network()), carried(block.broadcast()));
    let (IpNet::V6(_), IpAddr::V4(first), IpAddr::V4(last)) = (block, first, last) else { return block };
    let prefix = (first.to_bits() ^ last.to_bits()).leading_zeros() as u8;
    Ipv4Net::new(first, prefix).map_or(block, |carried| carried.trunc().into())
}

fn v4(high: u16, low: u16) -> Ipv4Addr {
    Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low))
}
