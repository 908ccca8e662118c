//! Files that the user's own programs will run or obey later, outside any run.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use config::files::{entries_of, is_present, partition_by_listing};
use config::variable;

use super::git;
use super::state::Walls;

/// In any folder of a project.
const IN_PROJECTS: &[&str] = &[
    "doorward.toml",
    ".envrc",
    ".mcp.json",
    ".mise.toml",
    "mise.toml",
    ".nvim.lua",
    ".exrc",
    ".dir-locals.el",
    ".pre-commit-config.yaml",
    ".husky",
    ".githooks",
    "lefthook.yml",
    ".lefthook.yml",
    ".vscode/tasks.json",
    ".vscode/settings.json",
    ".vscode/launch.json",
    ".vscode/mcp.json",
    ".zed/tasks.json",
    ".zed/settings.json",
    ".idea/workspace.xml",
    ".idea/runConfigurations",
    ".devcontainer/devcontainer.json",
    ".devcontainer.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".gemini/settings.json",
    ".cursor/mcp.json",
    ".cursor/hooks.json",
    ".github/hooks",
    "opencode.json",
    ".opencode/plugin",
    ".aider.conf.yml",
];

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
    ".gemini/settings.json",
    ".gemini/extensions",
    ".gemini/.env",
    ".copilot/mcp-config.json",
    ".copilot/hooks",
    ".config/opencode",
];

/// Agents' folders: the variable that moves one, its usual name, and what in it runs later.
const IN_AGENT_FOLDERS: &[(&str, &str, &[&str])] = &[
    (
        "CLAUDE_CONFIG_DIR",
        ".claude",
        &[
            "settings.json",
            "settings.local.json",
            "hooks",
            "plugins",
            "skills",
            "agents",
            "commands",
            "local",
            "statusline.sh",
            "statusline-command.sh",
        ],
    ),
    ("CODEX_HOME", ".codex", &["config.toml", "hooks.json", "rules", ".env"]),
];

/// The search of a project must not slow the start, so it is bounded.
const MAX_DEPTH: usize = 3;
const MAX_FOLDERS: usize = 400;
const NOT_SEARCHED: &[&str] = &["node_modules", "target", "vendor", "venv", "dist", "build", "__pycache__"];

impl Walls {
    /// What has appeared since the start, and would have been protected had it been there.
    pub fn newly_made(&self) -> Vec<PathBuf> {
        let now = self.find_auto_run_files();
        let fresh = now.difference(&self.auto_run_files).chain(self.absent.iter().filter(|path| is_present(path)));
        fresh.cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Those that exist and that the run could otherwise write.
    pub(super) fn find_auto_run_files(&self) -> BTreeSet<PathBuf> {
        let places = &self.run_scope.places;
        let mut paths = Vec::new();
        if let Some(home) = &places.home {
            paths.extend(partition_by_listing(home, IN_HOME).0);
            for (moved_by, usual, names) in IN_AGENT_FOLDERS {
                let folder = variable(moved_by).map_or_else(|| home.join(usual), |folder| places.working.join(folder));
                paths.extend(folder.exists().then(|| partition_by_listing(&folder, names).0).into_iter().flatten());
            }
        }
        // What git tracks is found at any depth. The search below is for the rest.
        let runs_later = |path: &[u8]| {
            IN_PROJECTS
                .iter()
                .any(|name| path.strip_suffix(name.as_bytes()).is_some_and(|folder| folder.ends_with(b"/")))
        };
        paths.extend(git::tracked(&places.project, runs_later));
        if places.project.join("HEAD").is_file() && places.project.join("objects").is_dir() {
            git::add_git_folder(&places.project, &places.project, places, &mut paths, 0);
        }
        paths.extend(git::global_files(places));

        let roots = self
            .run_scope
            .writable
            .iter()
            .map(|root| (root.clone(), if *root == places.project { 0 } else { MAX_DEPTH - 1 }));
        let on_the_way = places
            .working
            .ancestors()
            .take_while(|folder| *folder != places.project)
            .map(|folder| (folder.to_owned(), MAX_DEPTH - 1));
        let mut queue: VecDeque<_> = on_the_way.chain(roots).collect();
        let mut searched = BTreeSet::new();
        while let Some((folder, depth)) = queue.pop_front().filter(|_| searched.len() < MAX_FOLDERS) {
            if searched.insert(folder.clone()) {
                let below = self.search(&folder, &mut paths);
                queue.extend(below.into_iter().filter(|_| depth < MAX_DEPTH).map(|folder| (folder, depth + 1)));
            }
        }

        paths.retain(|path| is_present(path));
        // A hook is often a link to a script in the project.
        let entries = paths.iter().flat_map(|folder| entries_of(folder));
        let links: Vec<PathBuf> = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| entry.path())
            .collect();
        paths.into_iter().chain(links).filter(|path| self.run_scope.can_write(path)).collect()
    }

    /// Adds what runs later in `folder`, and returns the folders to search below it.
    fn search(&self, folder: &Path, paths: &mut Vec<PathBuf>) -> Vec<PathBuf> {
        let mut below = Vec::new();
        for entry in entries_of(folder) {
            let Ok(name) = entry.file_name().into_string() else { continue };
            paths.extend(
                IN_PROJECTS.iter().filter(|path| path.split('/').next() == Some(&name)).map(|path| folder.join(path)),
            );
            if name == ".git" {
                paths.extend(git::files_of_repository(folder, &self.run_scope.places));
            } else if !name.starts_with('.')
                && !NOT_SEARCHED.contains(&&*name)
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
            {
                below.push(entry.path());
            }
        }
        below.sort();
        below
    }
}
