//! `diff`, `undo` and `apply`, on what is stored of one run.

use std::fs;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use config::{Places, RunScope};

use super::diff::{ChangedFile, Diff, is_gits};
use super::entry::{Entry, Project, changes_folder};
use super::patch::Printer;
use super::restore::{Done, Report, Restore, is_alike};
use super::tracking::Reader;
use crate::git::config::GitConfig;
use crate::held::copies::{Copies, set};
use crate::held::files::anchor_of;
use crate::held::pending::{Held, Pending};
use crate::held::session::Session;
use crate::objects::Objects;
use crate::snapshot::area::{Area, Root};
use crate::stored;
use crate::tree::{Change, EMPTY};

#[derive(Debug, thiserror::Error)]
pub enum ChangesError {
    #[error("no run has worked in {}\n    hint: stand in the project, or name a run", .0.display())]
    NoRun(PathBuf),
    #[error(
        "there is no snapshot of run {0}\n    hint: only `doorward run` takes one, in a project that it can write, and old ones are pruned"
    )]
    Unknown(String),
    #[error("run {0} took no snapshot, so only its held changes are known")]
    NoSnapshot(String),
    #[error("run {0} is live\n    hint: end it first, as with `doorward stop {0}`")]
    Live(String),
    #[error("the run did not change {}\n    hint: `doorward diff --stat` lists what it changed", .0.display())]
    Unchanged(PathBuf),
    #[error(
        "run {0} was cut off, and what was done in the project after that counts among its changes\n    \
         hint: read `doorward diff {0}`, then name the paths to undo, or give `--force`"
    )]
    LaterWork(String),
    #[error("the run's project {} is no longer there\n    hint: move it back, or give `--force` to make that folder again", .0.display())]
    ProjectGone(PathBuf),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Which changes to undo or apply.
#[derive(Default)]
pub struct Selection {
    /// Whole paths. With none, all changes are meant.
    pub paths: Vec<PathBuf>,
    pub force: bool,
}

/// How `diff` prints.
#[derive(Clone, Copy)]
pub struct Style {
    pub is_stat: bool,
    pub is_for_a_person: bool,
    pub has_colour: bool,
}

/// What has become of one file's change.
#[derive(Clone, Copy, PartialEq)]
pub enum ChangeState {
    /// The project has the run's version.
    Applied,
    /// It has the version from before the run.
    Unapplied,
    /// It has neither.
    ChangedSince,
    /// A held change that later runs still see.
    Waiting,
    Discarded,
}

pub struct RunChanges {
    reader: Reader,
    is_live: bool,
    objects: Objects,
}

/// Without its `..`, by the names alone: what a run has left on the way must not decide what is meant.
pub fn by_names(path: &Path) -> PathBuf {
    let step = |mut path: PathBuf, part: Component<'_>| {
        if part != Component::ParentDir || !path.pop() {
            path.push(part);
        }
        path
    };
    path.components().fold(PathBuf::new(), step)
}

impl Selection {
    fn names(&self, path: &Path) -> bool {
        self.paths.iter().any(|named| path.starts_with(named))
    }

    /// To name a folder above it, such as the project, is not to name a held change.
    fn names_held(&self, held: &Held) -> bool {
        self.paths.iter().any(|named| named.starts_with(&held.anchor) && held.change.path().starts_with(named))
    }

    fn has(&self, change: &Change, project: &Path) -> bool {
        let is_on_the_way = || {
            change.after.as_ref().is_some_and(|it| it.tree().is_some())
                && self.paths.iter().any(|it| it.starts_with(change.path()))
        };
        // A folder stands for its files, as it does for git.
        let is_named = |named: &PathBuf| {
            change.path().starts_with(named)
                && (!is_gits(&change.path().join("x"), project) || is_gits(&named.join("x"), project))
        };
        self.paths.is_empty() || self.paths.iter().any(is_named) || is_on_the_way()
    }
}

impl RunChanges {
    /// With no `run`, the last of the project in which the user stands.
    pub fn find(places: &Places, run: Option<&str>) -> Result<Self, ChangesError> {
        let changes = changes_folder(places);
        let run = match run {
            Some(run) => run.to_owned(),
            None => {
                // A run may have removed `.git`, or made one, and with it moved the project's top.
                let last_in = |folder: &Path| fs::read_link(Project::at(&changes, folder).last()).ok();
                let last = last_in(&places.project).or_else(|| places.working.ancestors().find_map(last_in));
                last.ok_or_else(|| ChangesError::NoRun(places.project.clone()))?.to_string_lossy().into_owned()
            }
        };
        for project in Project::all(&changes) {
            let Some((entry, is_live)) = project.entry(&run)? else { continue };
            let places = Places { project: entry.project().into(), working: entry.project().into(), ..places.clone() };
            let (objects, run_scope) = (Objects::open(&changes)?, RunScope::of_project(&places));
            return Ok(Self { reader: Reader::new(project, entry, run_scope), is_live, objects });
        }
        Err(ChangesError::Unknown(run))
    }

    pub fn run(&self) -> &str {
        &self.reader.entry.run
    }

    pub fn has_snapshot(&self) -> bool {
        !self.reader.entry.before.is_empty()
    }

    /// Of a live run, as things are now. With `paths`, only what lies there, and no refs.
    pub fn diff(&mut self, paths: &[PathBuf]) -> io::Result<Diff> {
        if self.is_live {
            let _busy = self.reader.project.lock()?;
            match self.reader.project.entry(self.run())? {
                Some((entry, false)) => self.reader.entry = entry,
                _ => drop(self.reader.read_now(&self.objects, None, false)?),
            }
        }
        let entry = &self.reader.entry;
        let mut diff = Diff::of(entry, &self.objects)?;
        if paths.is_empty() {
            return diff.add_refs(entry, &self.objects).map(|()| diff);
        }
        let area = self.area();
        let named = Vec::from_iter(paths.iter().map(|path| area.relative(path)));
        let is_named = |path: &Path| named.iter().any(|named| path.starts_with(named));
        diff.files.retain(|file| is_named(&file.path));
        diff.folders.retain(|(path, _)| is_named(path));
        Ok(diff)
    }

    /// Whether the project lacks some of them: they are a copy's, or were undone.
    pub fn is_unapplied(&self) -> bool {
        self.reader.entry.is_unapplied
    }

    pub fn state_of(&self, file: &ChangedFile) -> io::Result<ChangeState> {
        let path = self.whole_path(file);
        if file.held {
            let is_waiting = self.waiting()?.contains(&path);
            return Ok(if is_waiting { ChangeState::Waiting } else { ChangeState::Discarded });
        }
        let now = self.area().version(&path)?;
        Ok(match file.versions.each_ref().map(|version| is_alike(version.as_ref(), now.as_ref())) {
            [_, true] => ChangeState::Applied,
            [true, _] => ChangeState::Unapplied,
            _ => ChangeState::ChangedSince,
        })
    }

    /// The whole paths of its held changes that nobody has applied or discarded.
    pub fn waiting(&self) -> io::Result<Vec<PathBuf>> {
        // No later run sees a copy's, so there is nothing to discard.
        if self.reader.entry.is_of_copy() || self.awaits_other_runs() {
            return Ok(self.reader.entry.held.iter().map(|held| held.change.path().into()).collect());
        }
        let Pending { held, replaced, .. } = Pending::read(&self.reader.project.changes)?;
        let own = held.into_values().chain(replaced).filter(|(run, held)| self.owns(run, held));
        Ok(own.map(|(_, held)| held.change.path.into()).collect())
    }

    /// Whether its held changes may not have been taken back yet.
    fn awaits_other_runs(&self) -> bool {
        self.reader.project.outlived_folder().join(self.run()).exists()
    }

    /// Whether a pending change of `run` is this one's. The last run to end has those of all under its own name.
    fn owns(&self, run: &str, held: &Held) -> bool {
        let is_same = |own: &Held| own.change.path == held.change.path && own.change.after == held.change.after;
        run == self.run() || (self.reader.entry.was_outlived && self.reader.entry.held.iter().any(is_same))
    }

    /// As a [`Selection`] takes it.
    pub fn whole_path(&self, file: &ChangedFile) -> PathBuf {
        by_names(&self.reader.entry.project().join(&file.path))
    }

    /// One file's part of the patch, for a person.
    pub fn patch_of(&self, file: &ChangedFile) -> io::Result<String> {
        let (objects, mut out) = (&self.objects, Vec::new());
        Printer { out: &mut out, objects, is_for_a_person: true, has_colour: false, uses_sha256: false, margin: "" }
            .file(file)?;
        Ok(String::from_utf8_lossy(&out).into_owned())
    }

    pub fn print(
        &self,
        diff: &Diff,
        Style { is_stat, is_for_a_person, has_colour }: Style,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let entry = &self.reader.entry;
        let uses_sha256 = GitConfig::uses_sha256(
            &entry.roots.get(1).map_or(entry.project().join(".git"), |it| it.path.clone().into()),
        );
        let mut printer = Printer { out, objects: &self.objects, is_for_a_person, has_colour, uses_sha256, margin: "" };
        if is_stat { printer.stat(diff) } else { printer.patch(diff) }
    }

    /// The project itself, and never a copy.
    fn area(&self) -> Area<'_> {
        Area {
            roots: self.reader.entry.roots.iter().map(|root| Root::at(root.path.as_ref())).collect(),
            objects: &self.objects,
        }
    }

    /// Locks the project, and reads the entry as it is under that lock.
    fn lock(&mut self) -> Result<fs::File, ChangesError> {
        let (busy, run) = (self.reader.project.lock()?, self.run().to_owned());
        match self.reader.project.entry(&run)? {
            Some((entry, false)) => self.reader.entry = entry,
            Some(_) => return Err(ChangesError::Live(run)),
            None => return Err(ChangesError::Unknown(run)),
        }
        Ok(busy)
    }

    fn save(&self, entry: &Entry) -> io::Result<()> {
        stored::write(&self.reader.project.entry_file(&entry.run), entry)
    }

    /// The paths of its held changes, from the project.
    pub fn held(&self) -> Vec<String> {
        self.reader.entry.held.iter().map(|held| self.area().shown(held.change.path())).collect()
    }

    /// The other runs of the project whose held changes still wait, if any lies in `paths`.
    pub fn others_with_held_changes(&self, paths: &[PathBuf]) -> io::Result<Vec<String>> {
        let is_meant =
            |path: &Path| self.area().holds(path) && (paths.is_empty() || paths.iter().any(|it| path.starts_with(it)));
        let all =
            Pending::read(&self.reader.project.changes)?.held.into_iter().filter(|(path, _)| is_meant(path.as_ref()));
        let runs = std::collections::BTreeSet::from_iter(all.map(|(_, (run, _))| run));
        Ok(runs.into_iter().filter(|run| run != self.run()).collect())
    }

    fn restore(&self, changes: Vec<Change>, is_forward: bool, force: bool) -> io::Result<(Report, Vec<Done>)> {
        let (Reader { project, entry, .. }, area) = (&self.reader, self.area());
        if changes.is_empty() {
            return Ok(Default::default());
        }
        // The project's own folder may have gone too.
        fs::create_dir_all(entry.project())?;
        self.objects.sync()?;
        let pairs = entry.before.iter().zip(&entry.after);
        let trees =
            pairs.map(|(before, after)| if is_forward { [*before, *after] } else { [*after, *before] }).collect();
        let (kept, git) = (project.kept_folder(&entry.run), self.reader.git());
        let copy = (is_forward && entry.is_of_copy()).then(|| Area { roots: entry.roots.clone(), ..area });
        let (report, done) = Default::default();
        let mut restore = Restore { area: &area, copy, began: entry.began, force, kept, git, report, done };
        let restored = restore.everything(changes, &trees, is_forward.then_some(&entry.run));
        self.tell_live_runs(&area, &restore.done).and(restored).map(|()| (restore.report, restore.done))
    }

    /// What the user has just put there is not the doing of a run that is live beside this one.
    fn tell_live_runs(&self, area: &Area<'_>, done: &[Done]) -> io::Result<()> {
        let project = &self.reader.project;
        if !project.has_other_runs("") {
            return Ok(());
        }
        let mut session: Session = stored::read(&project.session_file(None))?.unwrap_or_default();
        let copies = Copies::open(area, &project.held_copies())?;
        for anchor in Vec::from_iter(session.mounted.keys().cloned()) {
            copies.follow(&mut session, &anchor, &|| self.reader.git())?;
        }
        for (path, _) in done.iter().filter(|(_, version)| version.as_ref().is_none_or(|it| it.tree().is_none())) {
            let below = Path::new(path).strip_prefix(area.project()).unwrap_or(path.as_ref());
            let is_gits_own = is_gits(path.as_ref(), area.project())
                && below
                    .iter()
                    .any(|name| ["config", "config.worktree", "hooks", "commondir"].iter().any(|it| name == *it));
            if anchor_of(&session.anchors, path.as_ref()).is_some()
                || crate::held_list::is_on_the_list(below)
                || is_gits_own
            {
                set(&mut session.baseline, path, area.version(path.as_ref())?.filter(|it| it.tree().is_none()));
            }
        }
        stored::write(&project.session_file(None), &session)
    }

    fn check(&self, selection: &Selection, changes: &[Change]) -> Result<(), ChangesError> {
        let entry = &self.reader.entry;
        let was_there = entry.after.first().is_some_and(|tree| *tree != EMPTY);
        if was_there && !selection.force && !entry.project().exists() {
            return Err(ChangesError::ProjectGone(entry.project().into()));
        }
        let all = || changes.iter().chain(entry.held.iter().map(|held| &held.change));
        match selection.paths.iter().find(|path| !all().any(|change| change.path().starts_with(path))) {
            Some(path) => Err(ChangesError::Unchanged(self.area().relative(path))),
            None => Ok(()),
        }
    }

    /// Puts back what was there when the run began. Later runs no longer see its held changes.
    pub fn undo(&mut self, selection: &Selection) -> Result<Report, ChangesError> {
        let _busy = self.lock()?;
        let mut entry = self.reader.entry.clone();
        let changes = entry.changes(&self.objects)?;
        self.check(selection, &changes)?;
        if entry.has_later_work && selection.paths.is_empty() && !selection.force {
            return Err(ChangesError::LaterWork(entry.run));
        }
        let is_undone = |held: &Held| selection.paths.is_empty() || selection.names(held.change.path());
        Pending::change(&self.reader.project.changes, |pending| {
            pending.withdraw(|run, held| self.owns(run, held) && is_undone(held))
        })?;
        if !self.has_snapshot() && changes.is_empty() {
            return Err(ChangesError::NoSnapshot(entry.run));
        }
        let changes = Vec::from_iter(
            changes.iter().map(Change::reversed).filter(|change| selection.has(change, entry.project())),
        );
        // First, so that the run's version is never pruned once the project lacks it.
        if !changes.is_empty() && !entry.is_unapplied {
            entry.is_unapplied = true;
            self.save(&entry)?;
        }
        let mut report = self.restore(changes, false, selection.force)?.0;
        if entry.held.iter().any(is_undone) {
            let note = match (self.awaits_other_runs(), entry.was_outlived) {
                (true, _) => {
                    "its held changes may stay while another run of this project is live; undo it again after that"
                }
                (false, true) => "later runs no longer see its held changes",
                (false, false) => "its held changes were never in force, and later runs no longer see them",
            };
            report.notes.push(note.into());
        }
        Ok(report)
    }

    /// Takes the run's version. A held change is taken if `takes_held`, or if its path is named.
    pub fn apply(&mut self, selection: &Selection, takes_held: bool) -> Result<Report, ChangesError> {
        let _busy = self.lock()?;
        let changes = self.reader.entry.changes(&self.objects)?;
        self.check(selection, &changes)?;
        // What the project has had all along may have changed since, and that is no conflict.
        let wanted = changes
            .into_iter()
            .filter(|it| self.reader.entry.is_unapplied && selection.has(it, self.reader.entry.project()));
        let mut report = self.restore(wanted.collect(), true, selection.force)?.0;
        if selection.paths.is_empty() && report.left.is_empty() && self.reader.entry.is_unapplied {
            self.reader.entry.is_unapplied = false;
            self.save(&self.reader.entry)?;
        }
        let is_meant = |held: &Held| selection.paths.is_empty() || selection.names(held.change.path());
        report
            .add(self.take_held(|held| selection.names_held(held) || (takes_held && is_meant(held)), selection.force)?);
        report.notes.extend(self.reader.entry.warning(&self.objects).filter(|_| report.refs > 0));
        Ok(report)
    }

    /// Takes only its held changes: all of them, or those in the selection's paths.
    pub fn apply_held(&mut self, selection: &Selection) -> Result<Report, ChangesError> {
        let _busy = self.lock()?;
        Ok(self.take_held(|held| selection.paths.is_empty() || selection.names(held.change.path()), selection.force)?)
    }

    pub fn apply_named_held(&mut self, selection: &Selection) -> Result<Report, ChangesError> {
        let _busy = self.lock()?;
        Ok(self.take_held(|held| selection.names_held(held), selection.force)?)
    }

    fn take_held(&mut self, is_taken: impl Fn(&Held) -> bool, force: bool) -> io::Result<Report> {
        let mut changes =
            Vec::from_iter(self.reader.entry.held.iter().filter(|held| is_taken(held)).map(|held| held.change.clone()));
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        let (report, done) = self.restore(changes, true, force)?;
        let is_done =
            |held: &Held| done.iter().any(|(path, version)| *path == held.change.path && *version == held.change.after);
        let entry = &mut self.reader.entry;
        let applied = Vec::from_iter(entry.held.extract_if(.., |held| is_done(held)).map(|held| held.change));
        if applied.is_empty() {
            return Ok(report);
        }
        let (project, mut replaced) = (&self.reader.project, Vec::new());
        Pending::change(&project.changes, |pending| {
            let taken = Vec::from_iter(pending.held.extract_if(.., |_, (_, held)| is_done(held)).map(|it| it.0));
            replaced.extend(pending.replaced.extract_if(.., |(_, held)| taken.contains(&held.change.path)));
        })?;
        // The user has chosen a later version than theirs.
        for (run, held) in replaced {
            if let Some(mut earlier) = stored::read::<Entry>(&project.entry_file(&run))? {
                earlier.held.retain(|own| *own != held);
                stored::write(&project.entry_file(&run), &earlier)?;
            }
        }
        entry.beside.extend(applied);
        self.save(&self.reader.entry).map(|()| report)
    }
}
