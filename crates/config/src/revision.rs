//! A policy file's text as it was read for an editor, and how to save it without losing another's change.

use std::path::{Path, PathBuf};

use policy::{Document, UserError};

use crate::edit::{lock, refuse_lossy};
use crate::files::{is_present, read_regular};
use crate::{Places, Trust, replace_file};

pub struct Revision {
    file: PathBuf,
    /// With `\n` between lines. `None` if there is no file yet.
    pub text: Option<String>,
    /// Differs once any byte of the file does.
    pub mark: String,
    has_crlf: bool,
    bytes: Vec<u8>,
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
            return Ok(Self {
                file: file.to_owned(),
                text: None,
                mark: "absent".into(),
                has_crlf: false,
                bytes: Vec::new(),
            });
        }
        let bytes =
            read_regular(file).map_err(UserError::cannot("read the policy", file, "check what stands there"))?;
        let text = policy::decode_document(&bytes)?;
        Ok(Self {
            file: file.to_owned(),
            mark: digest_of(&bytes),
            has_crlf: text.contains("\r\n"),
            text: Some(text.replace("\r\n", "\n")),
            bytes,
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
        let _lock = lock(places)?;
        if Self::read(&self.file)?.mark != self.mark {
            return Err(SaveError::Changed);
        }
        refuse_lossy(&self.file, &self.bytes, text)?;
        let trust = trust || self.is_trusted(places);
        let bytes = if self.has_crlf { text.replace('\n', "\r\n") } else { text.to_owned() }.into_bytes();
        replace_file(&self.file, &bytes)?;
        if trust {
            Trust::new(places).accept(&self.file, document)?;
        }
        let mark = digest_of(&bytes);
        Ok(Self { file: self.file.clone(), text: Some(text.to_owned()), mark, has_crlf: self.has_crlf, bytes })
    }
}

fn digest_of(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
