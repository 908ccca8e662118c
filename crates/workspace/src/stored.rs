//! Files of the state folder that only doorward reads. The number of a format is in the file's name.

use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::folder::unless_missing;

/// `None` if it is not there.
pub(crate) fn read<T: DeserializeOwned>(file: &Path) -> io::Result<Option<T>> {
    let damaged = |error| io::Error::other(format!("{} is damaged: {error}", file.display()));
    unless_missing(std::fs::read(file))?.map(|bytes| postcard::from_bytes(&bytes).map_err(damaged)).transpose()
}

/// The whole of it is there, or what was there before.
pub(crate) fn write(file: &Path, value: &impl Serialize) -> io::Result<()> {
    Ok(draft(file, value)?.persist(file).map(drop)?)
}

pub(crate) fn draft(file: &Path, value: &impl Serialize) -> io::Result<tempfile::NamedTempFile> {
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    draft.write_all(&postcard::to_stdvec(value).map_err(io::Error::other)?).map(|()| draft)
}
