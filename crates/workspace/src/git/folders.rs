//! Finds a repository's folders, and the files in it that can make git run a program.

use std::path::{Path, PathBuf};

use config::Places;
use config::files::{entries_of, read_text};

use super::config::{GitConfig, config_home, global_files, path_from};

const MAX_GIT_FOLDERS: usize = 10_000;

/// The folder that `.git` in `tree` is, or points at.
pub(crate) fn git_folder(tree: &Path) -> Option<PathBuf> {
    let dot_git = tree.join(".git");
    match read_text(&dot_git) {
        Some(pointer) => tree.join(pointer.strip_prefix("gitdir:")?.trim()).canonicalize().ok(),
        None => Some(dot_git),
    }
}

/// The folder that all worktrees share. It follows from where `folder` is, not from what it says.
pub(crate) fn common_folder(folder: &Path) -> &Path {
    folder.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent).unwrap_or(folder)
}

/// The git folder of a linked worktree or a submodule, which lies outside it and must be writable.
pub(crate) fn external_git_folder(project: &Path, notes: &mut Vec<String>) -> Option<PathBuf> {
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
        "{} does not name this project as its own, so the run cannot use it; `--write` can grant it",
        folder.display()
    ));
    None
}

pub(crate) fn config_of(folder: &Path, places: &Places) -> GitConfig {
    let own = [common_folder(folder).join("config"), folder.join("config.worktree")];
    GitConfig::read(global_files(places).into_iter().chain(own), Some(places))
}

/// The user's own configuration, with the hooks that it gives every repository.
pub(crate) fn of_the_user(places: &Places) -> Vec<PathBuf> {
    let config = GitConfig::read(global_files(places), Some(places));
    let hooks = config
        .values("core.hookspath")
        .chain(config.values("init.templatedir"))
        .map(|path| path_from(&places.project, path, Some(places)));
    hooks.chain(config.files.iter().cloned()).collect()
}

/// The files of ignore rules that hold in all of the project, the weakest first.
pub(crate) fn excludes_of(places: &Places) -> Vec<PathBuf> {
    let folder = git_folder(&places.project).unwrap_or_default();
    let named = config_of(&folder, places)
        .values("core.excludesfile")
        .last()
        .map(|it| path_from(&places.project, it, Some(places)));
    let usual = places.home.as_ref().map(|home| config_home(home).join("git/ignore"));
    named.or(usual).into_iter().chain([common_folder(&folder).join("info/exclude")]).collect()
}

/// What the configuration in the git folder `own` makes git run or obey, beside its usual files.
pub(crate) fn named_by_config(own: &Path, tree: &Path, places: &Places) -> Vec<PathBuf> {
    let config = config_of(own, places);
    let programs = config.values("core.hookspath").filter(|path| !path.is_empty());
    let programs = programs.chain(config.values("core.fsmonitor").filter(|value| value.contains('/')));
    let usual = [common_folder(own).join("config"), own.join("config.worktree")];
    let included = config.files.iter().filter(|file| !usual.contains(file)).cloned();
    programs.map(|path| path_from(tree, path, Some(places))).chain(included).collect()
}

/// All that can make git run a program in the git folder `own`, with its worktrees' and its submodules'.
pub(crate) fn files_of_repository(own: &Path, tree: &Path, places: &Places) -> Vec<PathBuf> {
    let (mut files, common) = (named_by_config(own, tree, places), common_folder(own));
    let (mut folders, mut searched) = (vec![common.to_owned()], 0);
    while let Some(folder) = folders.pop().filter(|_| searched < MAX_GIT_FOLDERS) {
        searched += 1;
        // A submodule's name may hold slashes.
        let below = match folder == common || folder.join("HEAD").exists() {
            true => {
                files.extend(
                    ["config", "config.worktree", "commondir", "gitdir", "hooks"].map(|name| folder.join(name)),
                );
                vec![folder.join("modules"), folder.join("worktrees")]
            }
            false => vec![folder],
        };
        let entries = below.iter().flat_map(|folder| entries_of(folder));
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
    files
}

/// The `.git` files of the repository's linked worktrees. git takes one that it cannot find for removed.
pub(crate) fn worktree_pointers(common: &Path) -> Vec<PathBuf> {
    let pointer_of = |own: PathBuf| {
        let pointer = own.join(read_text(&own.join("gitdir"))?.trim());
        // A run can write the first, so the second must agree.
        let agrees = pointer.ends_with(".git")
            && pointer.is_file()
            && git_folder(pointer.parent()?)? == own.canonicalize().ok()?;
        agrees.then_some(pointer)
    };
    entries_of(&common.join("worktrees")).map(|entry| entry.path()).filter_map(pointer_of).collect()
}
