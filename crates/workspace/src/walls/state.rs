//! The planned mounts and replacement files, and the steps from which every plan is built.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use config::RunScope;
use config::paths::{Resolved, resolve};
use sandbox::{Access, Mount, MountPlan, RunLayout};

#[derive(Clone)]
pub struct Walls {
    pub run_scope: RunScope,
    pub layout: RunLayout,
    pub nested_sandboxes: bool,
    /// Granted sockets that undo the walls.
    pub master_sockets: Vec<PathBuf>,
    /// What the user should be told.
    pub notes: Vec<String>,
    /// The files that stand in for the machine's, by their name in the run's own folder.
    pub files: Vec<(String, Vec<u8>)>,
    /// Well-known places of secrets that are not there yet.
    pub(super) awaited: Vec<PathBuf>,
    pub(super) mounts: Vec<Mount>,
    /// What would run later, outside, and was there at the start.
    pub(super) auto_run_files: BTreeSet<PathBuf>,
    /// What the policy wants read-only, or may read as policy, and was not there at the start.
    pub(super) absent: BTreeSet<PathBuf>,
    /// doorward's own folders, and credentials' files.
    pub(super) always_hidden: Vec<PathBuf>,
    /// What the user's own policy protects, each with whether it hides it.
    pub(super) protected_by_policy: Vec<(bool, PathBuf)>,
    /// What the rung cannot protect, each with its state at the start.
    pub(super) watched: BTreeMap<PathBuf, u64>,
}

impl Walls {
    /// `as_empty` is for a file that programs read unasked, and that they fail on if it is unreadable.
    pub(super) fn hide(&mut self, path: &Path, as_empty: bool) {
        let Resolved { target, links } = resolve(path);
        self.pin_links(links);
        // Where the run can write, git could commit the emptiness.
        let as_empty = as_empty && !self.run_scope.holds(&target);
        self.add(&target, Access::Hidden { as_empty });
    }

    pub(super) fn pin_links(&mut self, links: Vec<PathBuf>) {
        for link in links.iter().filter(|link| self.run_scope.holds(link) && self.is_visible(link)).collect::<Vec<_>>()
        {
            self.add(link, Access::ReadOnly);
        }
    }

    pub(super) fn nearest(&self, path: &Path) -> Option<&Mount> {
        nearest(&self.mounts, path)
    }

    pub(super) fn is_writable(&self, path: &Path) -> bool {
        self.nearest(path).is_some_and(|mount| mount.access == Access::Write)
    }

    pub(super) fn is_visible(&self, path: &Path) -> bool {
        self.nearest(path).is_none_or(|mount| !matches!(mount.access, Access::Hidden { .. } | Access::Private))
    }

    pub(super) fn add(&mut self, path: &Path, access: Access) {
        let mount = Mount { path: path.to_owned(), access };
        if !self.mounts.contains(&mount) {
            self.mounts.push(mount);
        }
    }

    /// Makes `path` read as `content`.
    pub(super) fn replace(&mut self, path: &Path, content: Vec<u8>) {
        let name = format!(".{}-{}", self.files.len(), path.file_name().unwrap_or_default().to_string_lossy());
        self.add(path, Access::Replaced(name.clone()));
        self.files.push((name, content));
    }

    pub fn mount_plan(&self) -> MountPlan {
        MountPlan {
            folder: self.run_scope.places.working.clone(),
            mounts: self.mounts.clone(),
            awaited: self.awaited.iter().map(Into::into).collect(),
            inherited: None,
            nested_sandboxes: self.nested_sandboxes,
        }
    }

    pub fn writable(&self) -> impl Iterator<Item = &PathBuf> {
        self.run_scope.writable.iter().filter(|path| self.is_writable(path))
    }
}

/// The mount that decides what the run finds at `path`.
pub(crate) fn nearest<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    mounts.iter().filter(|mount| path.starts_with(&mount.path)).max_by_key(|mount| mount.path.as_os_str().len())
}
