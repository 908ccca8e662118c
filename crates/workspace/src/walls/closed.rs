//! The user's files are closed. This closes them, and shows what the policy names and what tools need.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use config::files::{entries_of, read_text};
use config::paths::{Resolved, resolve};
use config::variable;
use sandbox::Access;

use super::state::Walls;
use crate::home::installations::Installations;

/// Where people's homes and disks are.
const CLOSED: &[&str] = &["/home", "/root", "/Users", "/media", "/run/media", "/Volumes", "/run/user"];

/// The system's own, which stay readable on whatever disk they lie.
const SYSTEM: &[&str] = &[
    "Applications",
    "Library",
    "System",
    "bin",
    "boot",
    "dev",
    "etc",
    "gnu",
    "lib",
    "lib32",
    "lib64",
    "libx32",
    "mnt",
    "nix",
    "opt",
    "private",
    "proc",
    "run",
    "sbin",
    "snap",
    "sys",
    "tmp",
    "usr",
    "var",
];

/// The lowest id of a person's account.
const FIRST_USER: u32 = 1000;

/// The homes of people, and the disks that are no part of the system.
fn closed_folders() -> Vec<PathBuf> {
    let mut folders = Vec::from_iter(CLOSED.iter().map(PathBuf::from));
    for line in read_text(Path::new("/etc/passwd")).unwrap_or_default().lines() {
        if let [_, _, id, _, _, home, ..] = Vec::from_iter(line.split(':'))[..]
            && id.parse().is_ok_and(|id| (FIRST_USER..60_000).contains(&id))
            && !SYSTEM.iter().any(|name| *name != "mnt" && Path::new("/").join(name).starts_with(home))
            && !folders.iter().any(|folder| Path::new(home).starts_with(folder))
        {
            folders.push(home.into());
        }
    }
    for parent in ["/", "/mnt"].map(Path::new) {
        let device = parent.metadata().map(|it| it.dev()).ok();
        let is_system = |name: &std::ffi::OsStr| SYSTEM.iter().chain(&["wsl"]).any(|system| name == *system);
        let entries =
            entries_of(parent).filter(|it| it.file_type().is_ok_and(|it| it.is_dir()) && !is_system(&it.file_name()));
        // WSL names a Windows drive by its letter.
        let is_closed = |entry: &std::fs::DirEntry| {
            (entry.file_name().len() == 1 && parent != Path::new("/"))
                || entry
                    .metadata()
                    .is_ok_and(|it| Some(it.dev()) != device || (parent == Path::new("/") && it.uid() >= FIRST_USER))
        };
        folders.extend(entries.filter(is_closed).map(|entry| entry.path()));
    }
    folders
}

impl Walls {
    /// `shown` are the targets of `files.show`.
    pub(super) fn close_the_users_files(&mut self, shown: &[PathBuf]) {
        let mut folders = Vec::from_iter(closed_folders().iter().filter(|it| it.is_dir()).map(|it| resolve(it).target));
        folders.sort();
        for folder in folders.into_iter().filter(|folder| folder.parent().is_some()) {
            let is_granted = self.run_scope.holds(&folder) || shown.iter().any(|shown| folder.starts_with(shown));
            if !is_granted && self.is_visible(&folder) {
                self.add(&folder, Access::Hidden { as_empty: true });
                self.closed.push(folder);
            }
        }
        if let Some(home) = self.home.real.clone().filter(|home| !self.run_scope.holds(home)) {
            self.add(&home, Access::Hidden { as_empty: true });
            self.closed.push(home);
        }
        self.show_links(&variable("HOME").map(|home| resolve(home.as_ref()).links).unwrap_or_default());
    }

    /// What the run's tools need, beside its settings. Each is as it was found, and where it leads.
    pub(super) fn needed_by_tools(&self, named_by_settings: Vec<PathBuf>) -> Vec<(PathBuf, Resolved)> {
        let general = Vec::from_iter(self.closed.iter().cloned().chain(["/tmp", "/var/tmp"].map(PathBuf::from)));
        let installed = Installations::find(&self.run_scope, &general, &|path| self.is_visible(path));
        let resolved = |path: PathBuf| (path.clone(), resolve(&path));
        let mut all = named_by_settings;
        all.retain(|path| self.is_as_the_user_left_it(path));
        for agent in &self.agents {
            let places = &self.run_scope.places;
            let files = agent.copied().filter_map(|name| agent.file(name, places)).filter(|file| file.is_file());
            let settings = files.filter(|file| !self.run_scope.can_write(file) && !self.secrets.contains(file));
            let named = Vec::from_iter(settings.flat_map(|file| agent.named_by(&file, places)));
            all.extend(
                named.into_iter().filter(|path| !self.secrets.iter().any(|it| resolve(path).target.starts_with(it))),
            );
            all.extend(agent.shown(places).into_iter().filter(|path| self.is_as_the_user_left_it(path)));
        }
        let is_permitted = |(_, Resolved { target, .. }): &(PathBuf, Resolved)| {
            target.exists()
                && !self.is_forbidden(target)
                && !self.secrets.contains(target)
                && !general.iter().any(|folder| folder.starts_with(target))
        };
        let mut needed = Vec::from_iter(all.into_iter().chain(installed).map(resolved).filter(is_permitted));
        needed.sort_by(|one, other| one.1.target.cmp(&other.1.target));
        needed
    }

    /// False if a run could have made it a link to something that it does not see.
    pub(super) fn is_as_the_user_left_it(&self, path: &Path) -> bool {
        let Resolved { target, links } = resolve(path);
        self.run_scope.holds(&target) || !links.iter().any(|link| self.run_scope.holds(link))
    }

    /// Whether the policy hides it, or it is doorward's own.
    pub(super) fn is_forbidden(&self, target: &Path) -> bool {
        let hidden = self.protected_by_policy.iter().filter(|(hides, _)| *hides).map(|(_, path)| path);
        hidden.chain(&self.always_hidden).any(|hidden| target.starts_with(hidden))
    }

    /// Shows a path with the links on the way to it. `is_named` is for an entry of the policy.
    pub(super) fn show(&mut self, (written, Resolved { target, links }): &(PathBuf, Resolved), is_named: bool) {
        self.show_links(links);
        let is_the_home = self.home.real.as_ref() == Some(target);
        match is_named && !is_the_home && self.own.contains(target) {
            true => self.add(target, Access::Show),
            false => self.show_all_but_the_runs_own(target),
        }
        // The run has a folder of its own where the user has a link, or where a variable leads elsewhere.
        let is_moved = self.home.below_home(written).is_none();
        if let Some(place) =
            self.home.inside(written).filter(|_| is_moved || links.iter().any(|link| self.holds_own(link)))
            && self.is_visible(target)
            && self.home.real.iter().all(|home| !self.holds_own(&home.join(&place)))
        {
            self.elsewhere.insert(place, target.clone());
        }
    }

    pub(super) fn show_links(&mut self, links: &[PathBuf]) {
        for link in links {
            if !self.is_visible(link) && !self.holds_own(link) {
                self.add(link, Access::Show);
            }
        }
    }

    /// Whether the run has something of its own at or below `path`.
    fn holds_own(&self, path: &Path) -> bool {
        self.own.iter().any(|own| own.starts_with(path))
    }

    fn show_all_but_the_runs_own(&mut self, target: &Path) {
        let home = self.home.real.clone().filter(|home| home.starts_with(target) && !self.run_scope.holds(home));
        if let Some(home) = home.as_ref().filter(|home| *home != target) {
            if !self.is_visible(target) {
                self.add(target, Access::Show);
            }
            return self.show_all_but_the_runs_own(home);
        }
        if !self.is_visible(target) {
            let closed = Vec::from_iter(self.beside_own(target).into_iter().filter(|path| !self.is_visible(path)));
            closed.iter().for_each(|path| self.add(path, Access::Show));
        }
    }

    /// The fewest paths that hold all of `path` but what the run has of its own.
    pub(super) fn beside_own(&self, path: &Path) -> Vec<PathBuf> {
        match self.holds_own(path) {
            false => Vec::from_iter((!self.always_hidden.iter().any(|it| it == path)).then(|| path.to_owned())),
            true if self.own.iter().any(|own| own == path) || path.is_symlink() => Vec::new(),
            true => entries_of(path).flat_map(|entry| self.beside_own(&entry.path())).collect(),
        }
    }
}
