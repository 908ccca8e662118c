//! A run's git settings, with which git need not write its configuration or read a hidden file.

use std::path::Path;

use config::files::read_text;
use config::paths::resolve;
use sandbox::{Access, Rung};

use super::git::{common_folder, config_of, git_folder};
use super::state::Walls;
use crate::Environment;
use crate::git::config::{GitConfig, config_home, path_from};

/// Does what husky's own hooks do, from the time that it is installed.
const HUSKY_HOOK: &str = include_str!("husky-hook.sh");

impl Walls {
    pub(super) fn configure_git(&mut self, environment: &mut Environment) {
        let folder =
            git_folder(&self.run_scope.places.project).map(|folder| resolve(&folder).target).unwrap_or_default();
        let config = config_of(&folder, &self.run_scope.places);
        // The supervisor goes through the company's proxy, so git must not.
        if config.values("http.proxy").next().is_some() {
            environment.set_for_git("http.proxy", "");
        }
        self.exclude_hidden_files(&config, environment);
        if matches!(self.layout.rung, Rung::Seccomp | Rung::None) {
            return;
        }
        // A new branch cannot be given an upstream, so `git push` goes by the branch's name.
        environment.set_for_git("branch.autoSetupMerge", "false");
        if config.values("push.default").last().is_none_or(|way| way == "simple") {
            environment.set_for_git("push.default", "current");
        }

        let settings = self.configure_submodules(&folder, &config) + &self.configure_husky(&config, environment);
        if !settings.is_empty() {
            // For this repository alone, and not for others that the run makes.
            self.files.push(("git-settings".into(), settings.into()));
            let condition = format!("includeIf.gitdir:{}.path", as_pattern(&folder));
            environment.set_for_git(&condition, &self.layout.folder.join("git-settings").to_string_lossy());
        }
    }

    fn exclude_hidden_files(&mut self, config: &GitConfig, environment: &mut Environment) {
        let places = &self.run_scope.places;
        let hidden = self.mounts.iter().filter(|mount| matches!(mount.access, Access::Hidden { .. }));
        let hidden: Vec<_> = hidden.filter_map(|mount| mount.path.strip_prefix(&places.project).ok()).collect();
        if hidden.is_empty() {
            return;
        }
        let usual = places.home.as_ref().map(|home| config_home(home).join("git/ignore"));
        let named = config.values("core.excludesfile").last();
        let own = named.map(|file| path_from(&places.project, file, Some(places))).or(usual);
        let mut excludes = own
            .filter(|file| self.is_visible(&resolve(file).target) || self.settings.contains(file))
            .and_then(|file| read_text(&file))
            .unwrap_or_default();
        excludes.extend(hidden.iter().map(|path| format!("\n/{}", as_pattern(path))));
        self.files.push(("git-excludes".into(), (excludes + "\n").into()));
        environment.set_for_git("core.excludesFile", &self.layout.folder.join("git-excludes").to_string_lossy());
    }

    /// Returns the settings that `git submodule init` would write.
    fn configure_submodules(&mut self, folder: &Path, config: &GitConfig) -> String {
        // Every `git submodule update` writes `core.worktree` anew, with the value that it has.
        let modules = [folder, common_folder(folder)].map(|folder| folder.join("modules"));
        let mut mounts = Vec::from_iter(self.mounts.iter().cloned());
        for mount in mounts.iter_mut().filter(|mount| mount.access == Access::ReadOnly) {
            if mount.path.ends_with("config")
                && modules.iter().any(|modules| mount.path.starts_with(modules))
                && mount.path.symlink_metadata().is_ok_and(|found| found.is_file())
            {
                mount.access = Access::Scratch;
            }
        }
        self.mounts = mounts.into_iter().collect();
        // git follows neither a link nor an include here.
        let listed = Some(self.run_scope.places.project.join(".gitmodules")).filter(|file| !file.is_symlink());
        let listed = GitConfig::read_alone(listed);
        let mut settings = String::new();
        for (name, url) in listed.by_subsection("submodule.url") {
            if config.value_in(name, "submodule.url").is_none() {
                let project = self.run_scope.places.project.to_string_lossy();
                let url = url_from(config.value_in("origin", "remote.url").unwrap_or(&project), url);
                settings += &format!("[submodule {}]\nurl = {}\n", quoted(name), quoted(&url));
                // A command is not for a repository to choose.
                let update = listed.value_in(name, "submodule.update").filter(|way| !way.starts_with('!'));
                settings.extend(update.map(|way| format!("update = {}\n", quoted(way))));
            }
        }
        settings
    }

    /// husky's install would change the hooks and the configuration. It is told to skip that, and the
    /// run gets hooks of its own that do the same. Returns the settings that name them.
    fn configure_husky(&mut self, config: &GitConfig, environment: &mut Environment) -> String {
        let hooks_path = config.values("core.hookspath").last();
        let Ok(entries) = std::fs::read_dir(self.run_scope.places.project.join(".husky")) else { return String::new() };
        if environment.get("HUSKY").is_some() || hooks_path.is_some_and(|path| !path.starts_with(".husky")) {
            return String::new();
        }
        let script =
            HUSKY_HOOK.replace("{installed}", if hooks_path.is_some() { ".husky" } else { "node_modules/husky" });
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        // No file of doorward's own has a name like a hook's.
        let is_hook = |name: &String| {
            ["pre-", "post-", "prepare-", "commit-", "applypatch-"].iter().any(|start| name.starts_with(start))
        };
        self.files.extend(names.filter(is_hook).take(32).map(|name| (name, script.clone().into())));
        environment.set("HUSKY", "0");
        format!("[core]\nhooksPath = {}\n", quoted(&self.layout.folder.to_string_lossy()))
    }
}

/// A pattern of git's that matches just this path.
fn as_pattern(path: &Path) -> String {
    path.to_string_lossy().chars().flat_map(|c| "\\*?[ ".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}

/// A submodule's URL may start at that of its parent's remote.
fn url_from(base: &str, url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.to_owned();
    }
    let (mut base, mut rest) = (format!("{}/", base.trim_end_matches('/')), url);
    while let Some((step @ ("." | ".."), after)) = rest.split_once('/') {
        if step == ".." {
            base.pop();
            base.truncate(base.rfind(['/', ':']).map_or(0, |place| place + 1));
        }
        rest = after;
    }
    base + rest
}
