//! The run's network: only `lo`, on which every address is local and all TCP leads to the door.
//!
//! `nft list ruleset` shows, for IPv4 and likewise for IPv6:
//!
//! ```text
//! table ip doorward {
//!     chain door  { type filter hook prerouting priority 0; meta l4proto tcp ip daddr != 127.0.0.0/8 tproxy to 127.0.0.53:1 }
//!     chain other { type filter hook output priority 0; meta l4proto != tcp ip daddr != 127.0.0.0/8 drop }
//! }
//! ```
//!
//! `other` also keeps the source port of each reset that answers a SYN in the set `refused`, for a hint at the end.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;

use rustix::net;

use crate::STUB;
use crate::error::Context;
use crate::linux::netlink::{Attributes, Batch, Netlink, attribute, each_attribute};
use crate::linux::tcp::listen;

/// No server of the run will want this port.
const DOOR_PORT: u16 = 1;
const LO: u32 = 1;
const SUBSYSTEM: u16 = libc::NFNL_SUBSYS_NFTABLES as u16;
const TABLE: &str = "doorward";
const REFUSED: &str = "refused";
const MAX_REFUSED: i32 = 256;

/// What differs between IPv4 and IPv6.
pub(super) struct Family {
    number: u8,
    loopback: IpAddr,
    door: IpAddr,
    /// Where the destination lies in the IP header, and how it begins if it is loopback.
    destination: (i32, &'static [u8]),
}

const IPV4: Family = Family {
    number: libc::AF_INET as u8,
    loopback: IpAddr::V4(Ipv4Addr::LOCALHOST),
    door: IpAddr::V4(STUB),
    destination: (16, &[127]),
};

const IPV6: Family = Family {
    number: libc::AF_INET6 as u8,
    loopback: IpAddr::V6(Ipv6Addr::LOCALHOST),
    door: IpAddr::V6(Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 1)),
    destination: (24, &Ipv6Addr::LOCALHOST.octets()),
};

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

/// Brings `lo` up, with a second address.
pub(crate) fn bring_lo_up(netlink: &Netlink, address: Ipv4Addr, scope: u8) -> io::Result<()> {
    let mut batch = Batch::default();
    let up = libc::IFF_UP as u32;
    batch.push(libc::RTM_NEWLINK, 0, [0, LO, up, up].map(u32::to_ne_bytes).as_flattened(), &Attributes::default());
    let header = [[IPV4.number, 32, 0, scope], LO.to_ne_bytes()];
    let address = Attributes::default().bytes(libc::IFA_LOCAL, &address.octets());
    batch.push(libc::RTM_NEWADDR, libc::NLM_F_CREATE, header.as_flattened(), &address);
    netlink.send(&batch).context("bringing `lo` up")
}

/// Makes every address of a block local.
pub(crate) fn local_route(netlink: &Netlink, block: IpAddr, length: u8, source: Option<IpAddr>) -> io::Result<()> {
    let family = if block.is_ipv4() { IPV4 } else { IPV6 };
    let kind = [libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let mut attributes = Attributes::default().bytes(libc::RTA_OIF, &LO.to_ne_bytes());
    for (name, address) in [(libc::RTA_DST, Some(block).filter(|_| length > 0)), (libc::RTA_PREFSRC, source)] {
        if let Some(address) = address {
            attributes = attributes.bytes(name, &octets(address));
        }
    }
    let mut batch = Batch::default();
    batch.push(
        libc::RTM_NEWROUTE,
        libc::NLM_F_CREATE,
        [[family.number, length, 0, 0], kind, [0; 4]].as_flattened(),
        &attributes,
    );
    netlink.send(&batch)
}

/// Brings `lo` up and makes every address local. Returns the families that this kernel has.
pub(super) fn route_everything_to_lo() -> io::Result<Vec<Family>> {
    let netlink = Netlink::open(None)?;
    // With a second address on `lo`, glibc takes the run to have IPv4, and `ssh -4` can resolve names.
    bring_lo_up(&netlink, STUB, libc::RT_SCOPE_HOST)?;
    let route = |family: Family| local_route(&netlink, family.loopback, 0, Some(family.loopback)).map(|()| family);
    // Without IPv6 in the kernel, the run simply has none.
    Ok(std::iter::once(route(IPV4).context("adding the route")?).chain(route(IPV6).ok()).collect())
}

/// Loads the rules. Closing the returned socket waits for the kernel, so process 1 keeps it.
pub(super) fn redirect_tcp_to_door(families: &[Family]) -> io::Result<Netlink> {
    let none = Attributes::default;
    let bounds = [0, 0, 0, SUBSYSTEM as u8];
    let mut batch = Batch::default();
    batch.push(libc::NFNL_MSG_BATCH_BEGIN as u16, 0, &bounds, &none());
    for family in families {
        let mut add = |kind: i32, attributes: Attributes| {
            batch.push(
                SUBSYSTEM << 8 | kind as u16,
                libc::NLM_F_CREATE | libc::NLM_F_APPEND,
                &[family.number, 0, 0, 0],
                &attributes,
            );
        };
        let table = none().text(1, TABLE);
        add(libc::NFT_MSG_NEWTABLE, table.clone());
        let to_the_door = [immediate(1, &octets(family.door)), immediate(2, &DOOR_PORT.to_be_bytes()), tproxy(family)];
        // A drop in `output` fails the send at once, so QUIC clients fall back without waiting.
        for (chain, hook, is_tcp, action) in [
            ("door", libc::NF_INET_PRE_ROUTING, libc::NFT_CMP_EQ, &to_the_door[..]),
            ("other", libc::NF_INET_LOCAL_OUT, libc::NFT_CMP_NEQ, &[drop_packet()]),
        ] {
            let hook = none().number(1, hook).number(2, 0);
            add(libc::NFT_MSG_NEWCHAIN, table.clone().text(3, chain).nested(4, &hook).text(7, "filter"));
            let (offset, loopback) = family.destination;
            let tests = [
                expression("meta", none().number(1, 1).number(2, libc::NFT_META_L4PROTO)),
                compare(is_tcp, &[libc::IPPROTO_TCP as u8]),
                expression(
                    "payload",
                    none()
                        .number(1, 1)
                        .number(2, libc::NFT_PAYLOAD_NETWORK_HEADER)
                        .number(3, offset)
                        .number(4, loopback.len() as i32),
                ),
                compare(libc::NFT_CMP_NEQ, loopback),
            ];
            let steps = tests.iter().chain(action).fold(none(), |list, step| list.nested(1, step));
            add(libc::NFT_MSG_NEWRULE, table.clone().text(2, chain).nested(4, &steps));
        }
        let set = table.clone().text(2, REFUSED).number(3, libc::NFT_SET_EVAL).number(5, 2);
        add(libc::NFT_MSG_NEWSET, set.nested(9, &none().number(1, MAX_REFUSED)).number(10, family.number.into()));
        add(libc::NFT_MSG_NEWRULE, table.text(2, "other").nested(4, &note_refused_port()));
    }
    batch.push(libc::NFNL_MSG_BATCH_END as u16, 0, &bounds, &none());
    let netlink = Netlink::open(Some(net::netlink::NETFILTER))?;
    netlink.send(&batch)?;
    Ok(netlink)
}

// The attribute numbers below are those of `linux/netfilter/nf_tables.h`.

fn note_refused_port() -> Attributes {
    const RESET_AND_ACK: u8 = 0x14;
    let none = Attributes::default;
    let tcp_header = |offset, length| {
        let place = none().number(1, 1).number(2, libc::NFT_PAYLOAD_TRANSPORT_HEADER);
        expression("payload", place.number(3, offset).number(4, length))
    };
    let steps = [
        expression("meta", none().number(1, 1).number(2, libc::NFT_META_L4PROTO)),
        compare(libc::NFT_CMP_EQ, &[libc::IPPROTO_TCP as u8]),
        tcp_header(13, 1),
        compare(libc::NFT_CMP_EQ, &[RESET_AND_ACK]),
        // A reset within a connection has a sequence number.
        tcp_header(4, 4),
        compare(libc::NFT_CMP_EQ, &[0; 4]),
        tcp_header(0, 2),
        expression("dynset", none().text(1, REFUSED).number(3, libc::NFT_DYNSET_OP_ADD).number(4, 1)),
    ];
    steps.iter().fold(none(), |list, step| list.nested(1, step))
}

/// The ports of the run's localhost that have refused a connection. `netlink` is the one that loaded the rules.
pub(super) fn refused_ports(netlink: &Netlink) -> Vec<u16> {
    let mut ports = Vec::new();
    for family in [IPV4, IPV6] {
        let (mut batch, set) = (Batch::default(), Attributes::default().text(1, TABLE).text(2, REFUSED));
        batch.push(SUBSYSTEM << 8 | libc::NFT_MSG_GETSETELEM as u16, libc::NLM_F_DUMP, &[family.number, 0, 0, 0], &set);
        // A family that the kernel lacks has no set.
        for answer in netlink.ask(&batch, true).unwrap_or_default() {
            let elements = answer.get(4..).and_then(|attributes| attribute(attributes, 3)).unwrap_or_default();
            let keys = each_attribute(elements).filter_map(|(_, element)| attribute(attribute(element, 1)?, 1));
            ports.extend(keys.filter_map(|key| key.first_chunk().copied().map(u16::from_be_bytes)));
        }
    }
    ports
}

fn expression(name: &str, data: Attributes) -> Attributes {
    Attributes::default().text(1, name).nested(2, &data)
}

/// Compares register 1 with `value`.
fn compare(operation: i32, value: &[u8]) -> Attributes {
    expression(
        "cmp",
        Attributes::default().number(1, 1).number(2, operation).nested(3, &Attributes::default().bytes(1, value)),
    )
}

fn immediate(register: i32, value: &[u8]) -> Attributes {
    expression("immediate", Attributes::default().number(1, register).nested(2, &Attributes::default().bytes(1, value)))
}

/// Hands the packet to the listener whose address and port are in registers 1 and 2.
fn tproxy(family: &Family) -> Attributes {
    expression("tproxy", Attributes::default().number(1, family.number.into()).number(2, 1).number(3, 2))
}

fn drop_packet() -> Attributes {
    let verdict = Attributes::default().nested(2, &Attributes::default().number(1, libc::NF_DROP));
    expression("immediate", Attributes::default().number(1, libc::NFT_REG_VERDICT).nested(2, &verdict))
}

/// The stub's UDP and TCP sockets, then the door's listener for each family.
pub(super) fn open_listeners(families: &[Family]) -> io::Result<Vec<OwnedFd>> {
    let stub = SocketAddr::from((STUB, 53));
    let mut sockets = vec![UdpSocket::bind(stub)?.into(), listen(stub, false)?];
    for family in families {
        sockets.push(listen(SocketAddr::new(family.door, DOOR_PORT), true)?);
    }
    Ok(sockets)
}
