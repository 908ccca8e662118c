//! Which found policies the user has read and accepted. Neither a cloned repository nor an agent
//! can widen a run by leaving a `doorward.toml` behind.

use std::path::{Path, PathBuf};

use policy::{Document, UserError};

use crate::files::{load_file, replace_file};
use crate::places::key_of;
use crate::{LoadError, Places, Untrusted};

/// A folder with the accepted document of each path, in its normal form.
pub struct Trust {
    folder: PathBuf,
}

impl Trust {
    pub fn new(places: &Places) -> Self {
        Self { folder: places.settings.join("trusted") }
    }

    /// It changes whenever anything is trusted.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A link is trusted as itself: its policy's relative paths start at its own project.
    pub(crate) fn entry(&self, file: &Path) -> PathBuf {
        let folder = file.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
        self.folder.join(format!("{}.json", key_of(&folder.join(file.file_name().unwrap_or_default()))))
    }

    pub fn accepted(&self, file: &Path) -> Option<Document> {
        load_file(&self.entry(file)).ok().map(|loaded| loaded.document)
    }

    pub fn require(&self, file: &Path, document: &Document) -> Result<(), LoadError> {
        match self.accepted(file) {
            Some(accepted) if accepted.digest() == document.digest() => Ok(()),
            accepted => Err(LoadError::Untrusted(Box::new(Untrusted {
                file: file.to_owned(),
                accepted,
                document: document.clone(),
            }))),
        }
    }

    pub fn accept(&self, file: &Path, document: &Document) -> Result<(), UserError> {
        replace_file(&self.entry(file), format!("{:#}\n", serde_json::json!(document.normal())).as_bytes())
    }
}
