//! A run's own folders where there are no mounts: real ones, which the keeper makes and removes.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::Doing;
use crate::{Ground, Rung};

#[derive(Default)]
pub(crate) struct Folders {
    pub ground: Ground,
    /// What is this keeper's to remove.
    made: Option<PathBuf>,
}

impl Folders {
    /// A child run's own folder lies in its parent's, since it may read no more. They share the other.
    pub(crate) fn make(&mut self, rung: Rung) -> io::Result<(Ground, Vec<OwnedFd>)> {
        let is_child = self.made.take().is_some();
        let make = |path: PathBuf| fs::DirBuilder::new().mode(0o700).create(&path).map(|()| path);
        let make_in = |place: &Path| {
            make(place.canonicalize()?.join(format!("doorward-{:010x}", RandomState::new().hash_one(0) >> 24)))
        };
        if is_child {
            self.ground.folder = make_in(&self.ground.folder).doing("making the run's own folder")?;
            self.made = Some(self.ground.folder.clone());
        } else {
            // /tmp first: sockets are made in there, and their paths must be short.
            let root = make_in(Path::new("/tmp")).or_else(|_| make_in(&std::env::temp_dir()));
            let root = self.made.insert(root.doing("making the run's own folder in /tmp or TMPDIR")?);
            self.ground = Ground { rung, folder: make(root.join("run"))?, tmp: make(root.join("tmp"))? };
        }
        Ok((self.ground.clone(), vec![File::open(&self.ground.folder)?.into()]))
    }

    /// Call it once every process of the run has ended.
    pub(crate) fn remove(&self) {
        if let Some(folder) = self.made.as_ref().filter(|folder| fs::remove_dir_all(folder).is_err()) {
            // Go's caches are read-only. What stays even now is the system's to clear with the rest of /tmp.
            make_writable(folder);
            let _ = fs::remove_dir_all(folder);
        }
    }
}

fn make_writable(folder: &Path) {
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
}
