//! What the state folder holds about one run's changes, and where.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use config::Places;
use config::files::{entries_of, is_present};
use serde::{Deserialize, Serialize};

use crate::held::pending::Held;
use crate::objects::{Hash, Objects, hash_of};
use crate::snapshot::area::{Area, Root};
use crate::tree::{self, Change, Version};
use crate::{locks, stored};

/// How many paths a message names.
const MAX_NAMED: usize = 10;

/// The first few, for a message.
pub fn listed(paths: impl ExactSizeIterator<Item = String>) -> String {
    let more = paths.len().saturating_sub(MAX_NAMED);
    Vec::from_iter(paths.take(MAX_NAMED).chain((more > 0).then(|| format!("and {more} more")))).join(", ")
}

const ENTRY: &str = "run-1-";
pub(crate) const SCAN: &str = "scan-1-";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub run: String,
    pub began: SystemTime,
    /// The project comes first.
    pub roots: Vec<Root>,
    /// The ignore rules that held in all of it.
    pub rules: String,
    /// A tree for each root. There is none without a snapshot, and none after until the run has ended.
    pub before: Vec<Hash>,
    pub after: Vec<Hash>,
    pub held: Vec<Held>,
    /// The changes that are not held and that the trees lack, such as those that were applied later.
    pub beside: Vec<Change>,
    /// Whether the store has the only version of the changes: they are a copy's, or were undone.
    pub is_unapplied: bool,
    /// For each listed file that another live run had changed when this began, the version that was in force.
    pub in_force: Vec<(OsString, Option<Version>)>,
    /// The held changes that git's `HEAD` has.
    pub committed: Vec<OsString>,
    /// Whether it was cut off, and somebody changed the project before that was found.
    pub has_later_work: bool,
    /// Whether another run of the project outlived it. The last to end takes back the held changes of all.
    pub was_outlived: bool,
}

impl Entry {
    pub(crate) fn new(run: &str, roots: Vec<Root>) -> Self {
        let (rules, before, after, held, beside, is_unapplied, in_force, committed, has_later_work, was_outlived) =
            Default::default();
        let (run, began) = (run.into(), SystemTime::now());
        Self {
            run,
            began,
            roots,
            rules,
            before,
            after,
            held,
            beside,
            is_unapplied,
            in_force,
            committed,
            was_outlived,
            has_later_work,
        }
    }

    pub(crate) fn warning(&self, objects: &Objects) -> Option<String> {
        let area = Area { roots: self.roots.clone(), objects };
        let waiting = self.held.iter().filter(|held| self.committed.contains(&held.change.path));
        let paths = listed(Vec::from_iter(waiting.map(|held| area.shown(held.change.path()))).into_iter());
        (!paths.is_empty()).then(|| {
            format!(
                "git's HEAD has the held version of {paths}, so `git commit -a` would now undo that\n    \
                 hint: apply it, or revert the commit, before you commit"
            )
        })
    }

    pub(crate) fn project(&self) -> &Path {
        self.roots.first().map_or(Path::new(""), |root| root.path.as_ref())
    }

    pub(crate) fn is_of_copy(&self) -> bool {
        self.roots.iter().any(|root| root.path != root.on_disk)
    }

    /// All that is not held, sorted by path.
    pub(crate) fn changes(&self, objects: &Objects) -> io::Result<Vec<Change>> {
        let mut all = std::collections::BTreeMap::new();
        for (root, (before, after)) in self.roots.iter().zip(self.before.iter().zip(&self.after)) {
            all.extend(
                tree::compare(root.path.as_ref(), [*before, *after], objects)?
                    .into_iter()
                    .map(|it| (it.path.clone(), it)),
            );
        }
        for (path, version) in &self.in_force {
            all.get_mut(path).into_iter().for_each(|change| change.before.clone_from(version));
        }
        // Where another run was live, a tree has a held version that was still in place.
        for Held { change: held, .. } in &self.held {
            if all.get(&held.path).is_some_and(|it| it.after == held.after || it.before == held.after) {
                all.remove(&held.path);
            }
        }
        for change in &self.beside {
            all.entry(change.path.clone()).or_insert_with(|| change.clone()).after.clone_from(&change.after);
        }
        Ok(all.into_values().filter(|change| change.before != change.after).collect())
    }
}

/// The folder of one project among the changes.
#[derive(Clone)]
pub(crate) struct Project {
    /// That of all projects.
    pub changes: PathBuf,
    key: String,
}

pub(crate) fn changes_folder(places: &Places) -> PathBuf {
    config::paths::resolve(&places.state).target.join("changes")
}

/// An entry of a run that has not been closed.
pub(crate) struct OpenEntry {
    pub project: Project,
    pub file: PathBuf,
}

impl OpenEntry {
    pub(crate) fn all(changes: &Path) -> impl Iterator<Item = Self> {
        entries_of(&changes.join("open")).filter_map(|entry| {
            let key = entry.file_name().to_str()?.split_once('-')?.0.to_owned();
            Some(Self { project: Project { changes: changes.into(), key }, file: entry.path() })
        })
    }

    /// Its supervisor holds it locked.
    pub(crate) fn is_live(&self) -> bool {
        File::open(&self.file).is_ok_and(|file| file.try_lock_shared().is_err())
    }
}

impl Project {
    pub(crate) fn at(changes: &Path, project: &Path) -> Self {
        Self { changes: changes.into(), key: hex::encode(&hash_of(project.as_os_str().as_encoded_bytes())[..16]) }
    }

    pub(crate) fn all(changes: &Path) -> impl Iterator<Item = Self> {
        let keys = entries_of(&changes.join("projects")).filter_map(|entry| entry.file_name().into_string().ok());
        keys.map(|key| Self { changes: changes.into(), key })
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.changes.join("projects").join(&self.key)
    }

    /// Held while doorward reads or changes the project.
    pub(crate) fn lock(&self) -> io::Result<File> {
        locks::exclusive(&self.folder().join("busy"))
    }

    pub(crate) fn entry_file(&self, run: &str) -> PathBuf {
        self.folder().join(format!("{ENTRY}{run}"))
    }

    /// A run on a copy shares nothing with the project's other runs.
    pub(crate) fn open_file(&self, run: &str, is_of_copy: bool) -> PathBuf {
        self.changes.join("open").join(format!("{}-{}-{run}", self.key, if is_of_copy { "copy" } else { "1" }))
    }

    /// Whether runs other than `run` work in the project itself, or did and have not been closed.
    pub(crate) fn has_other_runs(&self, run: &str) -> bool {
        let (own, start) = (self.open_file(run, false), format!("{}-1-", self.key));
        entries_of(&self.changes.join("open"))
            .any(|it| it.file_name().to_string_lossy().starts_with(&start) && it.path() != own)
    }

    /// It has a file for each run that has ended, and whose held changes the last live one has yet to take back.
    pub(crate) fn outlived_folder(&self) -> PathBuf {
        self.folder().join("outlived")
    }

    pub(crate) fn copy_folder(&self, run: &str) -> PathBuf {
        self.changes.join("copies").join(run)
    }

    pub(crate) fn session_file(&self, copy_of: Option<&str>) -> PathBuf {
        copy_of.map_or_else(|| self.folder(), |run| self.copy_folder(run)).join("session-1")
    }

    /// The private copies of the held files.
    pub(crate) fn held_copies(&self) -> PathBuf {
        self.folder().join("copies")
    }

    /// What `undo` and `apply` have taken out of the project, and the store does not hold.
    pub(crate) fn kept_folder(&self, run: &str) -> PathBuf {
        self.folder().join(format!("kept-{run}"))
    }

    pub(crate) fn last(&self) -> PathBuf {
        self.folder().join("last")
    }

    /// With whether it is still open.
    pub(crate) fn entry(&self, run: &str) -> io::Result<Option<(Entry, bool)>> {
        for (file, is_open) in
            [(self.open_file(run, false), true), (self.open_file(run, true), true), (self.entry_file(run), false)]
        {
            if let Some(entry) = stored::read(&file)? {
                return Ok(Some((entry, is_open)));
            }
        }
        Ok(None)
    }

    /// Those of the runs that have ended.
    pub(crate) fn entries(&self) -> io::Result<Vec<Entry>> {
        let files = entries_of(&self.folder()).filter(|entry| entry.file_name().to_string_lossy().starts_with(ENTRY));
        files.filter_map(|file| stored::read(&file.path()).transpose()).collect()
    }

    /// What exists only in the state folder, in words.
    pub(crate) fn only_here(&self, entry: &Entry) -> Option<&'static str> {
        match entry {
            Entry { is_unapplied: true, .. } if entry.is_of_copy() => Some("the work in its copy"),
            Entry { is_unapplied: true, .. } => Some("changes that were undone"),
            _ if !entry.held.is_empty() => Some("held changes"),
            _ if is_present(&self.copy_folder(&entry.run)) => Some("ignored or very large files in its copy"),
            _ => is_present(&self.kept_folder(&entry.run)).then_some("files that `--force` overwrote"),
        }
    }
}
