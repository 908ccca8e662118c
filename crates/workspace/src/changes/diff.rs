//! A run's changes as a person reads them: files and refs, and not git's own files.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::entry::Entry;
use crate::git::refs::{self, Refs};
use crate::objects::{Objects, hash_of};
use crate::snapshot::area::Area;
use crate::tree::{Change, EMPTY, Version};

/// The record names so many files, and as many refs.
const MAX_NAMED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

#[derive(Serialize)]
pub struct ChangedFile {
    /// From the project.
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    pub change: ChangeKind,
    pub held: bool,
    #[serde(skip)]
    pub(super) versions: [Option<Version>; 2],
}

#[derive(Serialize)]
pub struct ChangedRef {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Diff {
    pub files: Vec<ChangedFile>,
    pub refs: Vec<ChangedRef>,
    /// What has changed of a folder itself.
    #[serde(skip)]
    pub(super) folders: Vec<(PathBuf, String)>,
    #[serde(skip)]
    has_snapshot: bool,
}

/// What the record says of them.
#[derive(Default)]
pub struct Summary {
    /// How many were added, modified and deleted. `None` without a snapshot.
    pub counts: Option<[u64; 3]>,
    pub held: Vec<String>,
    /// The first of those that are not held.
    pub files: Vec<record::ChangedPath>,
    pub refs: Vec<String>,
    pub changed_refs: u64,
    /// The ignored folders that are gone, and that no snapshot has.
    pub lost: Vec<String>,
    /// Of the list of paths and contents.
    pub digest: String,
}

fn as_text<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// Whether it is one of git's own files.
pub(super) fn is_gits(path: &Path, project: &Path) -> bool {
    path.strip_prefix(project)
        .map_or(true, |below| below.parent().is_some_and(|it| it.iter().any(|name| name == ".git")))
}

impl Diff {
    /// It has no refs yet.
    pub(super) fn of(entry: &Entry, objects: &Objects) -> io::Result<Self> {
        let area = Area { roots: entry.roots.clone(), objects };
        let mut diff = Self { has_snapshot: !entry.before.is_empty(), ..Self::default() };
        let is_shown =
            |it: &&Change| !is_gits(it.path(), entry.project()) || entry.beside.iter().any(|own| own.path == it.path);
        entry.changes(objects)?.iter().filter(is_shown).for_each(|change| diff.add(&area, change, false));
        entry.held.iter().for_each(|held| diff.add(&area, &held.change, true));
        Ok(diff)
    }

    fn add(&mut self, area: &Area<'_>, change: &Change, held: bool) {
        let path = area.relative(change.path());
        let remark = match (&change.before, &change.after) {
            (Some(Version::Folder { mode: old, .. }), Some(Version::Folder { mode: new, .. })) => {
                return self.folders.extend((old != new).then(|| (path, format!("has mode {new:o}, and had {old:o}"))));
            }
            (_, Some(Version::Folder { is_ignored: true, .. })) => Some("is new, and ignored"),
            (None, Some(Version::Folder { tree: EMPTY, .. })) => Some("is new, and empty"),
            (Some(Version::Folder { tree: EMPTY, is_ignored: false, .. }), None) => Some("was empty, and is gone"),
            _ => None,
        };
        self.folders.extend(remark.map(|remark| (path.clone(), remark.into())));
        // A folder is listed only if the files in it are not.
        let is_listed = |version: &Version, is_before: bool| match version {
            Version::Folder { is_ignored, .. } => path.ends_with(".git") || (*is_ignored && is_before),
            _ => true,
        };
        let versions = [
            change.before.clone().filter(|it| is_listed(it, true)),
            change.after.clone().filter(|it| is_listed(it, false)),
        ];
        let change = match &versions {
            [None, None] => return,
            [None, _] => ChangeKind::Added,
            [_, None] => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        self.files.push(ChangedFile { path, change, held, versions });
    }

    pub(super) fn add_refs(&mut self, entry: &Entry, objects: &Objects) -> io::Result<()> {
        let (place, folder) = if entry.roots.len() > 1 { (1, "") } else { (0, ".git") };
        let (Some(before), Some(after)) = (entry.before.get(place), entry.after.get(place)) else { return Ok(()) };
        let [before, after]: [io::Result<Refs>; 2] =
            [before, after].map(|tree| refs::in_snapshot(*tree, folder.as_ref(), objects));
        let (before, after) = (before?, after?);
        let names = std::collections::BTreeSet::from_iter(before.keys().chain(after.keys()));
        let changed = names.into_iter().map(|name| (name, before.get(name).cloned(), after.get(name).cloned()));
        let changed = changed.filter(|(_, old, new)| old != new);
        self.refs = changed
            .map(|(name, old, new)| ChangedRef { name: OsStr::to_string_lossy(name).into(), old, new })
            .collect();
        Ok(())
    }

    pub(super) fn summary(&self) -> Summary {
        let count = |kind| self.files.iter().filter(|file| file.change == kind && !file.held).count() as u64;
        let named = |file: &ChangedFile| record::ChangedPath {
            path: file.path.to_string_lossy().into(),
            change: record::plain(&serde_json::json!(file.change)),
        };
        let mut list = Vec::new();
        for file in &self.files {
            let contents = file.versions.each_ref().map(|version| match version {
                Some(Version::File { hash, mode, .. }) => format!("{mode:o}:{}", hex::encode(hash)),
                Some(Version::Link(target)) => format!("link:{}", hex::encode(hash_of(target.as_encoded_bytes()))),
                Some(_) => "other".into(),
                None => "none".into(),
            });
            list.extend(format!("{} {} {} ", u8::from(file.held), contents[0], contents[1]).bytes());
            list.extend(file.path.as_os_str().as_encoded_bytes().iter().chain(&[0]));
        }
        let names = |is_wanted: fn(&&ChangedFile) -> bool| {
            self.files.iter().filter(is_wanted).map(|file| record::inert(&file.path.to_string_lossy())).collect()
        };
        let counts =
            self.has_snapshot.then(|| [ChangeKind::Added, ChangeKind::Modified, ChangeKind::Deleted].map(count));
        Summary {
            counts,
            held: names(|file| file.held),
            lost: names(|file| {
                matches!(file.versions[0], Some(Version::Folder { is_ignored: true, .. })) && !file.held
            }),
            changed_refs: self.refs.len() as u64,
            files: self.files.iter().filter(|file| !file.held).take(MAX_NAMED).map(named).collect(),
            refs: self.refs.iter().take(MAX_NAMED).map(|it| it.name.clone()).collect(),
            digest: format!("sha256:{}", hex::encode(hash_of(&list))),
        }
    }
}
