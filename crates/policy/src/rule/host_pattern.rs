//! The hosts that a rule is about.

use std::fmt;

use ipnet::IpNet;

use super::wildcard::{Labels, Wildcard};
use crate::floor::{self, AddressClass};
use crate::{Host, Name};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HostPattern {
    Name(Name),
    /// Any depth below the name, and not the name itself.
    Below(Name),
    Wildcard(std::sync::Arc<Wildcard>),
    /// One address is the block that holds only it.
    Block(IpNet),
}

impl HostPattern {
    pub(crate) fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Name(ours), Host::Name(name)) => ours == name,
            (Self::Below(parent), Host::Name(name)) => name.is_below(parent),
            (Self::Wildcard(wildcard), Host::Name(name)) => wildcard.matches(name),
            (Self::Block(block), Host::Address(address)) => block.contains(&floor::carried(*address)),
            _ => false,
        }
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Block(ours), Self::Block(theirs)) => ours.contains(theirs),
            (Self::Name(_), _) => self == other,
            _ => self.labels().zip(other.labels()).is_some_and(|(ours, theirs)| ours.covers(theirs)),
        }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Name(_) | Self::Block(_), _) | (_, Self::Name(_)) => self.covers(other) || other.covers(self),
            _ => self.labels().zip(other.labels()).is_some_and(|(ours, theirs)| ours.overlaps(theirs)),
        }
    }

    /// `None` for addresses.
    pub(crate) fn labels(&self) -> Option<Labels<'_>> {
        match self {
            Self::Name(name) => Some(Labels::of(name, false)),
            Self::Below(parent) => Some(Labels::of(parent, true)),
            Self::Wildcard(wildcard) => Some(wildcard.labels()),
            Self::Block(_) => None,
        }
    }

    /// The one host that it names, if it names only one.
    pub(crate) fn only(&self) -> Option<Host> {
        match self {
            Self::Name(name) => Some(Host::Name(name.clone())),
            Self::Block(block) if block.prefix_len() == block.max_prefix_len() => Some(Host::Address(block.addr())),
            _ => None,
        }
    }

    /// The host that stands for it when the machine's loopback is joined to a run's, if it names that.
    pub fn on_loopback(&self) -> Option<Host> {
        let host = match self {
            Self::Below(_) | Self::Wildcard(_) => Host::parse(&self.to_string().replace('*', "any")).ok()?,
            Self::Block(block)
                if self.only().is_none()
                    && block.network().is_loopback()
                    && block.contains(&IpNet::from(std::net::IpAddr::from([127, 0, 0, 1]))) =>
            {
                Host::Address([127, 0, 0, 1].into())
            }
            _ => self.only()?,
        };
        host.is_loopback().then_some(host)
    }

    /// Whether whoever wrote it must have meant a private address. One address always counts:
    /// it may be this machine's own.
    pub(crate) fn names_private_space(&self) -> bool {
        match self {
            Self::Name(name) | Self::Below(name) => name.is_localhost(),
            Self::Wildcard(wildcard) => wildcard.parent.is_localhost(),
            Self::Block(block) => self.only().is_some() || floor::space_of(*block) == AddressClass::Private,
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.only()) {
            (Self::Below(name), _) => write!(f, "*.{name}"),
            (Self::Wildcard(wildcard), _) => wildcard.fmt(f),
            (Self::Block(block), None) => block.fmt(f),
            (Self::Block(block), Some(_)) => block.addr().fmt(f),
            (Self::Name(name), _) => name.fmt(f),
        }
    }
}
