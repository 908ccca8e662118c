//! A run's own folders where there are no mounts: real ones, which the keeper makes and removes.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::plan::OWN_FOLDER;
use crate::{RunLayout, Rung};

#[derive(Default)]
pub(crate) struct Folders {
    pub layout: RunLayout,
    /// What is this keeper's to remove.
    made: Vec<PathBuf>,
}

impl Folders {
    /// A child run's own folder lies in its parent's, since it may read no more. They share the other.
    pub(crate) fn make(&mut self, rung: Rung) -> io::Result<(RunLayout, Vec<OwnedFd>)> {
        let is_child = !std::mem::take(&mut self.made).is_empty();
        let mut make = |places: &[&Path], prefix: &str| {
            let name = format!("{prefix}{:010x}", RandomState::new().hash_one(0) >> 24);
            let make_in = |place: &Path| {
                let path = place.canonicalize()?.join(&name);
                fs::DirBuilder::new().mode(0o700).create(&path).map(|()| path)
            };
            let none = Err(io::ErrorKind::NotFound.into());
            let made: io::Result<_> = places.iter().fold(none, |made, place| made.or_else(|_| make_in(place)));
            made.inspect(|path| self.made.push(path.clone())).context("making the run's own folder in /tmp or TMPDIR")
        };
        if is_child {
            self.layout.folder = make(&[&self.layout.folder], OWN_FOLDER)?;
        } else {
            // Sockets are made in both, so their paths must be short. What the run trusts lies outside
            // /tmp if it can, since another run may have been granted that.
            let places = [Path::new("/var/tmp"), Path::new("/tmp"), &std::env::temp_dir()];
            let (folder, tmp) = (make(&places, OWN_FOLDER)?, make(&places[1..], "doorward-")?);
            self.layout = RunLayout { rung, outermost_folder: folder.clone(), folder, tmp };
        }
        Ok((self.layout.clone(), vec![File::open(&self.layout.folder)?.into()]))
    }

    /// Call it once every process of the run has ended.
    pub(crate) fn remove(&self) {
        for folder in self.made.iter().filter(|folder| fs::remove_dir_all(folder).is_err()) {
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
