//! The one grammar of rules: `[METHODS ][SCHEME://]HOST[:PORT][/PATH]`.

use std::collections::BTreeSet;
use std::fmt;

use ipnet::IpNet;
use serde::{Serialize, Serializer};

use crate::floor::{self, Space};
use crate::host::{parse_port, scheme_port, split_port};
use crate::path::{PathPattern, kinds_of_path};
use crate::{Host, List, Mistake, Name};

/// Stands for a `POST` whose GraphQL body holds only queries.
pub(crate) const GRAPHQL_QUERY: &str = "GRAPHQL-QUERY";

/// A misspelt method in a deny rule would refuse nothing, so only these are taken.
const METHODS: &[&str] = &[
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "TRACE",
    "CONNECT",
    "QUERY",
    "PURGE",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
    GRAPHQL_QUERY,
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HostPattern {
    Name(Name),
    /// Any depth below the name, and not the name itself.
    Below(Name),
    /// One address is the block that holds only it.
    Block(IpNet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Port {
    /// 80 and 443, but every port in a deny rule.
    Unstated,
    Every,
    One(u16),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rule {
    pub host: HostPattern,
    pub port: Port,
    /// Empty for every method.
    pub(crate) methods: BTreeSet<&'static str>,
    pub(crate) path: Option<PathPattern>,
    /// It says `http://`, which lets a credential travel without TLS.
    pub(crate) plain: bool,
}

impl Rule {
    /// Reads a rule of `list`. What loads but deserves a second look is added to `warnings`.
    pub fn parse(text: &str, list: List, warnings: &mut Vec<Mistake>) -> Result<Self, Mistake> {
        let rule = Self { plain: false, ..Self::read(text, warnings)? };
        if matches!(list, List::Allow | List::AllowPrivate) {
            rule.check_breadth(list, warnings)?;
        }
        Ok(rule)
    }

    /// Reads a rule that says where a credential goes.
    pub(crate) fn parse_destination(text: &str, warnings: &mut Vec<Mistake>) -> Result<Self, Mistake> {
        let rule = Self::read(text, warnings)?;
        rule.check_breadth(List::Allow, warnings)?;
        Ok(rule)
    }

    fn read(text: &str, warnings: &mut Vec<Mistake>) -> Result<Self, Mistake> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
        let (methods, place) = text.rsplit_once(char::is_whitespace).unwrap_or(("", text));
        if place.is_empty() {
            return Err(Mistake::new("the rule is empty", "write a host such as `example.com`, or remove the entry"));
        }
        let methods = read_methods(methods)?;
        let (scheme, place) = match place.split_once("://") {
            Some((scheme, rest)) if !scheme.contains('/') => (Some(scheme_port(scheme)?), rest),
            _ => (None, place),
        };
        let (place, dropped) = place.split_at(place.find(['?', '#']).unwrap_or(place.len()));
        if !dropped.is_empty() {
            let what = format!("`{dropped}` has no effect: a query or fragment is never matched");
            warnings.push(Mistake::new(what, "remove it from the rule"));
        }
        let (host, port, path) = split_place(place)?;
        let port = match port {
            Some("*") => Port::Every,
            Some(port) => Port::One(parse_port(port)?),
            None => scheme.map_or(Port::Unstated, Port::One),
        };
        let whole_host = path.is_empty() || (path == "/" && (scheme.is_some() || methods.is_empty()));
        let path = if whole_host { None } else { Some(PathPattern::parse(path)?) };
        Ok(Self { host, port, methods, path, plain: scheme == Some(80) })
    }

    /// Refuses grants that are far wider than they look, or that can never work.
    fn check_breadth(&self, list: List, warnings: &mut Vec<Mistake>) -> Result<(), Mistake> {
        match &self.host {
            HostPattern::Block(block) if floor::space_of(*block) == Space::Forbidden => Err(Mistake::new(
                format!("`{}` lies in forbidden space, which no policy can open", self.host),
                "remove the rule: link-local, metadata, multicast and reserved addresses are never reachable",
            )),
            HostPattern::Below(name) => {
                let child = format!("x.{name}");
                let suffix =
                    psl::suffix(child.as_bytes()).filter(|suffix| suffix.as_bytes().len() >= name.as_str().len());
                let mend = format!("name the site, such as `*.example.{name}`");
                match suffix.map(|suffix| suffix.typ()) {
                    Some(Some(psl::Type::Private)) => {
                        let what = format!("anyone can have a name under `{}`", self.host);
                        warnings.push(Mistake::new(what, mend));
                        Ok(())
                    }
                    // A company's own top-level name, such as `internal`.
                    Some(None) if list == List::AllowPrivate || name.is_localhost() => Ok(()),
                    Some(_) => Err(Mistake::new(format!("`{}` covers a whole top-level suffix", self.host), mend)),
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    /// Whether it speaks of methods or paths, so that the host's traffic must be inspected.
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

    pub(crate) fn reaches(&self, host: &Host, port: u16) -> bool {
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
        self.methods.is_empty() || self.methods.iter().any(|method| crate::judge::is_write(method))
    }

    /// The same rule, with the ports that it means in `list` spelt out.
    pub fn as_grant(&self, list: List) -> Self {
        Self { port: if self.ports(list).is_none() { Port::Every } else { self.port }, ..self.clone() }
    }

    /// Whether some request matches both grants.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let ports = self.ports(List::Allow).zip(other.ports(List::Allow));
        (self.host.covers(&other.host) || other.host.covers(&self.host))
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

fn read_methods(text: &str) -> Result<BTreeSet<&'static str>, Mistake> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    words
        .map(|word| match METHODS.iter().find(|method| method.eq_ignore_ascii_case(word)) {
            Some(method) => Ok(*method),
            None if word.contains(['.', '/', ':']) => Err(Mistake::new(
                format!("`{word}` is followed by more in the same rule"),
                "give each host a rule of its own, and write a space in a path as `%20`",
            )),
            None => Err(Mistake::unknown("method", word, METHODS)),
        })
        .collect()
}

/// Splits `HOST[:PORT][/PATH]`, where a host that is a block holds a slash of its own.
fn split_place(place: &str) -> Result<(HostPattern, Option<&str>, &str), Mistake> {
    let slash_after = |from: usize| place[from..].find('/').map_or(place.len(), |slash| from + slash);
    let mut end = slash_after(0);
    if place[..end].contains('@') {
        return Err(Mistake::new("a rule cannot hold a user or a password", "remove everything up to the `@`"));
    }
    let (first, port) = split_port(&place[..end]);
    let address = first.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    let after = place.get(end + 1..).unwrap_or_default();
    let digits = &after[..after.find(['/', ':', ']']).unwrap_or(after.len())];
    let (Ok(address), true) = (address, !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())) else {
        return Ok((HostPattern::parse(first)?, port, &place[end..]));
    };
    let not_a_block = |mend: String| Mistake::new(format!("`{place}` is not a block of addresses"), mend);
    if let Some(port) = port {
        return Err(not_a_block(format!("put the port last: `{first}/{digits}:{port}`")));
    }
    let block = digits.parse().ok().and_then(|prefix| IpNet::new(address, prefix).ok());
    let block = block.ok_or_else(|| not_a_block("the length after the slash is at most 32, or 128 for IPv6".into()))?;
    if block != block.trunc() {
        return Err(not_a_block(format!("did you mean `{}`, or the one address `{address}`?", block.trunc())));
    }
    let rest_from = end + 1 + digits.len();
    end = slash_after(rest_from);
    let port = match place[rest_from..end].trim_start_matches(']') {
        "" => None,
        rest => Some(rest.strip_prefix(':').unwrap_or(rest)),
    };
    Ok((HostPattern::Block(floor::carried_block(block)), port, &place[end..]))
}

impl HostPattern {
    fn parse(text: &str) -> Result<Self, Mistake> {
        if matches!(text, "*" | "*." | "**" | "*.*") {
            return Err(Mistake::new(
                format!("a bare `{text}` is not a rule"),
                "say what happens to all other hosts with `unlisted = \"allow\"`, `\"ask\"` or `\"deny\"`",
            ));
        }
        let parent = text.strip_prefix("*.");
        if parent.unwrap_or(text).contains('*') {
            return Err(Mistake::new(
                format!("the wildcard in `{text}` is not the whole first label"),
                "write `*.example.com`, which matches at any depth; for addresses, a block such as `10.0.0.0/8`",
            ));
        }
        if let Some(name) = text.strip_prefix('.').filter(|name| Name::parse(name).is_ok()) {
            return Err(Mistake::new(format!("`{text}` begins with a dot"), format!("write `{name}` and `*.{name}`")));
        }
        match parent {
            Some(parent) => Name::parse(parent).map(Self::Below),
            None => Ok(match Host::parse(text)? {
                Host::Name(name) => Self::Name(name),
                Host::Address(address) => Self::Block(floor::carried(address).into()),
            }),
        }
    }

    fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Name(ours), Host::Name(name)) => ours == name,
            (Self::Below(parent), Host::Name(name)) => name.is_below(parent),
            (Self::Block(block), Host::Address(address)) => block.contains(&floor::carried(*address)),
            _ => false,
        }
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Below(parent), Self::Name(name) | Self::Below(name)) => self == other || name.is_below(parent),
            (Self::Block(ours), Self::Block(theirs)) => ours.contains(theirs),
            _ => self == other,
        }
    }

    /// The one host that it names, if it names only one.
    pub fn only(&self) -> Option<Host> {
        match self {
            Self::Name(name) => Some(Host::Name(name.clone())),
            Self::Block(block) if block.prefix_len() == block.max_prefix_len() => Some(Host::Address(block.addr())),
            _ => None,
        }
    }

    /// The host that stands for it when the machine's loopback is joined to a run's, if it names that.
    pub fn on_loopback(&self) -> Option<Host> {
        let host = match self {
            Self::Below(parent) => Host::parse(&format!("any.{parent}")).ok()?,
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
            Self::Block(block) => self.only().is_some() || floor::space_of(*block) == Space::Private,
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.only()) {
            (Self::Below(name), _) => write!(f, "*.{name}"),
            (Self::Block(block), None) => block.fmt(f),
            (Self::Block(block), Some(_)) => block.addr().fmt(f),
            (Self::Name(name), _) => name.fmt(f),
        }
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

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
