//! A policy file's text as it was read for an editor, and the way back that loses nobody's change.

use std::path::{Path, PathBuf};

use policy::{Document, UserError};

use crate::files::{is_present, read_regular};
use crate::{Places, Trust, replace_file};

pub struct Revision {
    file: PathBuf,
    /// With `\n` between lines. `None` if there is no file yet.
    pub text: Option<String>,
    /// Differs once any byte of the file does.
    pub mark: String,
    has_returns: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error("the file was changed meanwhile")]
    Changed,
    #[error(transparent)]
    Failed(#[from] UserError),
}

impl Revision {
    pub fn read(file: &Path) -> Result<Self, UserError> {
        if !is_present(file) {
            return Ok(Self { file: file.to_owned(), text: None, mark: "absent".into(), has_returns: false });
        }
        let bytes = read_regular(file).map_err(|error| {
            UserError::new(format!("cannot read the policy {}: {error}", file.display()), "check what stands there")
        })?;
        let text = policy::decode(&bytes)?;
        Ok(Self {
            file: file.to_owned(),
            mark: mark_of(&bytes),
            has_returns: text.contains("\r\n"),
            text: Some(text.replace("\r\n", "\n")),
        })
    }

    /// `None` if there is no file, or it does not load.
    pub fn document(&self) -> Option<Document> {
        Some(policy::load("", self.text.as_ref()?.as_bytes()).ok()?.document)
    }

    pub fn is_trusted(&self, places: &Places) -> bool {
        self.document().is_some_and(|document| Trust::new(places).require(&self.file, &document).is_ok())
    }

    /// Puts `text`, which means `document`, in this revision's place. A file that was trusted stays so, and
    /// with `trust` it becomes so.
    pub fn replace(&self, places: &Places, text: &str, document: &Document, trust: bool) -> Result<Self, SaveError> {
        let _alone = crate::edit::lock(places)?;
        if Self::read(&self.file)?.mark != self.mark {
            return Err(SaveError::Changed);
        }
        let trust = trust || self.is_trusted(places);
        let bytes = if self.has_returns { text.replace('\n', "\r\n") } else { text.to_owned() };
        replace_file(&self.file, bytes.as_bytes())?;
        if trust {
            Trust::new(places).accept(&self.file, document)?;
        }
        let mark = mark_of(bytes.as_bytes());
        Ok(Self { file: self.file.clone(), text: Some(text.to_owned()), mark, has_returns: self.has_returns })
    }
}

fn mark_of(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
