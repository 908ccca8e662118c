//! Host names and addresses, normalised once so that equal hosts compare equal.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use crate::UserError;

/// A valid host name: lower case, Punycode, no trailing dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub struct Name(Arc<str>);

impl Name {
    pub fn parse(text: &str) -> Result<Self, UserError> {
        let invalid = |hint: &str| UserError::new(format!("`{text}` is not a valid host name"), hint);
        let ascii = idna::domain_to_ascii_cow(text.as_bytes(), idna::AsciiDenyList::EMPTY)
            .map_err(|_| invalid("write a name such as `example.com`"))?;
        let name = ascii.strip_suffix('.').unwrap_or(&ascii);
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            return Err(invalid("a name holds only letters, digits, `-`, `_` and dots"));
        }
        if name.len() > 253 || name.split('.').any(|label| label.is_empty() || label.len() > 63) {
            return Err(invalid("each part between dots has 1 to 63 characters, and the whole at most 253"));
        }
        if name.rsplit('.').next().is_some_and(is_number) {
            return Err(UserError::new(
                format!("`{text}` is an ambiguous number: programs disagree on which address it means"),
                "write an address as four decimal numbers without leading zeros, such as `192.0.2.1`",
            ));
        }
        Ok(Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The names above this one, nearest first: `b.c` and `c` for `a.b.c`.
    pub(crate) fn parents(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('.').map(|(dot, _)| &self.0[dot + 1..])
    }

    pub(crate) fn is_below(&self, parent: &Self) -> bool {
        self.parents().any(|name| name == parent.as_str())
    }

    pub fn is_localhost(&self) -> bool {
        self.0.rsplit('.').next() == Some("localhost")
    }
}

/// What `inet_aton` would take for a part of an address.
fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

impl std::borrow::Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display, serde_with::SerializeDisplay)]
pub enum Host {
    Name(Name),
    Address(IpAddr),
}

impl Host {
    /// Reads a name or an address. IPv6 may stand in brackets.
    pub fn parse(text: &str) -> Result<Self, UserError> {
        let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = unbracketed.parse::<Ipv6Addr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        match text.strip_suffix('.').unwrap_or(text).parse::<Ipv4Addr>() {
            Ok(address) => Ok(Self::Address(address.into())),
            Err(_) => Name::parse(text).map(Self::Name),
        }
    }

    /// Reads `HOST[:PORT]`.
    pub fn with_optional_port(authority: &str) -> Result<(Self, Option<u16>), UserError> {
        let (host, port) = split_port(authority);
        Ok((Self::parse(host)?, port.map(parse_port).transpose()?))
    }

    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name.is_localhost(),
            Self::Address(address) => address.is_loopback(),
        }
    }

    /// `HOST:PORT`, with IPv6 in brackets.
    pub fn with_port(&self, port: u16) -> String {
        match self {
            Self::Address(IpAddr::V6(address)) => format!("[{address}]:{port}"),
            _ => format!("{self}:{port}"),
        }
    }
}

/// Splits `HOST[:PORT]`. The colons of a bare IPv6 address do not start a port.
pub(crate) fn split_port(authority: &str) -> (&str, Option<&str>) {
    match authority.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (authority, None),
    }
}

pub(crate) fn parse_port(text: &str) -> Result<u16, UserError> {
    text.parse()
        .ok()
        .filter(|port| *port != 0 && !text.starts_with('+'))
        .ok_or_else(|| UserError::new(format!("`{text}` is not a port"), "a port is a number from 1 to 65535"))
}

/// The port that a scheme means.
pub(crate) fn scheme_port(scheme: &str) -> Result<u16, UserError> {
    match scheme.to_ascii_lowercase().as_str() {
        "https" | "wss" => Ok(443),
        "http" | "ws" => Ok(80),
        _ => Err(UserError::new(
            format!("unknown scheme `{scheme}://`"),
            "write `https://` or `http://`, or else the host and its port, such as `example.com:22`",
        )),
    }
}
