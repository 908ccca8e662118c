//! The planned mounts and replacement files, and the steps from which every plan is built.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use config::RunScope;
use config::paths::{Resolved, resolve};
use sandbox::{Access, Mount, MountPlan, RunLayout};

use super::mounts::Mounts;
use crate::home::agents::AgentFolder;
use crate::home::layout::Layout;

#[derive(Clone)]
pub struct Walls {
    pub run_scope: RunScope,
    pub layout: RunLayout,
    pub nested_sandboxes: bool,
    /// As in [`MountPlan`].
    pub reports_programs: Option<bool>,
    pub cgroup: Option<PathBuf>,
    /// Granted sockets that undo the walls.
    pub master_sockets: Vec<PathBuf>,
    /// What the user should be told.
    pub notes: Vec<String>,
    /// The files that stand in for the machine's, by their name in the run's own folder.
    pub files: Vec<(String, Vec<u8>)>,
    /// Well-known places of secrets that are not there yet.
    pub(super) awaited: Vec<PathBuf>,
    pub(super) mounts: Mounts,
    /// Where the well-known secrets lead, whether or not they are there.
    pub(super) secrets: BTreeSet<PathBuf>,
    /// The homes and disks that are closed by default.
    pub(super) closed: Vec<PathBuf>,
    pub(super) home: Layout,
    /// Where the run finds its home, and where that is kept.
    pub(super) home_path: PathBuf,
    pub(super) home_root: PathBuf,
    /// The paths in the user's home at which the run has its own, whatever folder above them is shown.
    pub(super) own: Vec<PathBuf>,
    /// The user's files that appear in the run's home at another place than their own, by that place.
    pub(super) elsewhere: BTreeMap<PathBuf, PathBuf>,
    /// The user's settings of which the run gets copies.
    pub(super) settings: Vec<PathBuf>,
    pub(super) agents: Vec<&'static AgentFolder>,
    /// The folders whose changes are tracked: the project, and the git folder of a linked worktree.
    pub(super) tracked: Vec<PathBuf>,
    /// What is held in them beside the list, such as the policies in use.
    pub(super) held_beside_the_list: Vec<PathBuf>,
    /// The held files over which another program than git cannot rename.
    pub(super) standing_alone: Vec<PathBuf>,
    /// The settings above the project that stay closed for the sake of a password.
    pub(super) closed_above: Vec<PathBuf>,
    /// Each of the tracked folders with its copy, if the run works on one.
    pub(super) copies: Vec<(PathBuf, PathBuf)>,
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
    /// Walls that hold nothing yet.
    pub(super) fn new(run_scope: RunScope) -> Self {
        Self {
            run_scope,
            layout: RunLayout::default(),
            nested_sandboxes: false,
            reports_programs: None,
            cgroup: None,
            master_sockets: Vec::new(),
            notes: Vec::new(),
            files: Vec::new(),
            awaited: Vec::new(),
            mounts: Mounts::default(),
            secrets: BTreeSet::new(),
            closed: Vec::new(),
            home: Layout::default(),
            home_path: PathBuf::new(),
            home_root: PathBuf::new(),
            own: Vec::new(),
            elsewhere: BTreeMap::new(),
            settings: Vec::new(),
            agents: Vec::new(),
            tracked: Vec::new(),
            held_beside_the_list: Vec::new(),
            standing_alone: Vec::new(),
            closed_above: Vec::new(),
            copies: Vec::new(),
            auto_run_files: BTreeSet::new(),
            absent: BTreeSet::new(),
            always_hidden: Vec::new(),
            protected_by_policy: Vec::new(),
            watched: BTreeMap::new(),
        }
    }

    /// Whether a path is a secret's or is hidden on purpose, and not merely closed.
    pub(crate) fn hides(&self, path: &Path) -> bool {
        let hidden = self.protected_by_policy.iter().filter(|(hides, _)| *hides).map(|(_, path)| path);
        let deepest =
            hidden.chain(&self.secrets).filter(|it| path.starts_with(it)).max_by_key(|it| it.as_os_str().len());
        let is_reopened = |hidden: &PathBuf| {
            self.is_visible(path)
                && self.nearest(path).is_some_and(|it| it.path.starts_with(hidden) && it.path != *hidden)
        };
        deepest.is_some_and(|hidden| !is_reopened(hidden)) || self.always_hidden.iter().any(|own| path.starts_with(own))
    }

    /// `as_empty` is for a file that programs read unasked, and that they fail on if it is unreadable.
    pub(super) fn hide(&mut self, path: &Path, as_empty: bool) {
        let Resolved { target, links } = resolve(path);
        self.pin_links(links);
        // Where the run can write, git could commit the emptiness.
        let as_empty = as_empty && !self.run_scope.holds(&target);
        if self.is_visible(&target) {
            self.add(&target, Access::Hidden { as_empty });
        }
    }

    pub(super) fn pin_links(&mut self, links: Vec<PathBuf>) {
        for link in links.iter().filter(|link| self.run_scope.holds(link) && self.is_visible(link)).collect::<Vec<_>>()
        {
            self.add(link, Access::ReadOnly);
        }
    }

    pub(super) fn nearest(&self, path: &Path) -> Option<&Mount> {
        self.mounts.nearest(path)
    }

    pub(super) fn is_writable(&self, path: &Path) -> bool {
        self.nearest(path).is_some_and(|mount| mount.access == Access::Write)
    }

    pub(super) fn is_visible(&self, path: &Path) -> bool {
        self.mounts.is_visible(path)
    }

    pub(super) fn add(&mut self, path: &Path, access: Access) {
        self.mounts.add(path, access);
    }

    /// Makes `path` read as `content`.
    pub(super) fn replace(&mut self, path: &Path, content: Vec<u8>) {
        let name = format!(".{}-{}", self.files.len(), path.file_name().unwrap_or_default().to_string_lossy());
        self.add(path, Access::Replaced(name.clone()));
        self.files.push((name, content));
    }

    pub fn mount_plan(&self) -> MountPlan {
        MountPlan {
            folder: self.in_run(&self.run_scope.places.working),
            mounts: self.mounts.iter().flat_map(|mount| self.with_copies(mount)).collect(),
            awaited: self.awaited.iter().map(Into::into).collect(),
            inherited: None,
            nested_sandboxes: self.nested_sandboxes,
            reports_programs: self.reports_programs,
            cgroup: self.cgroup.clone().map(Into::into),
        }
    }

    pub fn writable(&self) -> impl Iterator<Item = PathBuf> {
        self.run_scope.writable.iter().filter(|path| self.is_writable(path)).map(|path| self.in_run(path))
    }
}
