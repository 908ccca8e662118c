//! Walks a folder, keeps what has changed since the last walk, and notes where held files lie. As in git's index, a
//! file or a listing whose status is unchanged is not read again.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use rustix::fs::{AtFlags, FileType, Stat};
use serde::{Deserialize, Serialize};

use super::area::{MAX_FILE, keep, nanoseconds, not_kept, permissions};
use super::hard_links;
use super::ignored::{Rules, Tracked};
use crate::folder::{Folder, kind_of, unless_missing};
use crate::held_list::{Kind, held_in};
use crate::objects::{Hash, Objects};
use crate::tree::{self, EMPTY, Version};

/// No program can name a file that lies much deeper.
const MAX_PATH: usize = 3800;
const MAX_RULES: u64 = 1 << 20;
/// Fewer folders are not worth a thread.
const FOLDERS_PER_THREAD: usize = 32;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Stamp {
    inode: u64,
    size: u64,
    /// No program can set this time.
    changed: i64,
}

type FileEntry = (OsString, Stamp, Version);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// From the root.
    pub path: OsString,
    pub inode: u64,
    pub is_ignored: bool,
    pub is_repository: bool,
    /// The entries that are on the list of held files.
    pub held: Vec<(OsString, Kind)>,
    stamp: Stamp,
    has_links: bool,
    /// The text of its `.gitignore`.
    rules: String,
    files: Arc<Vec<FileEntry>>,
    /// Each with what this folder's tree has for it.
    folders: Vec<(OsString, Option<Version>)>,
    /// `None` if it is gone.
    version: Option<Version>,
}

/// Each folder comes after the one that holds it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Scan {
    pub tree: Hash,
    pub listings: Vec<Listing>,
    /// Whether it differs from the scan before it.
    #[serde(skip)]
    pub is_new: bool,
}

/// It is called for each file that is copied.
pub(crate) type Progress<'a> = &'a (dyn Fn() + Sync);

pub(crate) struct Scanner<'a> {
    pub root: &'a Path,
    pub objects: &'a Objects,
    /// False to look only for held files.
    pub keeps_files: bool,
    pub is_git_folder: bool,
    /// The rules that hold in every repository.
    pub rules: &'a str,
    /// doorward's own folders, if they lie in the project.
    pub skipped: &'a [PathBuf],
    pub progress: Progress<'a>,
}

#[derive(Clone)]
struct Job {
    path: PathBuf,
    is_ignored: bool,
    is_in_git: bool,
    has_links: bool,
    rules: Arc<Rules>,
    tracked: Option<Arc<Tracked>>,
}

struct Walk<'a> {
    scanner: &'a Scanner<'a>,
    last: HashMap<&'a OsStr, &'a Listing>,
    /// The run's first scan. Its rules still count, so that a new `.gitignore` hides nothing.
    first: Option<HashMap<&'a OsStr, &'a Listing>>,
    began: i64,
    /// Two threads must not lift and restore one folder's mode at once.
    lifting: Mutex<()>,
}

fn by_path(scan: &Scan) -> HashMap<&OsStr, &Listing> {
    scan.listings.iter().map(|listing| (&*listing.path, listing)).collect()
}

impl Scanner<'_> {
    pub(crate) fn scan(&self, last: &Scan, first: Option<&Scan>) -> io::Result<Scan> {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (began, lifting) = (now.as_nanos() as i64, Mutex::default());
        let walk = Walk { scanner: self, last: by_path(last), first: first.map(by_path), began, lifting };
        let (rules, is_in_git) = (Rules::new(Path::new(""), self.rules, None), self.is_git_folder);
        let root = Job {
            path: PathBuf::new(),
            is_ignored: !self.keeps_files,
            is_in_git,
            has_links: false,
            rules,
            tracked: None,
        };
        let (mut listings, mut jobs) = (Vec::new(), vec![root]);
        while !jobs.is_empty() {
            let done = walk.visit_all(&jobs)?;
            jobs.clear();
            for (listing, below) in done {
                listings.push(listing);
                jobs.extend(below);
            }
        }
        let is_new = walk.write_trees(&mut listings)? || listings.len() != last.listings.len();
        let tree = listings.first().and_then(|root| root.version.as_ref()?.tree()).unwrap_or(EMPTY);
        Ok(Scan { tree, listings, is_new })
    }
}

impl Walk<'_> {
    fn visit_all(&self, jobs: &[Job]) -> io::Result<Vec<(Listing, Vec<Job>)>> {
        let next = AtomicUsize::new(0);
        let work = || {
            let Some(root) = unless_missing(Folder::open(self.scanner.root))? else { return Ok(Vec::new()) };
            let mine = std::iter::from_fn(|| jobs.get(next.fetch_add(1, Relaxed)));
            let in_context =
                |job: &Job, error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", job.path.display()));
            mine.map(|job| self.visit(&root, job).map_err(|error| in_context(job, error)))
                .collect::<io::Result<Vec<_>>>()
        };
        let helpers = match jobs.len() / FOLDERS_PER_THREAD {
            0 => 0,
            worth => worth.min(std::thread::available_parallelism().map_or(1, usize::from).min(8) - 1),
        };
        std::thread::scope(|scope| {
            let threads =
                Vec::from_iter((0..helpers).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, work)));
            let mut done = work()?;
            for thread in threads {
                done.extend(thread.join().map_err(|_| io::Error::other("a thread failed"))??);
            }
            Ok(done)
        })
    }

    /// What has changed within the clock's last tick may change again with the same stamp. That gets none.
    fn stamp(&self, stat: &Stat) -> Stamp {
        let tick = if stat.st_ctime_nsec == 0 { 2_000_000_000 } else { 12_000_000 };
        let changed = nanoseconds(stat.st_ctime, stat.st_ctime_nsec);
        let stamp = Stamp { inode: stat.st_ino, size: stat.st_size as u64, changed };
        if changed < self.began - tick { stamp } else { Stamp::default() }
    }

    fn is_unchanged(&self, known: Stamp, stat: &Stat) -> bool {
        known != Stamp::default() && known == self.stamp(stat)
    }

    fn visit(&self, root: &Folder, job: &Job) -> io::Result<(Listing, Vec<Job>)> {
        let last = self.last.get(job.path.as_os_str()).copied().filter(|last| last.is_ignored == job.is_ignored);
        let first = self.first.as_ref().map(|first| first.get(job.path.as_os_str()).copied());
        let tracked = match first {
            _ if !job.is_ignored => Vec::new(),
            Some(first) => first.iter().flat_map(|it| it.files.iter()).map(|(name, ..)| name.clone()).collect(),
            None => job.tracked.as_ref().map(|tracked| tracked.names_in(&job.path)).unwrap_or_default(),
        };
        // Of most ignored folders it is enough to know that their entries are the same.
        let is_the_same = |last: &&Listing| {
            let stat = || rustix::fs::statat(root, &job.path, AtFlags::SYMLINK_NOFOLLOW);
            job.is_ignored
                && tracked.is_empty()
                && last.files.is_empty()
                && stat().is_ok_and(|it| self.is_unchanged(last.stamp, &it))
        };
        let mut listing = match last.filter(is_the_same) {
            Some(last) => last.clone(),
            None => self.read(root, job, last, tracked)?,
        };
        if let Some(first) = first {
            listing.rules = first.map(|first| first.rules.clone()).unwrap_or_default();
        }
        let jobs = self.jobs_below(job, &listing, first.is_none_or(|it| it.is_some_and(|it| it.is_repository)));
        Ok((listing, jobs))
    }

    fn read(&self, root: &Folder, job: &Job, last: Option<&Listing>, tracked: Vec<OsString>) -> io::Result<Listing> {
        let mut listing = Listing { path: job.path.clone().into(), is_ignored: job.is_ignored, ..Listing::default() };
        let (folder, _lifting) = match root.quickly_at(&job.path) {
            Some(folder) => (Ok(folder), None),
            None => {
                let lifting = sandbox::lock(&self.lifting);
                (root.at(&job.path), Some(lifting))
            }
        };
        let folder = match unless_missing(folder) {
            Ok(Some(folder)) if job.path.as_os_str().len() <= MAX_PATH => folder,
            Ok(None) => return Ok(listing),
            _ => {
                return Ok(Listing {
                    version: root.stat_at(&job.path).ok().flatten().as_ref().map(not_kept),
                    ..listing
                });
            }
        };
        let stat = folder.status()?;
        (listing.inode, listing.stamp) = (stat.st_ino, self.stamp(&stat));
        listing.version = Some(Version::Folder { tree: EMPTY, mode: permissions(&stat), is_ignored: job.is_ignored });
        let names = match last.filter(|last| self.is_unchanged(last.stamp, &stat)) {
            Some(last) => {
                listing = Listing { version: listing.version, ..last.clone() };
                job.is_ignored.then_some(tracked)
            }
            None => Some(self.list(&folder, job, &mut listing)?).map(|all| if job.is_ignored { tracked } else { all }),
        };
        let known = last.map_or(&listing.files, |last| &last.files).clone();
        listing.files = self.read_files(&folder, job, &known, names)?;
        if !Arc::ptr_eq(&known, &listing.files) || last.is_none() {
            let has_rules = !job.is_ignored && listing.files.iter().any(|(name, ..)| name == ".gitignore");
            let text = has_rules.then(|| folder.read(".gitignore".as_ref(), MAX_RULES).ok()).flatten();
            listing.rules = String::from_utf8_lossy(&text.unwrap_or_default()).into();
        } else if let Some(last) = last {
            listing.rules.clone_from(&last.rules);
        }
        Ok(listing)
    }

    /// Returns the names of what is no folder.
    fn list(&self, folder: &Folder, job: &Job, listing: &mut Listing) -> io::Result<Vec<OsString>> {
        let entries = folder.entries()?;
        let is_root_of_git = self.scanner.is_git_folder && job.path.as_os_str().is_empty();
        listing.held = held_in(&job.path, &entries, job.is_in_git, is_root_of_git);
        listing.is_repository = entries.iter().any(|(name, _)| name == ".git");
        listing.has_links = job.has_links || hard_links::are_made_in(&self.scanner.root.join(&job.path), &entries);
        let mut names = Vec::new();
        for (name, kind) in entries {
            if kind == FileType::Directory {
                listing.folders.push((name, None));
                continue;
            }
            let in_context = |error| {
                io::Error::other(format!(
                    "cannot part {} from the file outside that it is linked to: {error}",
                    name.display()
                ))
            };
            if listing.has_links && hard_links::break_link(folder, &name).map_err(in_context)? {
                (self.scanner.progress)();
            }
            names.push(name);
        }
        Ok(names)
    }

    /// With no `names`, they are those that are `known`. Returns that very list if nothing differs.
    fn read_files(
        &self,
        folder: &Folder,
        job: &Job,
        known: &Arc<Vec<FileEntry>>,
        names: Option<Vec<OsString>>,
    ) -> io::Result<Arc<Vec<FileEntry>>> {
        let (objects, limit) =
            (self.scanner.objects, if job.is_in_git { self.scanner.objects.limit } else { MAX_FILE });
        let is_current = |(_, stamp, version): &FileEntry, stat: &Stat| {
            let could_be_kept =
                matches!(version, Version::NotKept { size, .. } if *size <= limit && objects.has_room_for(*size));
            // One that was not kept at the start must not look changed at the end.
            self.is_unchanged(*stamp, stat) && (!could_be_kept || self.first.is_some())
                || (self.first.is_some() && *version == not_kept(stat))
        };
        let has_the_names = names.as_ref().is_none_or(|names| names.iter().eq(known.iter().map(|(name, ..)| name)));
        let is_there =
            |entry: &&FileEntry| folder.stat(&entry.0).ok().flatten().is_some_and(|stat| is_current(entry, &stat));
        let unchanged = if has_the_names { known.iter().take_while(is_there).count() } else { 0 };
        if has_the_names && unchanged == known.len() {
            return Ok(known.clone());
        }
        let mut files = known[..unchanged].to_vec();
        for name in
            names.unwrap_or_else(|| known.iter().map(|(name, ..)| name.clone()).collect()).into_iter().skip(unchanged)
        {
            let Some(stat) = folder.stat(&name)?.filter(|stat| kind_of(stat) != FileType::Directory) else { continue };
            let entry = known.binary_search_by(|entry| entry.0.cmp(&name)).ok().map(|place| &known[place]);
            files.push(entry.filter(|entry| is_current(entry, &stat)).cloned().unwrap_or_else(|| {
                (self.scanner.progress)();
                let version = keep(folder, &name, &stat, limit, objects);
                (name, self.stamp(&stat), version)
            }));
        }
        Ok(files.into())
    }

    /// A repository that the run has made has no rules of its own, since it `was_there` not.
    fn jobs_below(&self, job: &Job, listing: &Listing, was_there: bool) -> Vec<Job> {
        let mut above = Job { has_links: listing.has_links, ..job.clone() };
        if listing.is_repository && was_there && !job.is_ignored {
            let on_disk = self.scanner.root.join(&job.path);
            above.rules = Rules::new(&job.path, self.scanner.rules, None);
            above.tracked = Some(Arc::new(Tracked { tree: job.path.clone(), on_disk, paths: OnceLock::new() }));
        }
        if !listing.rules.is_empty() {
            above.rules = Rules::new(&job.path, &listing.rules, Some(above.rules));
        }
        let below = |(name, _): &(OsString, _)| {
            let (path, is_in_git) = (job.path.join(name), job.is_in_git || name == ".git");
            let at_first = self.first.as_ref().and_then(|first| first.get(path.as_os_str())).map(|it| it.is_ignored);
            let is_ignored = job.is_ignored || at_first.unwrap_or_else(|| !is_in_git && above.rules.ignore(&path));
            (!self.scanner.skipped.contains(&path)).then(|| Job { path, is_ignored, is_in_git, ..above.clone() })
        };
        listing.folders.iter().filter_map(below).collect()
    }

    /// From the deepest up. Returns whether any listing differs from the last scan's.
    fn write_trees(&self, listings: &mut [Listing]) -> io::Result<bool> {
        let (mut versions, mut is_new) = (HashMap::<PathBuf, Version>::new(), false);
        for listing in listings.iter_mut().rev() {
            for (name, version) in &mut listing.folders {
                let is_wanted =
                    |version: &Version| !listing.is_ignored || version.tree().is_some_and(|tree| tree != EMPTY);
                *version = versions.remove(&Path::new(&listing.path).join(name)).filter(is_wanted);
            }
            let last = self.last.get(&*listing.path);
            let same = last.filter(|last| Arc::ptr_eq(&last.files, &listing.files) && last.folders == listing.folders);
            is_new |= same.is_none_or(|last| last.stamp != listing.stamp);
            if let Some(Version::Folder { tree, .. }) = &mut listing.version {
                *tree = match same.and_then(|last| last.version.as_ref()?.tree()) {
                    Some(tree) => tree,
                    None => {
                        let folders =
                            listing.folders.iter().filter_map(|(name, version)| Some((&**name, version.as_ref()?)));
                        let mut entries = Vec::from_iter(
                            listing.files.iter().map(|(name, _, version)| (&**name, version)).chain(folders),
                        );
                        entries.sort_unstable_by_key(|(name, _)| *name);
                        tree::write(&entries, self.scanner.objects)?
                    }
                };
            }
            versions.extend(listing.version.clone().map(|version| (listing.path.clone().into(), version)));
        }
        Ok(is_new)
    }
}

impl Scan {
    /// As much of a scan as its tree tells, which is enough to be the first of a later one.
    pub(crate) fn of_tree(tree: Hash, objects: &Objects) -> io::Result<Self> {
        let (mut listings, mut folders) = (Vec::new(), vec![(PathBuf::new(), tree, false)]);
        while let Some((path, tree, is_ignored)) = folders.pop() {
            let entries = tree::read(Some(tree), objects)?;
            let rules =
                entries.get(OsStr::new(".gitignore")).filter(|it| matches!(it, Version::File { .. }) && !is_ignored);
            let rules =
                String::from_utf8_lossy(&rules.map_or(Ok(None), |it| it.content(objects))?.unwrap_or_default()).into();
            let (is_repository, mut files) = (entries.contains_key(OsStr::new(".git")), Vec::new());
            for (name, version) in entries {
                match version {
                    Version::Folder { tree, is_ignored, .. } => folders.push((path.join(name), tree, is_ignored)),
                    version => files.push((name, Stamp::default(), version)),
                }
            }
            listings.push(Listing {
                path: path.into(),
                is_ignored,
                is_repository,
                rules,
                files: files.into(),
                ..Listing::default()
            });
        }
        Ok(Self { tree, listings, is_new: false })
    }

    /// What it could not keep, each with its size.
    pub(crate) fn not_kept(&self) -> impl Iterator<Item = (PathBuf, u64)> {
        self.listings.iter().flat_map(|listing| {
            let files = listing.files.iter().map(|(name, _, version)| (name, version));
            let folders = listing.folders.iter().filter_map(|(name, version)| Some((name, version.as_ref()?)));
            files.chain(folders).filter_map(|(name, version)| match version {
                Version::NotKept { size, .. } => Some((Path::new(&listing.path).join(name), *size)),
                _ => None,
            })
        })
    }
}
