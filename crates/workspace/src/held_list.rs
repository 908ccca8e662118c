//! The files that the user's own programs run or obey unasked. What has a gate of its own by content, as direnv's
//! `.envrc` has, is not among them.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

/// In any folder of a project. A folder counts whole, since its tool learns new files with each release.
const NAMES: &[&str] = &[
    // Policies.
    "doorward.lock",
    "doorward.toml",
    // Agents.
    ".agents",
    ".aider.conf.yml",
    ".amazonq",
    ".augment",
    ".claude",
    ".cline",
    ".codex",
    ".continue",
    ".crush.json",
    ".cursor",
    ".factory",
    ".gemini",
    ".junie",
    ".kilocode",
    ".kiro",
    ".mcp.json",
    ".opencode",
    ".qwen",
    ".roo",
    ".trae",
    ".windsurf",
    "crush.json",
    "opencode.json",
    "opencode.jsonc",
    // Editors.
    ".devcontainer",
    ".devcontainer.json",
    ".dir-locals-2.el",
    ".dir-locals.el",
    ".exrc",
    ".fleet",
    ".helix",
    ".idea",
    ".neoconf.json",
    ".nvim.lua",
    ".nvimrc",
    ".run",
    ".vim",
    ".vscode",
    ".zed",
    // Hook managers.
    ".githooks",
    ".husky",
    ".pre-commit-config.yaml",
    ".pre-commit-config.yml",
    "hk.pkl",
    "prek.toml",
];

/// These tools read a file or a folder of this name, with or without a dot before it, and with any of `ENDINGS`.
const STEMS: &[&str] = &["lefthook", "lefthook-local", "mise", "mise.local"];
const ENDINGS: &[&str] = &["yml", "yaml", "toml", "json", "jsonc"];
const EXTENSIONS: &[&str] = &["code-workspace", "sublime-project"];

/// Each with the name of the folder that holds it.
const WITHIN: &[(&str, &str)] = &[
    (".clinerules", "hooks"),
    (".config", "mise"),
    (".github", "copilot"),
    (".github", "hooks"),
    (".github", "mcp.json"),
];

/// Nobody opens an installed package in an editor, and many carry their author's settings.
const OF_PACKAGES: &[&str] = &["node_modules", "site-packages"];

/// Claude Code makes worktrees in this folder of its own. They are project files like any other.
pub(crate) const WORKTREES: &str = "worktrees";

/// It is stored by the order of its variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Settings,
    Hooks,
    /// It is judged by key.
    GitConfig,
    /// A `.git` or `commondir` file, which says where git finds its configuration.
    GitPointer,
}

fn is_listed(folder: &Path, name: &OsStr) -> bool {
    let Some(name) = name.to_str().map(str::to_ascii_lowercase) else { return false };
    let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
    NAMES.contains(&&*name)
        || EXTENSIONS.contains(&ending)
        || (ENDINGS.contains(&ending) && STEMS.contains(&stem.strip_prefix('.').unwrap_or(stem)))
        || name.strip_prefix('.').is_some_and(|stem| STEMS.contains(&stem))
        || WITHIN.iter().any(|(parent, own)| name == *own && folder.ends_with(parent))
}

/// Whether a tracked file's path is on the list.
pub(crate) fn is_on_the_list(path: &Path) -> bool {
    path.ancestors()
        .any(|path| path.parent().zip(path.file_name()).is_some_and(|(folder, name)| is_listed(folder, name)))
}

/// Those of a folder's entries that are on the list. git takes any folder with the right entries for a repository.
pub(crate) fn held_in(
    folder: &Path,
    entries: &[(OsString, FileType)],
    is_in_git: bool,
    is_git_folder: bool,
) -> Vec<(OsString, Kind)> {
    let has = |wanted: &str| entries.iter().any(|(name, _)| name.eq_ignore_ascii_case(wanted));
    let is_git_folder = is_git_folder
        || folder.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
        || (has("HEAD") && (has("commondir") || (has("objects") && has("refs"))));
    let has_settings = !is_in_git && !folder.iter().any(|part| OF_PACKAGES.iter().any(|name| part == *name));
    let kind_of = |name: &OsStr, kind: FileType| {
        let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
        match () {
            () if is_git_folder && (is("config") || is("config.worktree")) => Some(Kind::GitConfig),
            () if is_git_folder && is("hooks") => Some(Kind::Hooks),
            () if (is_git_folder && is("commondir")) || (is(".git") && kind != FileType::Directory) => {
                Some(Kind::GitPointer)
            }
            () if !has_settings => None,
            // A link could lead to a folder of any name.
            () if kind == FileType::Symlink && WITHIN.iter().any(|(parent, _)| is(parent)) => Some(Kind::Settings),
            () => is_listed(folder, name).then_some(Kind::Settings),
        }
    };
    entries.iter().filter_map(|(name, kind)| Some((name.clone(), kind_of(name, *kind)?))).collect()
}

/// Whether no program runs or obeys the file at `path`, which is or lies in the listed path `anchor`.
pub(crate) fn is_harmless(path: &Path, anchor: &Path, kind: Kind) -> bool {
    let has = |endings: &[&str]| path.extension().is_some_and(|own| endings.iter().any(|ending| own == *ending));
    match kind {
        Kind::Hooks => path != anchor && has(&["sample"]),
        Kind::Settings => {
            path.parent() == Some(anchor) && (has(&["md", "txt"]) || path.ends_with(".vscode/extensions.json"))
        }
        Kind::GitConfig | Kind::GitPointer => false,
    }
}
