//! What shapes a policy beside its layers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Ceiling;

/// The labels that come from the machine, which whoever starts a run cannot choose.
pub const MACHINE_LABELS: [&str; 2] = ["user", "host"];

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
