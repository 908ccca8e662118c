//! The folders behind a run's `/tmp`, `/var/tmp` and `$XDG_RUNTIME_DIR`. They lie on the disk, since a file system in
//! memory would let a run fill that.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use config::Places;
use config::files::{entries_of, make_private_folder};

use crate::folder::{Folder, split};

/// A folder is locked a moment after it is made.
const SETTLED: Duration = Duration::from_secs(10);

/// They are removed when it is dropped.
pub(crate) struct Temporary {
    root: PathBuf,
    _lock: File,
}

impl Temporary {
    /// Also removes those of runs that were killed.
    pub(crate) fn make(places: &Places) -> io::Result<Self> {
        let all = places.state.join("tmp");
        for entry in entries_of(&all) {
            let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
            if let Ok(lock) = File::open(entry.path())
                && age.is_some_and(|age| age > SETTLED)
                && lock.try_lock().is_ok()
            {
                remove(&entry.path());
            }
        }
        let root = all.join(record::new_id()?);
        make_private_folder(&root)?;
        let lock = File::open(&root)?;
        lock.lock_shared()?;
        Ok(Self { root: root.canonicalize()?, _lock: lock })
    }

    pub(crate) fn folder(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.root.join(name);
        make_private_folder(&folder).map(|()| folder)
    }
}

/// What stays is tried again by the next run.
fn remove(folder: &Path) {
    let _ = split(folder).and_then(|(parent, name)| Folder::open(parent)?.remove_all(name));
}

impl Drop for Temporary {
    fn drop(&mut self) {
        remove(&self.root);
    }
}
