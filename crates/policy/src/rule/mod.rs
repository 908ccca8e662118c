//! A rule about the network: what it matches, how it compares with another, and its normal form.

mod host_pattern;
mod parse;
mod wildcard;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;
use schemars::JsonSchema;

pub use self::host_pattern::HostPattern;
pub use self::wildcard::Wildcard;
pub(crate) use self::wildcard::label_covers;
use crate::Host;
use crate::choice::choice;
use crate::path::{PathPattern, kinds_of_path};

/// Stands for a `POST` whose GraphQL body holds only queries.
pub(crate) const GRAPHQL_QUERY: &str = "GRAPHQL-QUERY";

pub(crate) fn is_write(method: &str) -> bool {
    !matches!(method, "GET" | "HEAD" | "OPTIONS" | GRAPHQL_QUERY)
}

choice!(
    /// The lists of rules under `[network]`.
    List { AllowPrivate "allow_private", Allow "allow", Ask "ask", Deny "deny" }
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Port {
    /// 80 and 443, but every port in a deny rule.
    Unstated,
    Every,
    One(u16),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema, serde_with::SerializeDisplay)]
#[schemars(with = "String")]
pub struct Rule {
    pub host: HostPattern,
    pub(crate) port: Port,
    /// Empty for every method.
    pub(crate) methods: Arc<BTreeSet<&'static str>>,
    pub(crate) path: Option<PathPattern>,
    /// It says `http://`, which lets a credential travel without TLS.
    pub(crate) plain: bool,
}

impl Rule {
    /// Whether it names methods or paths, so that the host's traffic must be inspected.
    pub fn is_request_rule(&self) -> bool {
        !self.methods.is_empty() || self.path.is_some()
    }

    /// The ports that it means in `list`, or `None` for every port.
    pub fn ports(&self, list: List) -> Option<Vec<u16>> {
        match self.port {
            Port::One(port) => Some(vec![port]),
            Port::Unstated if list != List::Deny => Some(vec![80, 443]),
            Port::Unstated | Port::Every => None,
        }
    }

    pub fn reaches(&self, host: &Host, port: u16) -> bool {
        self.ports(List::Allow).is_none_or(|ports| ports.contains(&port)) && self.host.matches(host)
    }

    /// Whether it matches one reading of a request. `graphql_query` says what a `POST` holds.
    pub(crate) fn matches_request(&self, method: &str, graphql_query: bool, reading: &[u8]) -> bool {
        let named = |wanted: &&str| match *wanted {
            GRAPHQL_QUERY => graphql_query && method == "POST",
            _ => wanted.eq_ignore_ascii_case(method),
        };
        (self.methods.is_empty() || self.methods.iter().any(named))
            && self.path.as_ref().is_none_or(|path| path.matches(reading))
    }

    /// Whether it lets anything but `GET`, `HEAD` and `OPTIONS` through.
    pub(crate) fn can_write(&self) -> bool {
        self.methods.is_empty() || self.methods.iter().any(|method| is_write(method))
    }

    /// The same rule, with the ports that it means in `list` spelt out.
    pub fn as_grant(&self, list: List) -> Self {
        Self { port: if self.ports(list).is_none() { Port::Every } else { self.port }, ..self.clone() }
    }

    /// Whether some request matches both grants.
    pub fn overlaps(&self, other: &Self) -> bool {
        let ports = self.ports(List::Allow).zip(other.ports(List::Allow));
        self.host.overlaps(&other.host)
            && ports.is_none_or(|(ours, theirs)| ours.iter().any(|port| theirs.contains(port)))
            && (self.methods.is_empty()
                || other.methods.is_empty()
                || self.methods.iter().any(|method| other.names_method(method))
                || other.methods.iter().any(|method| self.names_method(method)))
            && self.some_path(other, |ours, theirs| ours && theirs)
    }

    /// Whether this grant matches every request that `other` matches.
    pub fn covers(&self, other: &Self) -> bool {
        let has_all = |ours: Vec<u16>| {
            other.ports(List::Allow).is_some_and(|theirs| theirs.iter().all(|port| ours.contains(port)))
        };
        self.host.covers(&other.host)
            && self.ports(List::Allow).is_none_or(has_all)
            && (self.methods.is_empty()
                || (!other.methods.is_empty() && other.methods.iter().all(|method| self.names_method(method))))
            && !self.some_path(other, |ours, theirs| theirs && !ours)
    }

    fn names_method(&self, method: &str) -> bool {
        self.methods.contains(method) || (method == GRAPHQL_QUERY && self.methods.contains("POST"))
    }

    /// Whether some path's matching by the two rules satisfies `wanted`. In doubt, yes.
    fn some_path(&self, other: &Self, wanted: impl Fn(bool, bool) -> bool) -> bool {
        let patterns: Vec<&PathPattern> = self.path.iter().chain(&other.path).collect();
        kinds_of_path(&patterns).is_none_or(|kinds| {
            kinds.iter().any(|(_, matched)| {
                wanted(self.path.is_none() || matched[0], other.path.is_none() || matched[matched.len() - 1])
            })
        })
    }
}

/// The normal form, which reads back as the same rule.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.methods.is_empty() {
            write!(f, "{} ", Vec::from_iter(self.methods.iter().copied()).join(","))?;
        }
        if self.plain {
            f.write_str("http://")?;
        }
        match (&self.host, self.port) {
            (HostPattern::Block(IpNet::V6(_)), Port::One(_) | Port::Every) => write!(f, "[{}]", self.host)?,
            _ => self.host.fmt(f)?,
        }
        match self.port {
            Port::Unstated => {}
            Port::Every => f.write_str(":*")?,
            Port::One(port) => write!(f, ":{port}")?,
        }
        match &self.path {
            // Digits after one address would read as the length of a block.
            Some(path) if matches!(self.host.only(), Some(Host::Address(_))) => {
                let text = path.to_string();
                match text[1..].chars().next() {
                    Some(digit @ '0'..='9') => write!(f, "/%3{digit}{}", &text[2..]),
                    _ => path.fmt(f),
                }
            }
            Some(path) => path.fmt(f),
            None => Ok(()),
        }
    }
}
