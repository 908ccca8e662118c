//! What a policy is made from: its layers, and what shapes it beside them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Ceiling, Document, Grants};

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
}
