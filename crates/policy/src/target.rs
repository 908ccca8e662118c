//! What `check` is asked about: a URL, or `HOST[:PORT]`.

use std::net::IpAddr;

use crate::host::{parse_port, scheme_port, split_port};
use crate::{Host, RefUpdate, UserError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// An invalid host is not wrong usage: it is a target that the door would refuse.
    pub host: Result<Host, UserError>,
    pub port: u16,
    pub(crate) secure: bool,
    /// Without the query. `None` if the target is only a place to connect to.
    pub path: Option<String>,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, UserError> {
        let (scheme, rest) = match text.trim().split_once("://") {
            Some((scheme, rest)) if !scheme.contains('/') => (Some(scheme_port(scheme)?), rest),
            _ => (None, text.trim()),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#', '\\']).unwrap_or(rest.len()));
        let (host, port) = split_port(authority.rsplit('@').next().unwrap_or_default());
        let port = port.map(parse_port).transpose()?.or(scheme).unwrap_or(443);
        let path = (scheme.is_some() || !path.is_empty()).then(|| match path.split(['?', '#']).next() {
            Some(path) if path.starts_with('/') => path.to_owned(),
            path => format!("/{}", path.unwrap_or_default()),
        });
        Ok(Self { host: Host::parse(host), port, secure: scheme.unwrap_or(port) != 80, path })
    }
}

/// A target, with the method if it is a request.
#[derive(Clone, Debug)]
pub struct Case {
    pub method: Option<String>,
    pub target: Target,
    pub(crate) resolved: Option<IpAddr>,
    /// Empty unless it is a push.
    pub refs: Vec<RefUpdate>,
}

impl Case {
    /// Reads `[METHOD ]TARGET`, or `push REPOSITORY REF…`. A URL without a method is a `GET`.
    pub fn parse(text: &str, resolved: Option<IpAddr>) -> Result<Self, UserError> {
        let mut words = text.split_whitespace();
        if words.next().is_some_and(|first| first.eq_ignore_ascii_case("push"))
            && let Some(repo) = words.next()
        {
            let refs = Vec::from_iter(words.map(RefUpdate::parse));
            if refs.is_empty() {
                return Err(UserError::new(
                    "a push needs a branch",
                    "write it like `push github.com/acme/app agent/work`",
                ));
            }
            let url = format!("POST {}/git-receive-pack", repo.trim_end_matches('/'));
            return Ok(Self { refs, ..Self::parse(&url, resolved)? });
        }
        let (method, target) = match text.trim().split_once(char::is_whitespace) {
            Some((_, rest)) if rest.split_whitespace().nth(1).is_some() && !rest.contains('/') => {
                return Err(UserError::new(
                    "there is more than one target",
                    "give one, such as `GET https://example.com/`",
                ));
            }
            Some((method, target)) if method.chars().all(|c| c.is_ascii_alphabetic() || c == '-') => {
                (Some(method.to_ascii_uppercase()), target)
            }
            Some((first, _)) => {
                return Err(UserError::new(
                    format!("`{first}` is not an HTTP method"),
                    "give one target, such as `GET https://example.com/`",
                ));
            }
            None => (None, text),
        };
        let target = Target::parse(target)?;
        if resolved.is_some() && matches!(target.host, Ok(Host::Address(_))) {
            return Err(UserError::new("the target is an address already", "a resolved address goes with a name"));
        }
        let method = method.or_else(|| target.path.as_ref().map(|_| "GET".into()));
        Ok(Self { method, target, resolved, refs: Vec::new() })
    }
}
