//! The one grammar of rules: `[METHODS ][SCHEME://]HOST[:PORT][/PATH]`.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{GRAPHQL_QUERY, HostPattern, Port, Rule, Wildcard};
use crate::floor::{self, AddressClass};
use crate::host::{parse_port, scheme_port, split_port};
use crate::path::PathPattern;
use crate::{Host, List, Name, UserError};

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

impl Rule {
    /// Reads a rule of `list`. What loads but deserves a second look is added to `warnings`.
    pub fn parse(text: &str, list: List, warnings: &mut Vec<UserError>) -> Result<Self, UserError> {
        let rule = Self { plain: false, ..Self::read(text, warnings)? };
        if matches!(list, List::Allow | List::AllowPrivate) {
            rule.check_breadth(list, warnings)?;
        }
        Ok(rule)
    }

    /// Reads a rule that says where a credential goes.
    pub(crate) fn parse_destination(text: &str, warnings: &mut Vec<UserError>) -> Result<Self, UserError> {
        let rule = Self::read(text, warnings)?;
        rule.check_breadth(List::Allow, warnings)?;
        Ok(rule)
    }

    fn read(text: &str, warnings: &mut Vec<UserError>) -> Result<Self, UserError> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
        let (methods, place) = text.rsplit_once(char::is_whitespace).unwrap_or(("", text));
        if place.is_empty() {
            return Err(UserError::new("the rule is empty", "write a host such as `example.com`, or remove the entry"));
        }
        let methods = read_methods(methods)?;
        let (scheme, place) = match place.split_once("://") {
            Some((scheme, rest)) if !scheme.contains('/') => (Some(scheme_port(scheme)?), rest),
            _ => (None, place),
        };
        let (place, dropped) = place.split_at(place.find(['?', '#']).unwrap_or(place.len()));
        if !dropped.is_empty() {
            let what = format!("`{dropped}` has no effect: a query or fragment is never matched");
            warnings.push(UserError::new(what, "remove it from the rule"));
        }
        let (host, port, path) = split_place(place)?;
        let port = match port {
            Some("*") => Port::Every,
            Some(port) => Port::One(parse_port(port)?),
            None => scheme.map_or(Port::Unstated, Port::One),
        };
        let whole_host = path.is_empty() || (path == "/" && (scheme.is_some() || methods.is_empty()));
        let path = if whole_host { None } else { Some(PathPattern::parse(path)?) };
        Ok(Self { host, port, methods: methods.into(), path, plain: scheme == Some(80) })
    }

    /// Refuses grants that are far wider than they look, or that can never work.
    fn check_breadth(&self, list: List, warnings: &mut Vec<UserError>) -> Result<(), UserError> {
        let name = match &self.host {
            HostPattern::Block(block) if floor::space_of(*block) == AddressClass::Forbidden => {
                return Err(UserError::new(
                    format!("`{}` lies in forbidden space, which no policy can open", self.host),
                    "remove the rule: link-local, metadata, multicast and reserved addresses are never reachable",
                ));
            }
            HostPattern::Below(name) => name,
            HostPattern::Wildcard(wildcard) => &wildcard.parent,
            _ => return Ok(()),
        };
        let child = format!("x.{name}");
        let suffix = psl::suffix(child.as_bytes()).filter(|suffix| suffix.as_bytes().len() >= name.as_str().len());
        let hint = format!("name the site, such as `*.example.{name}`");
        match suffix.map(|suffix| suffix.typ()) {
            Some(Some(psl::Type::Private)) => {
                let what = format!("anyone can have a name under `{}`", self.host);
                warnings.push(UserError::new(what, hint));
                Ok(())
            }
            // A company's own top-level name, such as `internal`.
            Some(None) if list == List::AllowPrivate || name.is_localhost() => Ok(()),
            Some(_) => Err(UserError::new(format!("`{}` covers a whole top-level suffix", self.host), hint)),
            None => Ok(()),
        }
    }
}

fn read_methods(text: &str) -> Result<BTreeSet<&'static str>, UserError> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    words
        .map(|word| match METHODS.iter().find(|method| method.eq_ignore_ascii_case(word)) {
            Some(method) => Ok(*method),
            None if word.contains(['.', '/', ':']) => Err(UserError::new(
                format!("`{word}` is followed by more in the same rule"),
                "give each host a rule of its own, and write a space in a path as `%20`",
            )),
            None => Err(UserError::unknown("method", word, METHODS)),
        })
        .collect()
}

/// Splits `HOST[:PORT][/PATH]`, where a host that is a block holds a slash of its own.
fn split_place(place: &str) -> Result<(HostPattern, Option<&str>, &str), UserError> {
    let slash_after = |from: usize| place[from..].find('/').map_or(place.len(), |slash| from + slash);
    let mut end = slash_after(0);
    if place[..end].contains('@') {
        return Err(UserError::new("a rule cannot hold a user or a password", "remove everything up to the `@`"));
    }
    let (first, port) = split_port(&place[..end]);
    let address = first.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    let after = place.get(end + 1..).unwrap_or_default();
    let digits = &after[..after.find(['/', ':', ']']).unwrap_or(after.len())];
    let (Ok(address), true) = (address, !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())) else {
        return Ok((HostPattern::parse(first)?, port, &place[end..]));
    };
    let not_a_block = |hint: String| UserError::new(format!("`{place}` is not a block of addresses"), hint);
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
    fn parse(text: &str) -> Result<Self, UserError> {
        if matches!(text, "*" | "*." | "**" | "*.*") {
            return Err(UserError::new(
                format!("a bare `{text}` is not a rule"),
                "say what happens to all other hosts with `unlisted = \"allow\"`, `\"ask\"` or `\"deny\"`",
            ));
        }
        let parent = text.strip_prefix("*.");
        if parent.unwrap_or(text).contains('*') {
            return Ok(Self::Wildcard(Wildcard::parse(parent.unwrap_or(text), parent.is_some())?.into()));
        }
        if let Some(name) = text.strip_prefix('.').filter(|name| Name::parse(name).is_ok()) {
            return Err(UserError::new(
                format!("`{text}` begins with a dot"),
                format!("write `{name}` and `*.{name}`"),
            ));
        }
        match parent {
            Some(parent) => Name::parse(parent).map(Self::Below),
            None => Ok(match Host::parse(text)? {
                Host::Name(name) => Self::Name(name),
                Host::Address(address) => Self::Block(floor::carried(address).into()),
            }),
        }
    }
}
