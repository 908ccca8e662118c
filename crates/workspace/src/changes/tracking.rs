//! The start and the end of a run's changes. If its supervisor dies, the next command makes the end.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use config::files::{make_private_folder, read_text};
use config::{Places, RunScope, Stamp};
use sandbox::lock;

use super::copy;
use super::diff::{Diff, Summary};
use super::entry::{Entry, OpenEntry, Project, SCAN, changes_folder, listed};
use super::prune::{self, remove};
use crate::folder::{Folder, unless_missing};
use crate::git::command::Git;
use crate::git::folders::excludes_of;
use crate::held::copies::{Copies, is_in_removed_folder};
use crate::held::files::{Anchors, add_anchors, collect_real};
use crate::held::pending::Pending;
use crate::held::session::Session;
use crate::held::settle::{Found, Settlement};
use crate::objects::{LIMIT, Objects};
use crate::snapshot::area::{Area, MAX_FILE, Root};
use crate::snapshot::scan::{Progress, Scan, Scanner};
use crate::stored;
use crate::tree::{Change, Version};

pub(crate) struct Request<'a> {
    pub run: &'a str,
    pub run_scope: &'a RunScope,
    /// The project, and the git folder of a linked worktree.
    pub roots: &'a [PathBuf],
    /// The held files that are not on the list by their names.
    pub named: Vec<PathBuf>,
    pub takes_snapshot: bool,
    pub copies: bool,
    pub has_mounts: bool,
    pub has_nested_sandboxes: bool,
    /// Picks the held files that the policy protects, and that so get no private copy.
    pub is_fixed: &'a dyn Fn(&Path) -> bool,
    pub progress: Progress<'a>,
}

pub struct Tracking {
    reader: Reader,
    scans: Vec<Scan>,
    pub(crate) session: Session,
    /// The stamps of the mounted files' originals, at the last look.
    seen: Mutex<Vec<Vec<Option<Stamp>>>>,
    /// The open entry. Its lock says that the run is live.
    open: Mutex<Option<File>>,
}

/// What the person and the record are told at the end.
#[derive(Default)]
pub struct Outcome {
    pub summary: Summary,
    pub notes: Vec<String>,
}

/// Reads the project as one run's entry calls for.
pub(super) struct Reader {
    pub project: Project,
    pub entry: Entry,
    pub run_scope: RunScope,
    /// Whether its copy holds work that no snapshot does.
    needs_its_copy: bool,
    /// When a run that was cut off was last seen alive.
    last_alive: Option<SystemTime>,
}

fn own_folders(places: &Places) -> [PathBuf; 2] {
    [&places.state, &places.settings].map(|folder| config::paths::resolve(folder).target)
}

impl Reader {
    pub(super) fn new(project: Project, entry: Entry, run_scope: RunScope) -> Self {
        Self { project, entry, run_scope, needs_its_copy: false, last_alive: None }
    }

    pub(super) fn git(&self) -> Option<Git> {
        Git::find(&self.run_scope, &self.project.changes)
    }

    fn session_file(&self) -> PathBuf {
        self.project.session_file(self.entry.is_of_copy().then_some(&self.entry.run))
    }

    fn cache_file(&self, place: usize, keeps_files: bool) -> PathBuf {
        self.project.folder().join(format!("{SCAN}{place}{}", if keeps_files { "" } else { "-folders" }))
    }

    /// One that cannot be read only makes the scan slower.
    fn cached(&self, keeps_files: bool) -> Vec<Scan> {
        let read = |place| {
            stored::read(&self.cache_file(place, keeps_files)).ok().flatten().filter(|_| !self.entry.is_of_copy())
        };
        (0..self.entry.roots.len()).map(|place| read(place).unwrap_or_default()).collect()
    }

    fn cache(&self, scans: &[Scan], keeps_files: bool) {
        for (place, scan) in scans.iter().enumerate().filter(|(_, scan)| scan.is_new && !self.entry.is_of_copy()) {
            let _ = stored::write(&self.cache_file(place, keeps_files), scan);
        }
    }

    fn scan(
        &self,
        objects: &Objects,
        (last, first): (&[Scan], &[Scan]),
        keeps_files: bool,
        progress: Progress<'_>,
    ) -> io::Result<Vec<Scan>> {
        let own = own_folders(&self.run_scope.places);
        let scan = |(place, (root, last)): (usize, (&Root, &Scan))| {
            let skipped =
                Vec::from_iter(own.iter().filter_map(|it| it.strip_prefix(&root.path).ok()).map(Path::to_owned));
            let (root, is_git_folder, rules) = (root.on_disk.as_ref(), place > 0, &self.entry.rules);
            Scanner { root, objects, keeps_files, is_git_folder, rules, skipped: &skipped, progress }
                .scan(last, first.get(place))
        };
        self.entry.roots.iter().zip(last).enumerate().map(scan).collect()
    }

    fn found(&self, scans: &[Scan], keeps_files: bool) -> Found {
        let (mut anchors, mut trees, mut removed) = (Anchors::new(), Vec::new(), HashMap::new());
        for (root, scan) in self.entry.roots.iter().map(|root| Path::new(&root.path)).zip(scans) {
            add_anchors(&mut anchors, root, scan, keeps_files);
            let repositories = scan.listings.iter().filter(|listing| listing.is_repository);
            trees.extend(repositories.map(|listing| root.join(&listing.path).components().collect::<PathBuf>()));
            let left = scan.listings.iter().filter(|listing| is_in_removed_folder(listing.path.as_ref()));
            removed.extend(left.map(|listing| (listing.inode, root.join(&listing.path))));
        }
        Found { anchors, trees, removed }
    }

    /// Fills in the entry as the project is now. With `settles`, the held changes are taken out of it first.
    pub(super) fn read_now(
        &mut self,
        objects: &Objects,
        first: Option<&[Scan]>,
        settles: bool,
    ) -> io::Result<Vec<String>> {
        let (keeps_files, mut notes) = (!self.entry.before.is_empty(), Vec::new());
        let stored_scans = match first {
            Some(_) => None,
            None => Some((
                self.cached(keeps_files),
                self.entry.before.iter().map(|tree| Scan::of_tree(*tree, objects)).collect::<io::Result<Vec<_>>>()?,
            )),
        };
        let (last, first) = stored_scans
            .as_ref()
            .map_or((first.unwrap_or_default(), first.unwrap_or_default()), |(last, first)| (last, first));
        let mut scans = self.scan(objects, (last, first), keeps_files, &|| ())?;

        let (area, git, copies) =
            (Area { roots: self.entry.roots.clone(), objects }, || self.git(), self.project.held_copies());
        let settlement = Settlement {
            area: &area,
            places: &self.run_scope.places,
            changes: &self.project.changes,
            copies: &copies,
            git: &git,
        };
        let mut session: Session = stored::read(&self.session_file())?.unwrap_or_default();
        let pending = Pending::read(&self.project.changes)?;
        let mut verdicts = settlement.judge(&session, &self.found(&scans, keeps_files))?;
        let earlier = Vec::from_iter(session.held.iter().filter(|it| !verdicts.held.contains(it)).cloned());
        verdicts.held.splice(..0, earlier);
        if settles {
            if !verdicts.held.is_empty() {
                session.held.clone_from(&verdicts.held);
                // With no room for this, the held changes must go out of force all the same.
                let kept = stored::write(&self.session_file(), &session);
                notes.extend(kept.err().map(|error| format!("cannot note the held changes: {error}")));
            }
            let is_changed = settlement.carry_out(&session, &mut verdicts, &mut notes);
            settlement.remember(&verdicts, (!self.entry.is_of_copy()).then_some(&self.entry.run), &pending)?;
            self.entry.committed = verdicts.committed.iter().map(Into::into).collect();
            if is_changed && keeps_files {
                scans = self.scan(objects, (&scans, first), keeps_files, &|| ())?;
                scans.iter_mut().for_each(|scan| scan.is_new = true);
            }
        }
        self.cache(&scans, keeps_files);
        self.entry.after = scans.iter().filter(|_| keeps_files).map(|scan| scan.tree).collect();
        (self.entry.held, self.entry.beside) = (verdicts.held, verdicts.passed);
        if let (Some(root), Some(scan), true) =
            (self.entry.roots.first(), scans.first(), settles && self.entry.is_of_copy())
        {
            let ignored =
                scan.listings.iter().filter(|listing| listing.is_ignored).map(|listing| PathBuf::from(&listing.path));
            let is_kept = |change: &Change| !matches!(change.after, Some(Version::NotKept { .. }));
            self.needs_its_copy = copy::has_changed_in(ignored, root.on_disk.as_ref(), self.entry.began)
                .unwrap_or(true)
                || !self.entry.changes(objects)?.iter().all(is_kept);
            let note = || {
                format!("what the run wrote in ignored folders or very large files stays in {}", root.on_disk.display())
            };
            notes.extend(self.needs_its_copy.then(note));
        }
        Ok(notes)
    }

    /// Whether one of its changes was made when the run cannot have been alive any more.
    fn has_later_work(&self, objects: &Objects) -> io::Result<bool> {
        let Some(last_alive) = self.last_alive.filter(|_| !self.entry.is_of_copy()) else { return Ok(false) };
        let end = (last_alive + Tracking::ALIVE_EVERY * 2).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let area = Area { roots: self.entry.roots.clone(), objects };
        let is_later = |change: &Change| {
            // For what is gone, the folder that held it. Any `git status` may write the index anew.
            let stat = change.path().ancestors().take(2).find_map(|path| area.stat(path).ok().flatten());
            let is_file = change.versions().any(|version| version.tree().is_none());
            is_file && !change.path().ends_with("index") && stat.is_some_and(|it| it.st_ctime > end.as_secs() as _)
        };
        Ok(self.entry.changes(objects)?.iter().any(is_later))
    }

    /// Call it with the project locked.
    fn close(&mut self, first: Option<&[Scan]>) -> io::Result<Outcome> {
        let (objects, run) = (Objects::open(&self.project.changes)?, self.entry.run.clone());
        let is_last = self.entry.is_of_copy() || !self.project.has_other_runs(&run);
        let mut notes = self.read_now(&objects, first, is_last)?;
        notes.extend(self.entry.warning(&objects).filter(|_| !self.entry.is_of_copy()));
        (self.entry.has_later_work, self.entry.was_outlived) = (self.has_later_work(&objects)?, !is_last);
        let mut diff = Diff::of(&self.entry, &objects)?;
        if self.entry.before != self.entry.after {
            // Only a copy's work depends on them. Otherwise they are for the report, and the run may have wrecked them.
            diff.add_refs(&self.entry, &objects)
                .or_else(|error| if self.entry.is_of_copy() { Err(error) } else { Ok(()) })?;
        }
        // Any `git status` changes the index, which alone is no work.
        self.entry.is_unapplied =
            self.entry.is_of_copy() && !(diff.files.is_empty() && diff.refs.is_empty() && diff.folders.is_empty());
        let summary = diff.summary();
        stored::write(&self.project.entry_file(&run), &self.entry)?;
        fs::remove_file(self.project.open_file(&run, self.entry.is_of_copy()))?;
        if self.entry.is_of_copy() && !self.needs_its_copy {
            // The store has all that differs.
            remove(&self.project.copy_folder(&run))?;
        } else if is_last {
            unless_missing(fs::remove_file(self.session_file()))?;
            if !self.entry.is_of_copy() {
                remove(&self.project.outlived_folder())?;
            }
        } else if !self.entry.held.is_empty() {
            fs::create_dir_all(self.project.outlived_folder())?;
            File::create(self.project.outlived_folder().join(&run))?;
            notes.push("another run of this project is live, so the held changes are taken back when that ends".into());
        }
        Ok(Outcome { summary, notes })
    }
}

/// Makes the end of each run whose supervisor has died. Returns what to tell the user.
pub fn close_abandoned_runs(places: &Places) -> Vec<String> {
    let close = |open: OpenEntry| {
        let _busy = open.project.lock()?;
        let Some(entry) = stored::read::<Entry>(&open.file)? else { return Ok(Vec::new()) };
        let (run, project) = (entry.run.clone(), entry.project().to_owned());
        let run_scope =
            RunScope::of_project(&Places { project: project.clone(), working: project.clone(), ..places.clone() });
        let last_alive = Some(open.file.metadata()?.modified()?);
        let Outcome { summary, mut notes } =
            Reader { last_alive, ..Reader::new(open.project, entry, run_scope) }.close(None)?;
        if !summary.held.is_empty() {
            let held = listed(summary.held.into_iter());
            notes.insert(
                0,
                format!(
                    "run {run} was cut off, with held changes in {}: {held}\n    hint: see `doorward diff {run}`",
                    project.display()
                ),
            );
        }
        Ok::<_, io::Error>(notes)
    };
    let changes = changes_folder(places);
    let abandoned = Vec::from_iter(OpenEntry::all(&changes).filter(|open| !open.is_live()));
    let failed = |error| vec![format!("cannot take back the held changes of a run that was cut off: {error}")];
    abandoned.into_iter().flat_map(|open| close(open).unwrap_or_else(failed)).collect()
}

impl Tracking {
    /// How often `note_alive` is to be called.
    pub const ALIVE_EVERY: Duration = Duration::from_secs(10);

    /// Returns false once the run has ended.
    pub fn note_alive(&self) -> bool {
        // At worst `undo` asks for `--force`.
        lock(&self.open).as_ref().map(|file| drop(file.set_modified(SystemTime::now()))).is_some()
    }

    pub(crate) fn begin(request: Request<'_>, notes: &mut Vec<String>) -> io::Result<Self> {
        let (places, run) = (&request.run_scope.places, request.run);
        let project = Project::at(&changes_folder(places), &places.project);
        [project.folder(), project.changes.join("open")].iter().try_for_each(|folder| make_private_folder(folder))?;
        notes.extend(prune::keep_within_limit(&project.changes)?);
        let copy = request.copies.then(|| project.copy_folder(run));
        // What failed is the thing to tell.
        Self::begin_in(project, request, notes).inspect_err(|_| drop(copy.as_deref().map(remove)))
    }

    fn begin_in(project: Project, request: Request<'_>, notes: &mut Vec<String>) -> io::Result<Self> {
        let (_busy, objects) = (project.lock()?, Objects::open(&project.changes)?);
        let (places, run, keeps_files) = (&request.run_scope.places, request.run, request.takes_snapshot);
        let mut roots = Vec::from_iter(request.roots.iter().map(|root| Root::at(root)));
        if request.copies {
            copy::make(&mut roots, &project.copy_folder(run), &own_folders(places), request.progress)?;
            if !request.has_mounts {
                copy::relink(&roots)?;
            }
        }
        let rules =
            Vec::from_iter(excludes_of(places).iter().filter(|_| keeps_files).filter_map(|file| read_text(file)))
                .join("\n");
        let entry = Entry { rules, ..Entry::new(run, roots) };
        let mut reader = Reader::new(project, entry, request.run_scope.clone());
        let scans = reader.scan(&objects, (&reader.cached(keeps_files), &[]), keeps_files, request.progress)?;
        reader.cache(&scans, keeps_files);
        reader.entry.before = scans.iter().filter(|_| keeps_files).map(|scan| scan.tree).collect();
        let area = Area { roots: reader.entry.roots.clone(), objects: &objects };
        notes.extend(note_on_what_is_not_kept(&area, &scans));

        let (git, joins) = (|| reader.git(), !request.copies && reader.project.has_other_runs(run));
        let stored_session: Option<Session> = if joins { stored::read(&reader.session_file())? } else { None };
        let mut session = if joins {
            stored_session.clone().unwrap_or_default()
        } else {
            let Found { anchors, trees, .. } = reader.found(&scans, keeps_files);
            Session::begin(&area, anchors, (&trees, request.named), places, &git)?
        };
        let mut in_force = Vec::new();
        if joins && keeps_files {
            let mut anchors = reader.found(&scans, keeps_files).anchors;
            anchors.extend(session.anchors.clone());
            let real = session.without_placeholders(collect_real(&area, anchors.keys())?);
            let differing = real.keys().filter(|path| real.get(*path) != session.baseline.get(*path));
            in_force = differing.map(|path| (path.clone(), session.baseline.get(path).cloned())).collect();
        }
        let has_mounts = request.has_mounts && !request.copies;
        let is_seeded = !session.mounted.is_empty();
        let pending = Pending::read(&reader.project.changes)?;
        if has_mounts && !is_seeded && !(session.anchors.is_empty() && pending.held.is_empty()) {
            Copies::open(&area, &reader.project.held_copies())?.seed(&mut session, &pending, request.is_fixed, &git)?;
        }
        // One of the runs has no mount over them.
        if joins && has_mounts != is_seeded {
            session.exposed.extend(session.mounted.keys().cloned());
        }
        session.has_nested_sandboxes |= request.has_nested_sandboxes && !session.mounted.is_empty();
        if session == Session::default() {
            unless_missing(fs::remove_file(reader.session_file()))?;
        } else if stored_session.as_ref() != Some(&session) {
            stored::write(&reader.session_file(), &session)?;
        }
        if !has_mounts {
            session.mounted.clear();
        }

        reader.entry.in_force = in_force;
        let file = reader.project.open_file(run, request.copies);
        let draft = stored::draft(&file, &reader.entry)?;
        draft.as_file().lock()?;
        let open = Some(draft.persist(file)?).into();
        Folder::open(&reader.project.folder())?.link("last".as_ref(), run.as_ref())?;
        Ok(Self { reader, scans, session, seen: Mutex::default(), open })
    }

    pub(crate) fn roots(&self) -> &[Root] {
        &self.reader.entry.roots
    }

    pub(crate) fn held_copies(&self) -> PathBuf {
        self.reader.project.held_copies()
    }

    pub fn has_private_copies(&self) -> bool {
        !self.session.mounted.is_empty()
    }

    /// Lets the run see what the user has changed, from outside, in a file of which it has a private copy.
    pub fn follow_the_user(&self) -> io::Result<()> {
        let stamps_of = |anchor: &Path| {
            let files = crate::held::files::below(&self.session.baseline, anchor).map(|(path, _)| Path::new(path));
            let folders = std::collections::BTreeSet::from_iter(
                files.flat_map(|file| file.ancestors().take_while(|it| *it != anchor)),
            );
            Vec::from_iter(folders.into_iter().chain([anchor]).map(Stamp::of))
        };
        let now = Vec::from_iter(self.session.mounted.keys().map(|anchor| stamps_of(anchor.as_ref())));
        let seen = std::mem::replace(&mut *lock(&self.seen), now.clone());
        let changed = Vec::from_iter(
            self.session.mounted.keys().enumerate().filter(|(place, _)| seen.get(*place) != now.get(*place)),
        );
        if changed.is_empty() || lock(&self.open).is_none() {
            return Ok(());
        }
        let Reader { project, entry, .. } = &self.reader;
        let (_busy, objects) = (project.lock()?, Objects::open(&project.changes)?);
        if !project.open_file(&entry.run, false).exists() {
            return Ok(());
        }
        let Some(before) = stored::read::<Session>(&self.reader.session_file())? else { return Ok(()) };
        let (area, mut session) = (Area { roots: entry.roots.clone(), objects: &objects }, before.clone());
        let copies = Copies::open(&area, &project.held_copies())?;
        let followed =
            changed.iter().try_for_each(|(_, anchor)| copies.follow(&mut session, anchor, &|| self.reader.git()));
        if session == before { followed } else { stored::write(&self.reader.session_file(), &session).and(followed) }
    }

    /// Call it once every process of the run has ended. If it fails, the next command tries again.
    pub fn finish(&self) -> io::Result<Outcome> {
        let Some(_open) = lock(&self.open).take() else { return Ok(Outcome::default()) };
        let Reader { project, entry, run_scope, .. } = &self.reader;
        let earlier = close_abandoned_runs(&run_scope.places);
        let _busy = project.lock()?;
        let mut outcome = Reader::new(project.clone(), entry.clone(), run_scope.clone()).close(Some(&self.scans))?;
        outcome.notes.splice(..0, earlier);
        Ok(outcome)
    }

    pub fn is_of_copy(&self) -> bool {
        self.reader.entry.is_of_copy()
    }
}

fn note_on_what_is_not_kept(area: &Area<'_>, scans: &[Scan]) -> Option<String> {
    let all = area
        .roots
        .iter()
        .zip(scans)
        .flat_map(|(root, scan)| scan.not_kept().map(|(path, size)| (Path::new(&root.path).join(path), size)));
    let all = Vec::from_iter(all);
    let lacks_room = all.iter().any(|(_, size)| *size <= MAX_FILE && !area.objects.has_room_for(*size));
    let hint = match lacks_room {
        true => format!("there is no room for more; free some with `doorward log prune`, or raise {LIMIT}"),
        false => format!(
            "a snapshot holds no file over {} MiB, and none that you cannot read; `files.read_only` protects one",
            MAX_FILE >> 20
        ),
    };
    let paths = listed(all.iter().map(|(path, _)| area.shown(path)));
    (!all.is_empty()).then(|| format!("the snapshot lacks {paths}, so `undo` cannot bring that back\n    hint: {hint}"))
}

/// For a run that takes no snapshot and holds nothing: finds the held files, and parts hard links on the way.
pub(crate) fn find_held_files(run_scope: &RunScope) -> io::Result<Anchors> {
    let project = Project::at(&changes_folder(&run_scope.places), &run_scope.places.project);
    make_private_folder(&project.folder())?;
    let (objects, roots) = (Objects::open(&project.changes)?, vec![Root::at(&run_scope.places.project)]);
    let reader = Reader::new(project, Entry::new("", roots), run_scope.clone());
    let scans = reader.scan(&objects, (&reader.cached(false), &[]), false, &|| ())?;
    reader.cache(&scans, false);
    Ok(reader.found(&scans, false).anchors)
}
