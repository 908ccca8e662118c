//! What the held files were when the first of a project's live runs began. The last to end compares them with that.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use config::Places;
use config::files::read_text;
use config::paths::resolve;
use serde::{Deserialize, Serialize};

use super::files::{Anchor, Anchors, anchor_of, collect_real, is_in_worktrees};
use super::pending::Held;
use crate::folder::{Folder, unless_missing};
use crate::git::command::Git;
use crate::git::folders::{common_folder, git_folder, named_by_config};
use crate::git::refs::{self, is_id};
use crate::held_list::Kind;
use crate::snapshot::area::Area;
use crate::tree::{Files, Version};

/// A link may lead to another.
const MAX_LINK_ROUNDS: usize = 4;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Session {
    pub anchors: Anchors,
    /// Those that are not on the list by their name, such as a policy in use or the target of a hook's link.
    pub named: BTreeSet<OsString>,
    pub baseline: Files,
    /// By git folder, the commits that its refs named.
    pub tips: BTreeMap<OsString, Vec<String>>,
    /// The anchors over which the runs have a private copy, each with its inode.
    pub mounted: BTreeMap<OsString, u64>,
    /// What those copies were given.
    pub seeded: Files,
    /// What was made in the project only to have a place for a mount.
    pub placeholders: BTreeSet<OsString>,
    /// Mounted anchors that a run may have reached all the same.
    pub exposed: BTreeSet<OsString>,
    /// A run with namespaces of its own can replace a file under a mount, though not write it.
    pub has_nested_sandboxes: bool,
    /// What has been found held so far, lest a crash lose it.
    pub held: Vec<Held>,
}

/// A worktree, with its own git folder and the one that it shares.
pub(crate) struct Repository {
    pub tree: PathBuf,
    pub own: PathBuf,
    pub common: PathBuf,
}

impl Repository {
    /// `None` unless its git folder lies in the area too.
    pub(crate) fn at(area: &Area<'_>, tree: &Path) -> Option<Self> {
        let own = area.named(&resolve(&git_folder(&area.on_disk(tree))?).target);
        area.holds(&own).then(|| Self { tree: tree.into(), common: common_folder(&own).into(), own })
    }

    /// The nearest that holds `path`.
    pub(crate) fn around(area: &Area<'_>, path: &Path) -> Option<Self> {
        let mut folders = path.ancestors().skip(1).take_while(|folder| area.holds(folder));
        Self::at(area, folders.find(|folder| area.on_disk(&folder.join(".git")).exists())?)
    }

    /// Its `HEAD`, and the commits of all its refs with those of branches first.
    pub(crate) fn tips(
        &self,
        area: &Area<'_>,
        git: &dyn Fn() -> Option<Git>,
    ) -> io::Result<(Option<String>, Vec<String>)> {
        let on_disk = area.on_disk(&self.common);
        let (refs, head) = if on_disk.join("reftable").is_dir() {
            let printed = git().and_then(|git| git.repository(Some(&on_disk))?.output(&["show-ref", "--head"], ""));
            (refs::parse(&printed.unwrap_or_default()), "ref: HEAD".into())
        } else {
            let folder = unless_missing(area.open(&self.common).and_then(|(root, below)| root.at(below)))?;
            let refs = folder.as_ref().map(|folder: &Folder| refs::read(folder)).transpose()?.unwrap_or_default();
            (refs, read_text(&area.on_disk(&self.own.join("HEAD"))).unwrap_or_default())
        };
        let head = refs::resolve(&head, &refs);
        Ok((head.clone(), head.into_iter().chain(refs.into_values().filter(|id| is_id(id))).collect()))
    }
}

impl Session {
    /// `trees` are the folders that hold a `.git`, and `named` the other files that count, such as policies.
    pub(crate) fn begin(
        area: &Area<'_>,
        anchors: Anchors,
        (trees, mut named): (&[PathBuf], Vec<PathBuf>),
        places: &Places,
        git: &dyn Fn() -> Option<Git>,
    ) -> io::Result<Self> {
        let mut session = Self { baseline: collect_real(area, anchors.keys())?, anchors, ..Self::default() };
        for repository in trees.iter().filter_map(|tree| Repository::at(area, tree)) {
            let (head, tips) = repository.tips(area, git)?;
            let known = session.tips.entry(repository.common.clone().into()).or_default();
            known.extend(if known.is_empty() { tips } else { Vec::from_iter(head) });
            let on_disk = named_by_config(&area.on_disk(&repository.own), &area.on_disk(&repository.tree), places);
            named.extend(on_disk.iter().map(|path| area.named(path)));
        }
        let is_link =
            |(path, version): (&OsString, &Version)| matches!(version, Version::Link(_)).then(|| PathBuf::from(path));
        // A pointer's target is a git folder, which is found by itself.
        let is_settings =
            |path: &PathBuf| anchor_of(&session.anchors, path).is_some_and(|(_, kind)| kind != Kind::GitPointer);
        named.extend(session.baseline.iter().filter_map(is_link).filter(is_settings));
        for _ in 0..MAX_LINK_ROUNDS {
            let mut fresh = BTreeSet::new();
            for path in named.iter().flat_map(|path| leads_through(area, path)) {
                let is_covered =
                    anchor_of(&session.anchors, &path).is_some_and(|(anchor, _)| !is_in_worktrees(&path, anchor));
                let is_prose = path.extension().is_some_and(|kind| kind == "md");
                // A hook that lies at the top of a repository must not hold all of it.
                let is_too_wide = trees.iter().any(|tree| tree.starts_with(&path)) || path.ends_with(".git");
                if let Some(parent) =
                    path.parent().filter(|it| area.holds(it) && !is_covered && !is_prose && !is_too_wide)
                {
                    let folder_inode = area.stat(parent).ok().flatten().map_or(0, |stat| stat.st_ino);
                    let anchor = Anchor { kind: Kind::Settings, folder_inode, is_in_ignored_folder: false };
                    session.anchors.insert(path.clone().into(), anchor);
                    fresh.insert(path.into());
                }
            }
            let files = collect_real(area, &fresh)?;
            named = files.iter().filter_map(is_link).collect();
            session.named.extend(fresh);
            session.baseline.extend(files);
        }
        Ok(session)
    }
}

/// The links on the way, and the target.
fn leads_through(area: &Area<'_>, path: &Path) -> Vec<PathBuf> {
    let resolved = resolve(&area.on_disk(path));
    resolved.links.iter().chain([&resolved.target]).map(|path| area.named(path)).collect()
}
