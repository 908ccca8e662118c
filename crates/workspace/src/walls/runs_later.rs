//! Files that the user's own programs will run or obey later, where no change can be held: in a granted folder, and for
//! an MCP server. They are read-only.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use config::files::{entries_of, is_present, partition_by_listing};
use rustix::fs::FileType;

use super::state::Walls;
use crate::changes::tracking::find_held_files;
use crate::folder::Folder;
use crate::git::folders as git;
use crate::held_list::{Kind, held_in};
use crate::home::agents::AGENT_FOLDERS;

/// These matter only if the home is granted.
const IN_HOME: &[&str] = &[
    ".profile",
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".bash_aliases",
    ".zshenv",
    ".zprofile",
    ".zshrc",
    ".zlogin",
    ".xprofile",
    ".pam_environment",
    ".config/fish",
    ".config/environment.d",
    ".config/autostart",
    ".config/systemd",
    ".config/direnv",
    ".local/share/direnv",
    ".local/share/systemd",
    ".local/bin",
    "bin",
    ".vimrc",
    ".config/nvim",
    ".tmux.conf",
    ".cargo/bin",
    ".cargo/env",
    ".cargo/config.toml",
    ".config/pip",
    ".m2/settings.xml",
];

/// What agents run or obey in their own folders.
const IN_AGENT_FOLDERS: &[&str] = &[
    ".env",
    "agents",
    "commands",
    "config.toml",
    "extensions",
    "hooks",
    "hooks.json",
    "plugins",
    "rules",
    "settings.json",
    "skills",
];

/// A granted folder may be of any size, so its search is bounded.
const MAX_DEPTH: usize = 2;
const MAX_FOLDERS: usize = 400;
const NOT_SEARCHED: &[&str] = &["node_modules", "target", "vendor", "venv", "dist", "build", "__pycache__"];

impl Walls {
    /// What has appeared since the start, and would have been protected had it been there.
    pub fn newly_made(&self) -> Vec<PathBuf> {
        let now = self.find_auto_run_files();
        let now =
            BTreeSet::from_iter(now.into_iter().filter(|path| !self.is_tracked(&config::paths::resolve(path).target)));
        let fresh = now.difference(&self.auto_run_files).chain(self.absent.iter().filter(|path| is_present(path)));
        fresh.cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Those that exist and that the run could otherwise write.
    pub(super) fn find_auto_run_files(&self) -> BTreeSet<PathBuf> {
        let (places, mut paths) = (&self.run_scope.places, git::of_the_user(&self.run_scope.places));
        paths.extend(places.home.iter().flat_map(|home| partition_by_listing(home, IN_HOME).0));
        let unused = AGENT_FOLDERS.iter().filter(|agent| self.agents.iter().all(|used| used.name != agent.name));
        let is_granted = |folder: &PathBuf| self.run_scope.writable.iter().any(|granted| granted.starts_with(folder));
        for folder in unused.filter_map(|agent| agent.real(places)).filter(|folder| self.run_scope.can_write(folder)) {
            // Where the user grants such a folder itself, its agent must be able to work there.
            match is_granted(&folder) {
                true => paths.extend(partition_by_listing(&folder, IN_AGENT_FOLDERS).0),
                false => paths.push(folder),
            }
        }

        let is_tracked = |root: &&PathBuf| self.tracked.iter().any(|tracked| root.starts_with(tracked));
        let mut queue = VecDeque::from_iter(
            self.run_scope.writable.iter().filter(|root| !is_tracked(root)).map(|root| (root.clone(), 0)),
        );
        let is_guarded = self.tracked.is_empty()
            && self.run_scope.writable.contains(&places.project)
            && !self.holds_the_home(&places.project);
        // If that fails, the search below still finds the usual ones.
        let in_project = is_guarded.then(|| find_held_files(&self.run_scope).ok()).flatten().unwrap_or_default();
        paths.extend(
            in_project
                .into_iter()
                .filter(|(_, anchor)| !anchor.is_in_ignored_folder)
                .map(|(path, _)| PathBuf::from(path)),
        );
        let mut searched = BTreeSet::new();
        while let Some((folder, depth)) = queue.pop_front().filter(|_| searched.len() < MAX_FOLDERS) {
            if !is_tracked(&&folder) && searched.insert(folder.clone()) {
                let below = self.search(&folder, &mut paths);
                queue.extend(below.into_iter().filter(|_| depth < MAX_DEPTH).map(|folder| (folder, depth + 1)));
            }
        }

        paths.retain(|path| is_present(path));
        // A hook is often a link to a script in the project.
        let entries = paths.iter().flat_map(|folder| entries_of(folder));
        let links = Vec::from_iter(
            entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path()),
        );
        paths.into_iter().chain(links).filter(|path| self.run_scope.can_write(path)).collect()
    }

    /// Adds what runs later in `folder`, and returns the folders to search below it.
    fn search(&self, folder: &Path, paths: &mut Vec<PathBuf>) -> Vec<PathBuf> {
        let (places, entries) =
            (&self.run_scope.places, Folder::open(folder).and_then(|it| it.entries()).unwrap_or_default());
        let held = held_in(folder, &entries, false, false);
        let is_a_git_folder = held.iter().any(|(_, kind)| *kind == Kind::GitConfig);
        // In the home, such a folder is an agent's or an editor's own.
        paths.extend(
            held.into_iter().filter(|_| places.home.as_deref() != Some(folder)).map(|(name, _)| folder.join(name)),
        );
        let own =
            if is_a_git_folder { Some(folder.to_owned()) } else { git::git_folder(folder).filter(|own| own.is_dir()) };
        paths.extend(own.iter().flat_map(|own| git::files_of_repository(own, folder, places)));
        let is_searched = |name: &OsStr| {
            name == ".github"
                || !(name.as_encoded_bytes().starts_with(b".") || NOT_SEARCHED.iter().any(|it| name == *it))
        };
        let folders = entries
            .into_iter()
            .filter(|(name, kind)| *kind == FileType::Directory && is_searched(name) && !is_a_git_folder);
        folders.map(|(name, _)| folder.join(name)).collect()
    }
}
