//! Which run an id, the start of one, a name or `last` means.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error("there are no runs yet\n    hint: start one with `doorward run -- COMMAND`")]
    NoRuns,
    #[error("no run has the id or name `{0}`\n    hint: give an id, the start of one, a `--name`, or `last`")]
    Unknown(String),
    #[error("`{0}` is the start of several ids\n    hint: choose from {1}")]
    Ambiguous(String, String),
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
}

/// `newest` is the newest run that has the name `wanted`, or for `last` the newest of all.
pub(crate) fn choose<'a>(
    wanted: &str,
    ids: impl Iterator<Item = &'a str>,
    newest: Option<String>,
) -> Result<String, FindError> {
    let alike = Vec::from_iter(ids.filter(|id| !wanted.is_empty() && id.starts_with(wanted)));
    if alike.contains(&wanted) {
        return Ok(wanted.into());
    }
    if let Some(id) = newest {
        return Ok(id);
    }
    match alike[..] {
        [id] => Ok(id.into()),
        [] if wanted == "last" => Err(FindError::NoRuns),
        [] => Err(FindError::Unknown(wanted.into())),
        _ => Err(FindError::Ambiguous(wanted.into(), alike[..alike.len().min(8)].join(", "))),
    }
}
