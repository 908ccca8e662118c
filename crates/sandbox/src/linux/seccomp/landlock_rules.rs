//! A plan of mounts as Landlock rules. Landlock only adds rights down the tree, so a folder that holds
//! something more closed than itself is granted entry by entry, and not as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fcntl_getfl, fstat, openat2};
use rustix::stdio;

use crate::{Access, Kernel, MountPlan, RunLayout};

const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts/ptmx", "shm"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Closed,
    Read,
    Write,
}

struct Rules {
    abi: ABI,
    ruleset: RulesetCreated,
    /// The deepest entry above a path decides.
    levels: BTreeMap<PathBuf, Level>,
}

pub(super) fn ruleset(
    kernel: Kernel,
    mount_plan: &MountPlan,
    layout: &RunLayout,
    inherited: &[BorrowedFd<'static>],
) -> io::Result<RulesetCreated> {
    // Later file rights are about devices and sockets, which the run reaches only as it is granted.
    let abi = ABI::from(kernel.landlock_abi.min(3) as i32);
    let create = || {
        // The record says that these hold, so best effort will not do.
        let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
        if kernel.landlock_abi >= 4 {
            ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
        }
        if kernel.scopes_signals() {
            ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
        }
        ruleset.create()
    };
    let mut rules = Rules { abi, ruleset: create().map_err(io::Error::other)?, levels: levels(mount_plan, layout) };
    rules.add(&open(Path::new("/"))?, AccessFs::ReadDir.into())?;
    rules.grant(Path::new("/"), Level::Closed, Level::Read)?;
    rules.grant_streams(inherited)?;
    Ok(rules.ruleset)
}

fn levels(mount_plan: &MountPlan, layout: &RunLayout) -> BTreeMap<PathBuf, Level> {
    let mut levels = BTreeMap::from_iter(mount_plan.awaited.iter().map(|path| (PathBuf::from(path), Level::Closed)));
    for mount in mount_plan.effective_mounts() {
        let level = match mount.access {
            Access::Private | Access::Mapped { .. } | Access::Hidden { .. } | Access::Replaced(_) => Level::Closed,
            Access::Show | Access::ReadOnly | Access::Copy(_) => Level::Read,
            Access::Write => Level::Write,
            Access::Socket | Access::Pinned => continue,
        };
        levels.insert(mount.path.clone(), level);
    }
    levels.extend(
        [("/dev", Level::Closed), ("/proc", Level::Read), ("/sys", Level::Read)]
            .map(|(path, level)| (path.into(), level)),
    );
    let devices = DEVICES.iter().filter_map(|name| Path::new("/dev").join(name).canonicalize().ok());
    levels.extend(devices.chain([layout.tmp.clone()]).map(|path| (path, Level::Write)));
    if !layout.folder.ancestors().any(|folder| levels.get(folder) == Some(&Level::Write)) {
        levels.insert(layout.outermost_folder.clone(), Level::Read);
    }
    levels
}

/// A link is no place for a rule: what it leads to has its own.
fn open(path: &Path) -> io::Result<OwnedFd> {
    Ok(openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

impl Rules {
    /// `given` is what the rules on the folders above give already, and `above` what the plan says there.
    fn grant(&mut self, path: &Path, mut given: Level, above: Level) -> io::Result<()> {
        let level = self.levels.get(path).copied().unwrap_or(above);
        let Ok(place) = open(path) else { return Ok(()) };
        let below = self.levels.range(path.to_owned()..).take_while(|(deeper, _)| deeper.starts_with(path));
        let whole = below.clone().map(|(_, level)| *level).fold(level, Level::min);
        let on_the_way = below.filter_map(|(deeper, _)| deeper.strip_prefix(path).ok()?.iter().next());
        let mut entries: BTreeSet<PathBuf> = on_the_way.map(|name| path.join(name)).collect();
        if whole > given {
            given = whole;
            self.add(&place, self.rights(whole))?;
        }
        if level > given {
            entries.extend(std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        entries.iter().try_for_each(|entry| self.grant(entry, given, level))
    }

    /// `/dev/stdout` opens the stream's file anew, wherever that is.
    fn grant_streams(&mut self, inherited: &[BorrowedFd<'static>]) -> io::Result<()> {
        for &stream in [stdio::stdin(), stdio::stdout(), stdio::stderr()].iter().chain(inherited) {
            let Ok(flags) = fcntl_getfl(stream) else { continue };
            let rights = match flags & OFlags::RWMODE {
                OFlags::RDWR => self.rights(Level::Write),
                OFlags::WRONLY => self.rights(Level::Write) & !self.rights(Level::Read),
                _ => self.rights(Level::Read),
            };
            // A pipe or a socket has no path, and needs no rule.
            if std::fs::read_link(format!("/proc/self/fd/{}", stream.as_raw_fd()))
                .is_ok_and(|path| path.exists() && path.is_absolute())
            {
                self.add(&stream, rights)?;
            }
        }
        Ok(())
    }

    fn rights(&self, level: Level) -> BitFlags<AccessFs> {
        match level {
            Level::Closed => BitFlags::EMPTY,
            Level::Read => AccessFs::from_read(self.abi),
            Level::Write => AccessFs::from_all(self.abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
        }
    }

    fn add(&mut self, place: &impl AsFd, mut rights: BitFlags<AccessFs>) -> io::Result<()> {
        if FileType::from_raw_mode(fstat(place)?.st_mode) != FileType::Directory {
            rights &= AccessFs::from_file(self.abi);
        }
        (&mut self.ruleset).add_rule(PathBeneath::new(place, rights)).map(drop).map_err(io::Error::other)
    }
}
