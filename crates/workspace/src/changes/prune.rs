//! Keeps the store of snapshots within its limit, and removes a run's with the run.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use config::Places;
use config::files::entries_of;

use super::entry::{Entry, OpenEntry, Project, SCAN, changes_folder};
use crate::folder::{Folder, split, unless_missing};
use crate::held::pending::Pending;
use crate::held::session::Session;
use crate::objects::{Hash, LIMIT, Objects};
use crate::stored;
use crate::tree::{self, EMPTY, Version};

pub(super) fn remove(folder: &Path) -> io::Result<()> {
    let (parent, name) = split(folder)?;
    unless_missing(Folder::open(parent).and_then(|parent| parent.remove_all(name))).map(drop)
}

fn forget(project: &Project, run: &str) -> io::Result<()> {
    [project.copy_folder(run), project.kept_folder(run), project.entry_file(run)]
        .iter()
        .try_for_each(|path| remove(path))?;
    Pending::change(&project.changes, |pending| pending.withdraw(|own, _| own == run))
}

/// The contents that are still needed, and the room that they take.
struct Marks<'a> {
    objects: &'a Objects,
    wanted: HashSet<Hash>,
    size: u64,
}

impl Marks<'_> {
    fn add(&mut self, versions: impl IntoIterator<Item = Version>) -> io::Result<()> {
        let mut unread = Vec::from_iter(versions);
        while let Some(version) = unread.pop() {
            match version {
                Version::File { hash, size, .. } if self.wanted.insert(hash) => {
                    self.size += size.next_multiple_of(4096)
                }
                // What a damaged tree names cannot be restored anyway.
                Version::Folder { tree, .. } if self.wanted.insert(tree) => {
                    unread.extend(tree::read(Some(tree), self.objects).unwrap_or_default().into_values());
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_entry(&mut self, project: &Project, entry: &Entry) -> io::Result<()> {
        let trees = entry.before.iter().chain(&entry.after).map(|tree| Version::Folder {
            tree: *tree,
            mode: 0,
            is_ignored: false,
        });
        let changes = entry.held.iter().map(|held| &held.change).chain(&entry.beside);
        self.add(entry.in_force.iter().filter_map(|(_, version)| version.clone()))?;
        self.add(trees.chain(changes.flat_map(|change| change.versions().cloned())))?;
        let session: Option<Session> = stored::read(&project.session_file(entry.is_of_copy().then_some(&entry.run)))?;
        let Some(Session { baseline, seeded, held, .. }) = session else { return Ok(()) };
        let held = held.iter().flat_map(|held| held.change.versions().cloned());
        self.add(baseline.into_values().chain(seeded.into_values()).chain(held))
    }
}

/// Removes what no run needs, and the oldest snapshots beyond `room`. Returns how many of those went, or `None` if the
/// store is in use.
fn collect(changes: &Path, room: u64) -> io::Result<Option<usize>> {
    let Some(objects) = Objects::open_alone(changes)? else { return Ok(None) };
    let (mut marks, mut others, mut removed) =
        (Marks { objects: &objects, wanted: [EMPTY].into(), size: 0 }, Vec::new(), 0);
    for open in OpenEntry::all(changes) {
        stored::read(&open.file)?.iter().try_for_each(|entry| marks.add_entry(&open.project, entry))?;
    }
    marks.add(Pending::read(changes)?.held.values().flat_map(|(_, held)| held.change.versions().cloned()))?;
    for project in Project::all(changes) {
        for entry in project.entries()? {
            match project.only_here(&entry) {
                Some(_) => marks.add_entry(&project, &entry)?,
                None => others.push((project.clone(), entry)),
            }
        }
    }
    others.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.began));
    for (place, (project, entry)) in others.iter().enumerate() {
        // The newest stays, since it may be what the user is about to undo.
        if marks.size < room || place == 0 {
            marks.add_entry(project, entry)?;
        } else {
            forget(project, &entry.run)?;
            removed += 1;
        }
    }
    // A scan's file begins with its tree, and trusts that all of that is in the store.
    let scans = Project::all(changes).flat_map(|project| entries_of(&project.folder()));
    for file in scans.filter(|file| file.file_name().to_string_lossy().starts_with(SCAN)) {
        let mut tree = EMPTY;
        if File::open(file.path())?.read_exact(&mut tree).is_err() || !marks.wanted.contains(&tree) {
            fs::remove_file(file.path())?;
        }
    }
    objects.keep_only(&marks.wanted).map(|()| Some(removed))
}

/// Returns what to tell the user.
pub(super) fn keep_within_limit(changes: &Path) -> io::Result<Option<String>> {
    let limit = Objects::limit().map_err(|error| io::Error::other(error.to_string()))?;
    let size = Objects::size_in(changes);
    // What must stay may fill it, and is not searched again at every start.
    let last: u64 = fs::read_to_string(changes.join("collected")).ok().and_then(|it| it.parse().ok()).unwrap_or(0);
    if size <= limit / 4 * 3 || (last <= size && size - last < limit / 20) {
        return Ok(None);
    }
    let Some(removed) = collect(changes, limit / 2)? else { return Ok(None) };
    fs::write(changes.join("collected"), Objects::size_in(changes).to_string())?;
    Ok((removed > 0).then(|| format!("removed the snapshots of the {removed} oldest runs, to stay within {LIMIT}")))
}

/// The snapshots of the runs that are being pruned.
pub struct Snapshots(Vec<Project>);

impl Snapshots {
    pub fn open(places: &Places) -> Self {
        Self(Project::all(&changes_folder(places)).collect())
    }

    fn project_of(&self, run: &str) -> Option<&Project> {
        self.0.iter().find(|project| project.entry_file(run).exists())
    }

    /// The run's work that exists nowhere else, in words.
    pub fn only_here(&self, run: &str) -> io::Result<Option<&'static str>> {
        let Some(project) = self.project_of(run) else { return Ok(None) };
        Ok(stored::read(&project.entry_file(run))?.and_then(|entry| project.only_here(&entry)))
    }

    pub fn forget(&self, run: &str) -> io::Result<()> {
        self.project_of(run).map_or(Ok(()), |project| forget(project, run))
    }

    /// Frees the room of those that were forgotten. Returns false if the store is in use.
    pub fn free_room(self) -> io::Result<bool> {
        self.0.first().map_or(Ok(true), |project| Ok(collect(&project.changes, u64::MAX)?.is_some()))
    }
}
