//! Compares the listed files with what they were, gives the project what passes, and takes back what is held.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use config::Places;

use super::copies::{Copies, is_in_removed_folder, is_marked_removed, merge_config, set};
use super::files::{Anchors, anchor_of, below, collect_real};
use super::judge::{Edit, Judge, forget_accepted};
use super::pending::{Held, Pending};
use super::session::{Repository, Session};
use crate::git::command::Git;
use crate::git::keys::Editor;
use crate::held_list::Kind;
use crate::snapshot::area::{Area, remove_empty_folders};
use crate::tree::{Change, Files, Version};

/// What a scan has found after the run.
pub(crate) struct Found {
    pub anchors: Anchors,
    /// The folders that hold a `.git`.
    pub trees: Vec<PathBuf>,
    /// By inode, the folders that a run has removed and that stayed for the sake of a mount.
    pub removed: HashMap<u64, PathBuf>,
}

#[derive(Default)]
pub(crate) struct Verdicts {
    pub held: Vec<Held>,
    /// What passes, and is still only in a private copy.
    pub passed: Vec<Change>,
    /// What the project must be given to be rid of the held changes that it has.
    put_back: Vec<Change>,
    /// The listed folders and files that the run has removed whole.
    removed: Vec<PathBuf>,
    /// The paths of the held changes that git's `HEAD` has.
    pub committed: Vec<PathBuf>,
    /// What the pending changes are after these.
    pending: Pending,
}

pub(crate) struct Settlement<'a> {
    pub area: &'a Area<'a>,
    pub places: &'a Places,
    /// The folder of all changes in the state folder, and that of this project's copies.
    pub changes: &'a Path,
    pub copies: &'a Path,
    pub git: &'a dyn Fn() -> Option<Git>,
}

fn moved(files: &Files, from: &Path, to: &Path) -> Files {
    let rename =
        |path: &OsString| to.join(Path::new(path).strip_prefix(from).unwrap_or(to)).components().collect::<PathBuf>();
    below(files, from).map(|(path, version)| (rename(path).into(), version.clone())).collect()
}

impl Settlement<'_> {
    /// Changes nothing.
    pub(crate) fn judge(&self, session: &Session, found: &Found) -> io::Result<Verdicts> {
        let mut verdicts = Verdicts { pending: Pending::read(self.changes)?, ..Verdicts::default() };
        forget_accepted(self.area, session, &mut verdicts.pending);
        // What is left of a removed git folder no longer looks like one to a scan.
        let left = session.anchors.iter().filter_map(|(path, anchor)| {
            Some((found.removed.get(&anchor.folder_inode)?.join(Path::new(path).file_name()?).into(), *anchor))
        });
        let present = Anchors::from_iter(left.chain(found.anchors.clone()));
        let mut anchors = session.anchors.clone();
        anchors.extend(present.clone());
        let real = session.without_placeholders(collect_real(self.area, anchors.keys())?);
        let mut baseline = session.baseline.clone();
        // A run of another worktree may have had a held change in place when these began.
        for (path, (_, held)) in
            verdicts.pending.held.iter().filter(|(path, _)| real.get(*path) != session.baseline.get(*path))
        {
            if baseline.get(path) == held.change.after.as_ref() && real.get(path) == held.change.before.as_ref() {
                set(&mut baseline, path, held.change.before.clone());
            }
        }

        // A folder that has moved has taken its settings along, and any mount over them.
        let by_folder = HashMap::<_, _>::from_iter(
            present.iter().map(|(path, it)| ((it.folder_inode, Path::new(path).file_name()), path)),
        );
        let copies = (!session.mounted.is_empty()).then(|| Copies::open(self.area, self.copies)).transpose()?;
        let (mut seeded, mut copied, mut out_of_reach) = (Files::new(), Files::new(), BTreeSet::new());
        for (path, anchor) in session.anchors.iter().map(|(path, anchor)| (Path::new(path), anchor)) {
            let now = by_folder.get(&(anchor.folder_inode, path.file_name())).map_or(path, Path::new);
            let is_mounted = session.mounted.contains_key(path.as_os_str());
            if now != path && !session.anchors.contains_key(now.as_os_str()) {
                let files = moved(&session.baseline, path, now);
                if is_mounted || below(&real, now).eq(files.iter()) {
                    baseline.extend(files);
                }
            }
            let Some(copies) = copies.as_ref().filter(|_| is_mounted) else { continue };
            seeded.extend(moved(&session.seeded, path, now));
            copied.extend(moved(&copies.read(path, anchor.kind)?, path, now));
            verdicts.removed.extend(copies.is_removed(path, anchor.kind)?.then(|| now.to_owned()));
            out_of_reach.extend((now == path && session.is_out_of_reach(self.area, path)?).then_some(path));
        }

        let differing = |one: &Files, other: &Files| {
            BTreeSet::from_iter(one.keys().chain(other.keys()).filter(|it| one.get(*it) != other.get(*it)).cloned())
        };
        let is_the_users = |path: &Path| {
            path.ancestors().any(|it| out_of_reach.contains(it) && !super::files::is_in_worktrees(path, it))
        };
        let in_place =
            Vec::from_iter(differing(&baseline, &real).into_iter().filter(|path| !is_the_users(path.as_ref())));
        let in_copies = differing(&seeded, &copied);
        let mut tips = Vec::new();
        for repository in found.trees.iter().filter_map(|tree| Repository::at(self.area, tree)) {
            let now = repository.tips(self.area, self.git)?.1;
            let known = BTreeSet::from_iter(session.tips.get(repository.common.as_os_str()).into_iter().flatten());
            tips.extend(now.iter().any(|tip| !known.contains(tip)).then_some((repository, now)));
        }
        if in_place.is_empty() && in_copies.is_empty() && tips.is_empty() {
            return Ok(verdicts);
        }

        let (git, pending) = ((self.git)(), verdicts.pending.clone());
        let (histories, heads) = (HashMap::new(), HashMap::new());
        let mut judge = Judge {
            area: self.area,
            session,
            pending: &pending,
            places: self.places,
            git: git.as_ref(),
            histories,
            heads,
        };
        let mut settled = real.clone();
        for (path, is_in_place) in
            in_place.iter().map(|path| (path, true)).chain(in_copies.iter().map(|path| (path, false)))
        {
            let Some((anchor, kind)) = anchor_of(&anchors, path.as_ref()) else { continue };
            let base = baseline.get(path);
            let (before, after, without) = match is_in_place {
                true => (base, real.get(path), base),
                false => (seeded.get(path), copied.get(path), settled.get(path)),
            };
            let [wanted, mut whole] =
                judge.judge(&Edit { path: path.as_ref(), anchor, kind, before, base, after, real: without })?;
            // A run without a private copy has not seen the keys that are held already, and they stay held.
            match pending.held.get(path).filter(|_| is_in_place && kind == Kind::GitConfig) {
                Some(_) if wanted == whole => {}
                Some((_, Held { change, .. })) => {
                    let versions = [change.before.as_ref(), change.after.as_ref(), whole.as_ref()];
                    whole = merge_config(self.area, git.as_ref().and_then(Editor::new), versions)?.or(whole);
                }
                None => drop(verdicts.pending.held.remove(path)),
            }
            if wanted != whole {
                verdicts
                    .committed
                    .extend(judge.is_committed(path.as_ref(), whole.as_ref(), wanted.as_ref())?.then(|| path.into()));
                let change = Change { path: path.clone(), before: wanted.clone(), after: whole };
                verdicts.held.push(Held { change, anchor: anchor.into(), kind });
            }
            if wanted.as_ref() != settled.get(path) {
                let change = Change { path: path.clone(), before: settled.get(path).cloned(), after: wanted.clone() };
                if is_in_place { &mut verdicts.put_back } else { &mut verdicts.passed }.push(change);
                set(&mut settled, path, wanted);
            }
        }
        tips.into_iter().for_each(|(repository, tips)| judge.note_brought(&repository, tips, &mut verdicts.pending));
        Ok(verdicts)
    }

    /// Returns whether it has changed the project. What fails is added to `notes`.
    pub(crate) fn carry_out(&self, session: &Session, verdicts: &mut Verdicts, notes: &mut Vec<String>) -> bool {
        let in_place = BTreeSet::from_iter(verdicts.put_back.iter().map(|change| change.path.clone()));
        let all = Vec::from_iter(verdicts.put_back.drain(..).chain(verdicts.passed.drain(..)));
        let (removals, writes): (Vec<_>, Vec<_>) = all.iter().partition(|change| change.after.is_none());
        for change in removals.iter().chain(&writes) {
            let has_no_copy = matches!(change.before, Some(Version::NotKept { .. }));
            let put = || self.area.put(change.path(), change.after.as_ref());
            // A rename needs no room, so a held change is out of force even on a full disk.
            let outcome = if has_no_copy { self.set_aside(change.path(), notes).and_then(|()| put()) } else { put() };
            if let Err(error) = outcome {
                let is_held = in_place.contains(&change.path);
                let is_in_force =
                    is_held && change.before.is_some() && !has_no_copy && self.set_aside(change.path(), notes).is_err();
                let state = if is_in_force { "; the run's version is still there" } else { "" };
                notes.push(format!("cannot write {}: {error}{state}", self.area.shown(change.path())));
            }
        }
        // What holds nothing any more goes too. What stays is harmless.
        let made = verdicts
            .held
            .iter()
            .map(|held| Path::new(&held.anchor))
            .filter(|it| !session.anchors.contains_key(it.as_os_str()));
        let removed = verdicts.removed.iter().map(PathBuf::as_path).chain(made);
        let mut has_removed = false;
        for path in session.placeholders.iter().rev().map(Path::new).chain(removed) {
            has_removed |= self.remove_if_empty(path, session.placeholders.contains(path.as_os_str())).is_ok();
        }
        for folder in verdicts
            .removed
            .iter()
            .flat_map(|path| path.ancestors().skip(1).take_while(|it| *it != self.area.project()))
        {
            if is_in_removed_folder(folder)
                || self.area.stat(folder).is_ok_and(|it| it.is_some_and(|it| is_marked_removed(&it)))
            {
                has_removed |= self.remove_if_empty(folder, false).is_ok();
            }
        }
        has_removed || !all.is_empty()
    }

    fn remove_if_empty(&self, path: &Path, may_be_a_file: bool) -> io::Result<()> {
        let (folder, name) = self.area.parent_of(path)?;
        match folder.stat(name)? {
            Some(stat) if may_be_a_file && !super::files::is_folder(&stat) && stat.st_size == 0 => folder.unlink(name),
            _ => remove_empty_folders(&folder, name, 8),
        }
    }

    fn set_aside(&self, path: &Path, notes: &mut Vec<String>) -> io::Result<()> {
        let (folder, name) = self.area.parent_of(path)?;
        let aside = OsString::from_iter([name, format!(".doorward-held-{}", record::new_id()?).as_ref()]);
        folder.rename(name, &aside)?;
        notes.push(format!(
            "the run's {} is now {}",
            self.area.shown(path),
            self.area.shown(&path.with_file_name(aside))
        ));
        Ok(())
    }

    /// Lets later runs see the held changes, unless `run` is `None`, and keeps what was brought in from passing.
    pub(crate) fn remember(&self, verdicts: &Verdicts, run: Option<&str>, before: &Pending) -> io::Result<()> {
        if verdicts.pending == *before && verdicts.held.is_empty() {
            return Ok(());
        }
        // Only what differs is written, since runs of other projects share the file.
        Pending::change(self.changes, |pending| {
            let now = &verdicts.pending;
            pending.unread.extend(now.unread.iter().cloned());
            for common in now
                .brought
                .keys()
                .chain(before.brought.keys())
                .filter(|it| now.brought.get(*it) != before.brought.get(*it))
            {
                let (was, is) = (
                    before.brought.get(common).cloned().unwrap_or_default(),
                    now.brought.get(common).cloned().unwrap_or_default(),
                );
                let brought = pending.brought.entry(common.clone()).or_default();
                brought.retain(|entry| !was.contains(entry));
                brought.extend(is);
            }
            if let Some(run) = run {
                let is_held_anew = BTreeSet::from_iter(verdicts.held.iter().map(|held| &held.change.path));
                pending.held.retain(|path, _| {
                    now.held.contains_key(path) || !before.held.contains_key(path) || is_held_anew.contains(path)
                });
                verdicts.held.iter().for_each(|held| pending.add(run, held));
            }
        })
    }
}
