//! Finds a repository's folders, and the files in it that can make git run a program.

use std::path::{Path, PathBuf};

use config::Places;
use config::files::{entries_of, read_text};

use crate::git::config::{self as git_config, GitConfig, path_from};

/// The folder that `.git` in `tree` is, or points at.
pub(super) fn git_folder(tree: &Path) -> Option<PathBuf> {
    let dot_git = tree.join(".git");
    match read_text(&dot_git) {
        Some(pointer) => tree.join(pointer.strip_prefix("gitdir:")?.trim()).canonicalize().ok(),
        None => Some(dot_git),
    }
}

/// The folder that all worktrees share. It follows from where `folder` is, not from what it says.
pub(super) fn common_folder(folder: &Path) -> &Path {
    folder.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent).unwrap_or(folder)
}

/// The git folder of a linked worktree or a submodule, which lies outside it and must be writable.
pub(super) fn external_git_folder(project: &Path, notes: &mut Vec<String>) -> Option<PathBuf> {
    let folder = git_folder(project)?.canonicalize().ok().filter(|folder| !folder.starts_with(project))?;
    // A run can write `.git`, so the folder must point back before it is believed.
    let leads_to =
        |written: &str, place: &Path| folder.join(written.trim()).canonicalize().is_ok_and(|path| path == place);
    let is_worktree = read_text(&folder.join("gitdir")).is_some_and(|back| leads_to(&back, &project.join(".git")));
    let is_submodule =
        || GitConfig::read([folder.join("config")], None).values("core.worktree").any(|tree| leads_to(tree, project));
    if is_worktree || is_submodule() {
        return Some(common_folder(&folder).to_owned());
    }
    notes.push(format!(
        "{} does not name this project as its own, so it stays read-only; `--write` can grant it",
        folder.display()
    ));
    None
}

/// The paths in the repository at `tree` that `wanted` picks by their name in it.
pub(super) fn tracked(tree: &Path, wanted: impl Fn(&[u8]) -> bool) -> Vec<PathBuf> {
    git_folder(tree)
        .map(|folder| super::git_index::tracked(&folder, wanted))
        .unwrap_or_default()
        .iter()
        .map(|path| tree.join(path))
        .collect()
}

pub fn is_tracked(tree: &Path, file: &Path) -> bool {
    file.strip_prefix(tree)
        .is_ok_and(|name| !tracked(tree, |path| path == name.as_os_str().as_encoded_bytes()).is_empty())
}

pub(super) fn config_of(folder: &Path, places: &Places) -> GitConfig {
    let own = [common_folder(folder).join("config"), folder.join("config.worktree")];
    GitConfig::read(git_config::global_files(places).into_iter().chain(own), Some(places))
}

/// The user's own configuration, with the hooks that it gives every repository.
pub(super) fn global_files(places: &Places) -> Vec<PathBuf> {
    let config = GitConfig::read(git_config::global_files(places), Some(places));
    let hooks = config
        .values("core.hookspath")
        .chain(config.values("init.templatedir"))
        .map(|path| path_from(&places.project, path, Some(places)));
    hooks.chain(config.files.iter().cloned()).collect()
}

/// All that can make git run a program in the repository at `tree`.
pub(super) fn files_of_repository(tree: &Path, places: &Places) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(Some(tree.join(".git")).filter(|pointer| pointer.is_file() || pointer.is_symlink()));
    if let Some(folder) = git_folder(tree) {
        add_git_folder(&folder, tree, places, &mut files, 0);
    }
    files
}

pub(super) fn add_git_folder(folder: &Path, tree: &Path, places: &Places, files: &mut Vec<PathBuf>, depth: usize) {
    let (common, config) = (common_folder(folder), config_of(folder, places));
    files.extend([common.join("hooks"), common.join("commondir"), common.join("config.worktree")]);
    let config_hooks = Vec::from_iter(
        config.values("core.hookspath").filter(|path| !path.is_empty()).map(|path| path_from(tree, path, Some(places))),
    );
    for hooks in config_hooks.iter().cloned() {
        // husky's hooks run the scripts of the same names one folder up.
        files.extend(hooks.parent().filter(|parent| hooks.ends_with("_") && *parent != tree).map(Path::to_owned));
        files.push(hooks);
    }
    files.extend(
        config
            .values("core.fsmonitor")
            .filter(|value| value.contains('/'))
            .map(|path| path_from(tree, path, Some(places))),
    );
    files.extend(config.files);
    for worktree in subfolders(&common.join("worktrees")) {
        files.extend(["commondir", "gitdir", "config.worktree"].map(|name| worktree.join(name)));
        // Each worktree has its own `.git` file, and its own copy of hooks that lie in the tree.
        if let Some(pointer) = read_text(&worktree.join("gitdir")).map(|pointer| worktree.join(pointer.trim())) {
            files.extend(
                config_hooks.iter().filter_map(|hooks| Some(pointer.parent()?.join(hooks.strip_prefix(tree).ok()?))),
            );
            files.push(pointer);
        }
    }
    // A submodule's name may hold slashes.
    let mut modules = if depth < 4 { subfolders(&folder.join("modules")) } else { Vec::new() };
    while let Some(module) = modules.pop() {
        if !module.join("HEAD").exists() {
            modules.extend(subfolders(&module));
            continue;
        }
        let tree = GitConfig::read([module.join("config")], None)
            .values("core.worktree")
            .last()
            .map_or(module.clone(), |tree| module.join(tree));
        files.extend(Some(tree.join(".git")).filter(|pointer| pointer.is_file()));
        add_git_folder(&module, &tree, places, files, depth + 1);
    }
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    entries_of(folder)
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}
