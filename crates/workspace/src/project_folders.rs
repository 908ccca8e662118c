//! The folders of a project that may hold a package of its own, as in a monorepo.

use std::path::{Path, PathBuf};

/// What is installed or built there is not the project's own.
const FOREIGN: &[&str] = &["node_modules", "vendor", "third_party", "target", "build", "dist", "venv", "__pycache__"];

/// The project, then at most `most` folders down to `depth`, the nearest first. It follows no link.
pub fn project_folders(project: &Path, depth: usize, most: usize) -> Vec<PathBuf> {
    let (mut folders, mut next) = (vec![project.to_owned()], 0);
    let depth = project.components().count() + depth;
    while let Some(folder) = folders.get(next).filter(|it| it.components().count() < depth && folders.len() <= most) {
        let is_own = |name: &str| !name.starts_with('.') && !FOREIGN.contains(&name);
        let below = config::files::entries_of(folder)
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .filter(|entry| is_own(&entry.file_name().to_string_lossy()));
        let mut below = Vec::from_iter(below.map(|entry| entry.path()));
        below.sort();
        folders.append(&mut below);
        next += 1;
    }
    folders.truncate(most + 1);
    folders
}
