//! `[servers]`: MCP servers that the supervisor starts, each in a sandbox of its own.

use std::collections::BTreeSet;

use crate::section::section;
use crate::{Grants, Origin, Target, UserError};

section!(
    /// It has a command or a URL. Its grants are its own, and none of the run's.
    Server {
        /// A program and its arguments.
        command: Option<Vec<String>>,
        /// Or where it listens, for Streamable HTTP.
        url: Option<String>,
        /// Who writes what it returns.
        origin: Option<Origin>,
        /// Bundles.
        #[serde(rename = "use")]
        uses: BTreeSet<String>,
        #[serde(flatten)]
        grants: Grants,
    }
);

/// It names a run, a file of pins and the first half of a rule.
pub fn server_name(text: &str) -> Result<String, UserError> {
    let name = text.trim().to_ascii_lowercase();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) && !name.starts_with('-');
    if !is_plain || !(1..=100).contains(&name.len()) {
        return Err(UserError::new(
            format!("`{text}` is not a server's name"),
            "use up to 100 letters, digits, `-`, `_` and `.`",
        ));
    }
    unreserved(&name)?;
    Ok(name)
}

/// A run, or a server that is one, may not be named like a word of the commands that take its name.
pub fn unreserved(name: &str) -> Result<(), UserError> {
    match name {
        "last" | "prune" | "index" => {
            Err(UserError::new(format!("`{name}` means something else where a run is named"), "choose another name"))
        }
        _ => Ok(()),
    }
}

/// No error quotes it, since it may hold a secret.
pub fn server_url(text: &str) -> Result<String, UserError> {
    let wrong = |what: &str, hint: &str| Err(UserError::new(format!("the server's URL {what}"), hint));
    let (scheme, rest) = text.trim().split('#').next().unwrap_or_default().split_once("://").unwrap_or_default();
    let (scheme, authority) = (scheme.to_lowercase(), rest.split(['/', '?']).next().unwrap_or_default());
    if authority.contains('@') {
        return wrong("holds a login", "give the secret as a `[credentials]` entry");
    }
    let is_sound = matches!(scheme.as_str(), "http" | "https") && !rest.contains(char::is_whitespace);
    match Target::parse(text).ok().filter(|target| is_sound && target.host.is_ok()) {
        Some(_) => Ok(format!("{scheme}://{rest}")),
        None => wrong("is not an HTTP or HTTPS URL", "write it like `https://mcp.example.com/mcp`"),
    }
}
