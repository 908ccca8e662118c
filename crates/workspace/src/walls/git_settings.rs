//! A run's git settings, with which git goes through the door and reads no hidden file.

use std::path::Path;

use config::files::read_text;
use config::paths::resolve;
use sandbox::Access;

use super::state::Walls;
use crate::Environment;
use crate::git::config::{GitConfig, config_home, path_from};
use crate::git::folders::{config_of, git_folder};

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
}

/// A pattern of git's that matches just this path.
fn as_pattern(path: &Path) -> String {
    path.to_string_lossy().chars().flat_map(|c| "\\*?[ ".contains(c).then_some('\\').into_iter().chain([c])).collect()
}
