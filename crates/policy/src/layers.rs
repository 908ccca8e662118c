//! The documents that add up to a policy.

use std::fmt;
use std::sync::Arc;

use crate::{Document, Grants};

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

impl Layer {
    pub(crate) fn grants(&self) -> (Source, &Grants) {
        (Source { layer: self.name.clone(), bundle: None }, &self.document.grants)
    }
}
