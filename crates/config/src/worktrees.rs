//! Finds the other worktrees of a git repository.

use std::path::{Path, PathBuf};

use crate::files::{entries_of, read_text};

/// The folder that `.git` in `tree` is, or points at.
fn git_folder(tree: &Path) -> Option<PathBuf> {
    let dot_git = tree.join(".git");
    match read_text(&dot_git) {
        Some(pointer) => tree.join(pointer.strip_prefix("gitdir:")?.trim()).canonicalize().ok(),
        None => dot_git.symlink_metadata().ok()?.is_dir().then_some(dot_git),
    }
}

/// Where `folder`, which has no link in it, is in each other worktree. Anyone can write a `.git` that points at a
/// repository, or a repository that points at a folder, so a worktree counts only if each names the other.
pub(crate) fn in_other_worktrees(folder: &Path) -> Option<Vec<PathBuf>> {
    let (tree, own) = folder.ancestors().find_map(|tree| Some((tree, git_folder(tree)?)))?;
    let common = own.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent).unwrap_or(&own);
    let main = common.parent().map(|tree| (tree.to_owned(), common.to_owned()));
    let linked = entries_of(&common.join("worktrees")).map(|entry| entry.path()).filter_map(|entry| {
        Some((entry.join(read_text(&entry.join("gitdir"))?.trim()).parent()?.canonicalize().ok()?, entry))
    });
    let members = main.into_iter().chain(linked).filter(|(tree, entry)| git_folder(tree).as_ref() == Some(entry));
    let (itself, others): (Vec<_>, Vec<_>) = members.map(|(tree, _)| tree).partition(|member| member == tree);
    let below = folder.strip_prefix(tree).ok().filter(|_| !itself.is_empty())?;
    Some(others.iter().map(|other| other.join(below).components().collect()).collect())
}
