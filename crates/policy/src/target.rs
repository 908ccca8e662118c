//! What `check` is asked about: a URL, or `HOST[:PORT]`.

use crate::host::{parse_port, scheme_port, split_port};
use crate::{Host, Mistake};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// An invalid host is not wrong usage: it is a target that the door would refuse.
    pub host: Result<Host, Mistake>,
    pub port: u16,
    pub secure: bool,
    /// Without the query. `None` if the target is only a place to connect to.
    pub path: Option<String>,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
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
