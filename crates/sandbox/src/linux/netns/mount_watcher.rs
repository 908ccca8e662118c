//! Restores protective mounts during the run. A mount over a file vanishes when the file is replaced
//! from outside, and a secret or a socket can appear at any time.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

use super::mounts;
use crate::error::Context;
use crate::{Access, Mount, MountPlan, Notice};

/// How often to look for a path that was protected and is gone: an editor is about to put it back.
const MISSING_INTERVAL: Duration = Duration::from_millis(20);
/// After that long it is taken to be gone.
const MISSING_FOR: Duration = Duration::from_secs(2);
/// How many paths are looked at in one idle interval. With more, the interval grows.
const PATHS_PER_INTERVAL: u32 = 1000;
/// How long to wait for the user's rename or removal to finish, and how often in one look.
const RETRY: (Duration, u32) = (Duration::from_millis(1), 5);
/// How often to look for what has never been there.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Covered,
    Exposed,
    Absent,
}

fn state(path: &Path) -> State {
    match statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty()) {
        Ok(found) if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) => State::Covered,
        Ok(_) => State::Exposed,
        Err(_) => State::Absent,
    }
}

fn folder_inode(path: &Path) -> Option<u64> {
    Some(statx(CWD, path.parent()?, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::INO).ok()?.stx_ino)
}

/// Covers an exposed path, and returns its state after that.
fn cover(mount: &Mount) -> io::Result<State> {
    let (pause, tries) = RETRY;
    for _ in 0..tries {
        mounts::cover_again(mount).context(mount.path.display())?;
        match state(&mount.path) {
            State::Exposed => std::thread::sleep(pause),
            other => return Ok(other),
        }
    }
    Ok(State::Exposed)
}

pub(super) struct MountWatcher {
    /// Each with whether it has been there during the run, and since when it is missing.
    watched: Vec<(Mount, bool, Option<Instant>)>,
    /// The folder that held each private copy. In another folder the same name is another file.
    folders: HashMap<PathBuf, Option<u64>>,
    /// When all of them were last looked at.
    last_full_check: Instant,
    /// Signals an urgent condition whenever a mount comes or goes.
    pub mount_table: File,
    sockets: Option<MachineSockets>,
    /// When the last look was, and whether something was missing then.
    last_check: (Instant, bool),
}

impl MountWatcher {
    pub(super) fn new(mount_plan: &MountPlan, mut sockets: Option<MachineSockets>) -> io::Result<Self> {
        if let Some(sockets) = &mut sockets {
            sockets.granted = mount_plan
                .all_mounts()
                .filter(|mount| mount.access == Access::Socket)
                .map(|mount| mount.path.clone())
                .collect();
            let is_own = |access: &Access| matches!(access, Access::Private | Access::Mapped { writable: true, .. });
            sockets.folders =
                mount_plan.all_mounts().map(|mount| (mount.path.clone(), is_own(&mount.access))).collect();
            sockets.mask()?;
        }
        // Before the paths are looked at, so that no change falls between the two.
        let mount_table = File::open("/proc/self/mountinfo")?;
        let mut kept = Vec::from_iter(
            mount_plan.all_mounts().filter(|mount| mount.access.protects() || mount.access == Access::Pinned),
        );
        kept.sort_by_cached_key(|mount| mount.path.components().count());
        let (mut watched, mut missing) = (Vec::new(), false);
        for mount in kept {
            // The user may have replaced it while the walls were built.
            let found = match state(&mount.path) {
                State::Exposed => cover(mount)?,
                other => other,
            };
            missing |= found == State::Exposed;
            watched.push((mount.clone(), found != State::Absent, (found == State::Exposed).then(Instant::now)));
        }
        let copies = watched.iter().filter(|(mount, ..)| matches!(mount.access, Access::Copy(_)));
        let folders = copies.map(|(mount, ..)| (mount.path.clone(), folder_inode(&mount.path))).collect();
        let awaited = mount_plan.awaited.iter();
        watched.extend(
            awaited.map(|path| (Mount { path: path.into(), access: Access::Hidden { as_empty: true } }, false, None)),
        );
        Ok(Self {
            watched,
            folders,
            last_full_check: Instant::now(),
            mount_table,
            sockets,
            last_check: (Instant::now(), missing),
        })
    }

    /// How long to wait for the next look, if no mount vanishes first.
    pub(super) fn next_check_in(&self) -> Duration {
        let (when, missing) = self.last_check;
        let idle = self.idle_interval().saturating_sub(self.last_full_check.elapsed());
        if missing { idle.min(MISSING_INTERVAL.saturating_sub(when.elapsed())) } else { idle }
    }

    fn idle_interval(&self) -> Duration {
        IDLE_INTERVAL * (self.watched.len() as u32).div_ceil(PATHS_PER_INTERVAL).max(1)
    }

    /// Covers what is exposed. `woken` is when a mount vanished, if that is the occasion.
    pub(super) fn protect_again(&mut self, woken: Option<Instant>) -> io::Result<Vec<Notice>> {
        let (checked_at, was_missing) = self.last_check;
        let since = woken.filter(|_| !was_missing).unwrap_or(checked_at);
        let (mut notices, mut missing) = (Vec::new(), false);
        // The quick looks are only for what is missing.
        let is_full = woken.is_some() || !was_missing || self.last_full_check.elapsed() >= self.idle_interval();
        for (mount, was_there, missing_since) in
            self.watched.iter_mut().filter(|(.., since)| is_full || since.is_some())
        {
            match state(&mount.path) {
                State::Covered => *missing_since = None,
                State::Absent if *was_there => {
                    missing |= missing_since.get_or_insert_with(Instant::now).elapsed() < MISSING_FOR
                }
                State::Absent => {}
                // What is new at that path by now is the run's own or the user's, and no longer the file that was copied.
                State::Exposed
                    if self.folders.get(&mount.path).is_some_and(|folder| {
                        *folder != folder_inode(&mount.path)
                            || missing_since.is_some_and(|it| it.elapsed() >= MISSING_FOR)
                    }) => {}
                State::Exposed if cover(mount)? != State::Covered => {
                    (missing, *was_there, *missing_since) = (true, true, Some(Instant::now()))
                }
                State::Exposed => {
                    *missing_since = None;
                    if mount.access != Access::Pinned {
                        let gap = if *was_there { since.elapsed() } else { checked_at.elapsed() };
                        notices.push(Notice::ProtectedAgain { path: mount.path.clone(), gap });
                    }
                    *was_there = true;
                }
            }
        }
        if is_full {
            self.sockets.as_mut().map_or(Ok(()), MachineSockets::mask)?;
            self.last_full_check = Instant::now();
        }
        self.last_check = (Instant::now(), missing);
        Ok(notices)
    }
}

/// The next best thing to Landlock: a mount over each Unix socket that the machine has bound.
pub(super) struct MachineSockets {
    /// `/proc/net/unix`, opened in the machine's network, where the run's own sockets are not.
    table: File,
    granted: BTreeSet<PathBuf>,
    /// The path of each mount, with whether what is there is the run's own.
    folders: Vec<(PathBuf, bool)>,
}

impl MachineSockets {
    pub(super) fn open() -> io::Result<Self> {
        Ok(Self { table: File::open("/proc/self/net/unix")?, granted: BTreeSet::new(), folders: Vec::new() })
    }

    pub(super) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { table: self.table.try_clone()?, granted: BTreeSet::new(), folders: Vec::new() })
    }

    fn mask(&mut self) -> io::Result<()> {
        // By offset, since a child run's process 1 shares the open file.
        let (mut table, mut piece) = (Vec::new(), [0; 16 * 1024]);
        while let length @ 1.. = self.table.read_at(&mut piece, table.len() as u64)? {
            table.extend_from_slice(&piece[..length]);
        }
        let bound = table.split(|&byte| byte == b'\n').filter_map(|line| {
            let path = line.windows(2).position(|pair| pair == b" /")?;
            Some(Path::new(OsStr::from_bytes(&line[path + 1..]))).filter(|path| !path.starts_with("/proc"))
        });
        let mut paths: BTreeSet<PathBuf> =
            bound.collect::<BTreeSet<_>>().into_iter().filter_map(|path| path.canonicalize().ok()).collect();
        // A container's sockets are bound in a network of its own, so the table lacks them.
        paths.extend(sockets_below(Path::new("/run"), 3));
        for path in paths.difference(&self.granted) {
            // The run's own `/tmp` or home may hold a socket of its own under the same name.
            if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket())
                && !is_the_runs_own(path, &self.folders)
            {
                mounts::cover_again(&Mount { path: path.clone(), access: Access::Hidden { as_empty: false } })?;
            }
        }
        Ok(())
    }
}

fn is_the_runs_own(socket: &Path, own_folders: &[(PathBuf, bool)]) -> bool {
    let own = std::fs::read("/proc/self/net/unix").unwrap_or_default();
    let ending = [b" ", socket.as_os_str().as_bytes()].concat();
    let nearest =
        own_folders.iter().filter(|(folder, _)| socket.starts_with(folder)).max_by_key(|it| it.0.as_os_str().len());
    nearest.is_some_and(|(_, is_own)| *is_own) && own.split(|&byte| byte == b'\n').any(|line| line.ends_with(&ending))
}

fn sockets_below(folder: &Path, depth: u32) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let found = entries.flat_map(|entry| match entry.file_type() {
        // udev's and systemd's many folders hold only sockets that the table lists.
        Ok(kind)
            if kind.is_dir()
                && depth > 0
                && !matches!(entry.file_name().as_bytes(), b"udev" | b"systemd" | b"media") =>
        {
            sockets_below(&entry.path(), depth - 1)
        }
        Ok(kind) if kind.is_socket() => vec![entry.path()],
        _ => Vec::new(),
    });
    found.collect()
}
