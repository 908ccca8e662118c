//! Reading and writing doorward's own files.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use policy::{Loaded, UserError};
pub use record::make_private_folder;

use crate::LoadError;

const MAX_FILE: u64 = 64 << 20;

/// Changes whenever a file does, however it is saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Stamp([i64; 5], bool);

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        let it = fs::metadata(path).ok()?;
        Some(Self(
            [it.dev() as i64, it.ino() as i64, it.size() as i64, it.ctime(), it.ctime_nsec()],
            !it.is_file() && !it.is_dir(),
        ))
    }

    /// What `look` sees once the files have not changed for a moment, or after ten tries. An editor may empty or
    /// remove a file while it saves.
    pub fn settled<T: PartialEq>(mut seen: T, look: impl Fn() -> T) -> T {
        for _ in 0..10 {
            std::thread::sleep(std::time::Duration::from_millis(40));
            if std::mem::replace(&mut seen, look()) == seen {
                break;
            }
        }
        seen
    }

    pub(crate) fn is_pipe(self) -> bool {
        self.1
    }
}

pub fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    match bytes.len() as u64 > MAX_FILE {
        true => Err(io::Error::other("it is larger than 64 MiB")),
        false => Ok(bytes),
    }
}

/// A run can leave a pipe in a file's place, which would block.
pub fn read_regular(path: &Path) -> io::Result<Vec<u8>> {
    if path.is_file() { read_bounded(path) } else { Err(io::Error::other("it is not a file")) }
}

/// The text of a regular file, with U+FFFD for what cannot be decoded.
pub fn read_text(path: &Path) -> Option<String> {
    policy::decode(&read_regular(path).ok()?).ok()
}

/// Those that can be read, and none if it is no folder.
pub fn entries_of(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

pub fn load_file(path: &Path) -> Result<Loaded, LoadError> {
    let bytes = read_bounded(path).map_err(|error| {
        let hint = match error.kind() {
            io::ErrorKind::NotFound => "check the path; `doorward init` writes a first policy",
            _ => "name a file of at most 64 MiB that you can read",
        };
        UserError::new(format!("cannot read the policy {}: {error}", path.display()), hint)
    })?;
    Ok(policy::load(&path.display().to_string(), &bytes)?)
}

/// Whether something stands at `path`. What cannot be looked at counts, so that reading it gives
/// an error.
pub fn is_present(path: &Path) -> bool {
    !path
        .symlink_metadata()
        .is_err_and(|error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory))
}

/// Sorts `names` into the paths below `folder` that may be there, and those that surely are not. One
/// listing is much cheaper than a look at each.
pub fn partition_by_listing(folder: &Path, names: &[&str]) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let listed: Option<Vec<_>> =
        fs::read_dir(folder).ok().map(|entries| entries.flatten().map(|entry| entry.file_name()).collect());
    let may_be_there = |name: &&&str| {
        listed.as_ref().is_none_or(|listed| listed.iter().any(|entry| entry.to_str() == name.split('/').next()))
    };
    let (there, absent): (Vec<&&str>, Vec<_>) = names.iter().partition(may_be_there);
    (there.iter().map(|name| folder.join(name)).collect(), absent.iter().map(|name| folder.join(name)).collect())
}

/// Writes a file whole or not at all. A link stays a link, and the file keeps its permissions.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<(), UserError> {
    let replace = || {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = path.parent().unwrap_or(Path::new("."));
        make_private_folder(folder)?;
        let mut draft = tempfile::NamedTempFile::with_prefix_in(".doorward", folder)?;
        draft.write_all(content)?;
        if let Ok(old) = path.metadata() {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.as_file().sync_all()?;
        draft.persist(&path).map(drop).map_err(io::Error::from)
    };
    replace().map_err(UserError::cannot("write", path, "check that its folder is writable and has room"))
}
