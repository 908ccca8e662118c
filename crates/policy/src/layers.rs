//! What a policy is made from: its layers, and what shapes it beside them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Bundle, Ceiling, Document, Grants, OnFound, SecretSource, Tools, UserError, Verdict};

/// One document among those that add up to a policy.
#[derive(Clone, Debug)]
pub struct Layer {
    /// What messages call it: a file's path, or `flags`.
    pub name: Arc<str>,
    pub document: Document,
}

/// Where a line of the effective policy came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub layer: Arc<str>,
    pub bundle: Option<Arc<str>>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.bundle {
            Some(bundle) => write!(f, "bundle {bundle}, used by {}", self.layer),
            None => self.layer.fmt(f),
        }
    }
}

/// What shapes a policy beside its layers.
#[derive(Clone, Default)]
pub struct Context {
    pub labels: BTreeMap<String, String>,
    /// Bundles that are left out.
    pub without: BTreeSet<String>,
    /// Bundles that are left out, and whose hosts only another rule can allow.
    pub revoked: BTreeSet<String>,
    pub ceilings: Vec<Arc<Ceiling>>,
    /// Where a path of a policy leads on this machine. Without it, paths compare as written.
    pub resolve: Option<Resolve>,
    /// The run has no say in its labels, as a client of the daemon has none. A ceiling may then select on any.
    pub labels_are_given: bool,
}

pub type Resolve = Arc<dyn Fn(&str) -> Option<PathBuf> + Send + Sync>;

impl Context {
    pub(crate) fn place(&self, path: &str) -> Option<PathBuf> {
        match &self.resolve {
            Some(resolve) => resolve(path),
            None => Some(Path::new(".").join(path).components().collect()).filter(|_| !path.contains("..")),
        }
    }
}

impl Layer {
    pub(crate) fn grants(&self) -> (Source, &Grants) {
        (Source { layer: self.name.clone(), bundle: None }, &self.document.grants)
    }

    /// This layer without anything that it grants: its refusals, and each value that is stricter than
    /// what the `others` come to.
    pub fn restrictions(
        self,
        others: &[Self],
        labels: &BTreeMap<String, String>,
        catalogue: impl FnMut(&str) -> Result<Bundle, UserError>,
    ) -> Result<Self, Vec<UserError>> {
        let mut joined = Document::default();
        for other in others {
            let selected = other.clone().selected(labels).map_err(|error| vec![error])?;
            selected.iter().for_each(|layer| joined.add(&layer.document));
        }
        let context = Context { labels: labels.clone(), labels_are_given: true, ..Context::default() };
        let ceiling = Ceiling::compile(self, &context, catalogue)?;
        let (own, mut document) = (ceiling.policy.document(), ceiling.tightening(&joined).document);
        // These can say yes in a person's place.
        (document.guard.approval_hook, document.guard.approval_webhook) = (None, None);
        let on_found = joined.secrets.on_found.unwrap_or(OnFound::Report);
        document.secrets.on_found = own.secrets.on_found.filter(|own| *own > on_found);

        let Grants { network, files, .. } = &mut document.grants;
        for (_, grants) in ceiling.policy.grants() {
            network.deny.extend(grants.network.deny.iter().cloned());
            network.ask.extend(grants.network.ask.iter().cloned());
        }
        let unlisted = joined.grants.network.unlisted.unwrap_or(Verdict::Deny);
        network.unlisted = own.grants.network.unlisted.filter(|own| *own > unlisted);
        files.hide.extend(ceiling.policy.credentials().iter().filter_map(|lent| match &lent.credential.from {
            SecretSource::File(path) => Some(path.clone()),
            _ => None,
        }));
        // A list of tools restricts only while it is the only one.
        let allow = if joined.tools.allow.0.is_none() { own.tools.allow.clone() } else { Default::default() };
        document.tools = Tools { allow, record: None, recheck: None, ..own.tools.clone() };
        Ok(Self { name: ceiling.name.clone(), document })
    }
}
