//! `[servers]`: MCP servers that the supervisor starts, each in a sandbox of its own.

use std::collections::BTreeSet;

use crate::section::{Join, section};
use crate::{Document, Grants, Layer, Origin, Policy, SecretSource, Target, UserError, Verdict};

section!(
    /// It has a command or a URL. Its grants are its own, and none of the run's.
    Server {
        command: Option<Vec<String>>,
        url: Option<String>,
        origin: Option<Origin>,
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

impl Document {
    /// Where the secrets of its servers come from. The run itself must not get at them.
    pub fn sources_of_servers(&self) -> impl Iterator<Item = &SecretSource> {
        self.servers.values().flat_map(|server| server.grants.credentials.values()).map(|credential| &credential.from)
    }

    /// A layer that hides the files of its servers' credentials.
    pub(crate) fn hiding_for_servers(&self) -> Option<Layer> {
        let mut document = Self::default();
        document.grants.files.hide.extend(self.sources_of_servers().filter_map(|source| match source {
            SecretSource::File(path) => Some(path.clone()),
            _ => None,
        }));
        (document != Self::default()).then(|| Layer { name: "the servers' credentials".into(), document })
    }
}

impl Policy {
    /// Who writes what a declared server returns. A policy cannot escape a ceiling's guard by calling it trusted.
    pub fn origin_of_server(&self, name: &str) -> Origin {
        let guarding = self.ceilings().iter().map(|it| &it.policy).filter(|it| it.after_untrusted() != Verdict::Allow);
        let origin = |policy: &Self| policy.document().servers.get(name).and_then(|server| server.origin);
        guarding
            .chain([self])
            .map(|policy| origin(policy).unwrap_or(Origin::Untrusted))
            .max()
            .unwrap_or(Origin::Untrusted)
    }

    /// The policy of a declared server's own run: its grants, and this policy's protections.
    pub fn for_server(&self, server: &Server) -> Document {
        let own = self.document();
        let mut document = Document { uses: server.uses.clone(), grants: server.grants.clone(), ..Document::default() };
        self.layers().iter().for_each(|layer| document.bundles.join(&layer.document.bundles));
        for (_, grants) in self.grants() {
            document.grants.network.deny.join(&grants.network.deny);
            document.grants.files.hide.join(&grants.files.hide);
            document.grants.files.read_only.join(&grants.files.read_only);
        }
        (document.secrets, document.limits.upload) = (own.secrets.clone(), own.limits.upload);
        (document.guard.allow_degraded, document.guard.allow_unenforced) = (own.guard.allow_degraded, Some(false));
        (document.record.sync, document.record.witness) = (own.record.sync, own.record.witness.clone());
        document.telemetry = own.telemetry.clone();
        document
    }
}
