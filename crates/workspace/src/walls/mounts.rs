//! A list of mounts, in which the one that decides about a path is quick to find.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use sandbox::{Access, Mount};

#[derive(Clone, Default)]
pub(crate) struct Mounts {
    all: Vec<Mount>,
    /// The last one at each path.
    last: HashMap<PathBuf, usize>,
}

impl Mounts {
    pub(crate) fn add(&mut self, path: &Path, access: Access) {
        if self.last.get(path).is_none_or(|&last| self.all[last].access != access) {
            self.last.insert(path.to_owned(), self.all.len());
            self.all.push(Mount { path: path.to_owned(), access });
        }
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Mount) -> bool) {
        *self = std::mem::take(&mut self.all).into_iter().filter(keep).collect();
    }

    /// The mount that decides what the run finds at `path`.
    pub(crate) fn nearest(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|folder| self.last.get(folder)).map(|&last| &self.all[last])
    }

    /// Whether the run finds at `path` what the machine has there.
    pub(crate) fn is_visible(&self, path: &Path) -> bool {
        self.nearest(path)
            .is_none_or(|it| !matches!(it.access, Access::Hidden { .. } | Access::Private | Access::Mapped { .. }))
    }

    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Mount> {
        self.all.iter()
    }
}

impl FromIterator<Mount> for Mounts {
    fn from_iter<T: IntoIterator<Item = Mount>>(all: T) -> Self {
        let mut mounts = Self::default();
        all.into_iter().for_each(|mount| mounts.add(&mount.path, mount.access));
        mounts
    }
}
