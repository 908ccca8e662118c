//! The run's view of the files: the machine's tree made read-only, with the plan's exceptions.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags, fstat, mknodat, openat2, statx, symlinkat,
};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
};

use crate::error::Context;
use crate::plan::{KEEPER_FOLDER, RUN_FOLDER};
use crate::{Access, Mount, MountPlan, sys};

const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty"];

/// These stand over hidden files.
const SEALED_FILE: &str = ".sealed";
const EMPTY_FILE: &str = ".empty";

/// A new file system that is not yet attached anywhere.
fn new_filesystem(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        mount::fsconfig_set_string(&context, *key, *value)?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes | MountAttrFlags::MOUNT_ATTR_NOSUID)?)
}

/// Cuts the new namespace off from the machine's mounts, and makes each kind of call that `build` needs. A machine
/// that refuses one is thus found while another rung can still be taken. Returns the run's own folder.
pub(super) fn prepare() -> io::Result<OwnedFd> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("detaching from the machine's mounts")?;
    // This changes nothing: a device can be written through a read-only mount.
    let null = Path::new("/dev/null");
    attach(&read_only_copy_of(null)?, null)?;
    new_tmpfs("755")
}

pub(super) fn new_proc() -> io::Result<OwnedFd> {
    new_filesystem("proc", &[], MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC)
}

pub(super) fn new_terminals() -> io::Result<OwnedFd> {
    new_filesystem("devpts", &[("ptmxmode", "666"), ("mode", "620")], MountAttrFlags::MOUNT_ATTR_NOEXEC)
}

fn new_tmpfs(mode: &str) -> io::Result<OwnedFd> {
    new_filesystem("tmpfs", &[("mode", mode)], MountAttrFlags::MOUNT_ATTR_NODEV)
}

/// Opens what is at `path`, a link included. A link on the way there is an error: the plan has
/// none, so somebody has just put it there.
fn open_place(path: &Path) -> io::Result<OwnedFd> {
    open_with(path, ResolveFlags::NO_SYMLINKS)
}

fn open_with(path: &Path, resolve: ResolveFlags) -> io::Result<OwnedFd> {
    Ok(openat2(CWD, path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty(), resolve)?)
}

fn kind_of(place: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(place)?.st_mode))
}

/// A copy of the mounts at and below `place`.
fn copy(place: &OwnedFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(mount::open_tree(place, "", flags)?)
}

pub(crate) fn copy_of(path: &Path) -> io::Result<OwnedFd> {
    copy(&open_place(path)?)
}

fn read_only(tree: OwnedFd) -> io::Result<OwnedFd> {
    sys::make_read_only(tree.as_fd(), true).map(|()| tree)
}

fn read_only_copy_of(path: &Path) -> io::Result<OwnedFd> {
    read_only(copy_of(path)?)
}

pub(super) fn open_read_only(path: &Path) -> io::Result<OwnedFd> {
    let copy = read_only_copy_of(path)?;
    File::open(format!("/proc/self/fd/{}", copy.as_raw_fd())).map(Into::into)
}

fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    attach_to(tree, &open_place(path)?)
}

fn attach_to(tree: &OwnedFd, place: &OwnedFd) -> io::Result<()> {
    if kind_of(tree)? == FileType::Symlink {
        sys::restrict_link(tree.as_fd())?;
    }
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", place, "", flags)?)
}

/// Attaches at a place that may first have to be made. The machine's own folders are read-only
/// by now or already hold the place, so nothing is ever made in them.
pub(crate) fn attach_at_new(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_err() {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        match kind_of(tree)? {
            FileType::Directory => fs::create_dir(path)?,
            _ => drop(File::create(path)?),
        }
    }
    attach(tree, path)
}

/// The file systems that the machine has let the keeper make. None is attached yet.
pub(super) struct Filesystems {
    pub inside: OwnedFd,
    pub proc: OwnedFd,
    pub terminals: OwnedFd,
    pub dev: Dev,
}

/// All of a run's `/dev` that can be made before there is a plan, while the keeper would only wait.
pub(super) struct Dev {
    folder: OwnedFd,
    devices: Vec<(OwnedFd, PathBuf)>,
}

impl Dev {
    pub(super) fn new() -> io::Result<Self> {
        let (folder, mut devices) = (new_tmpfs("755")?, Vec::new());
        for (name, path) in DEVICES.iter().map(|name| (name, Path::new("/dev").join(name))).filter(|it| it.1.exists()) {
            mknodat(&folder, *name, FileType::RegularFile, Mode::empty(), 0)?;
            devices.push((read_only_copy_of(&path)?, path));
        }
        for (name, target) in
            [("ptmx", "pts/ptmx"), ("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")]
        {
            symlinkat(target, &folder, name)?;
        }
        Ok(Self { folder, devices })
    }
}

pub(super) fn build(mount_plan: &MountPlan, filesystems: &Filesystems) -> io::Result<()> {
    let Filesystems { inside, proc, terminals, dev } = filesystems;
    let mut mounts: Vec<&Mount> = mount_plan.mounts.iter().collect();
    // The sources of copies lie in `/dev`.
    mounts.sort_by_cached_key(|mount| (!mount.path.starts_with("/dev"), mount.path.components().count()));

    // What is taken from the machine's tree is copied before any of it is covered.
    let take = |mount: &&Mount| match &mount.access {
        Access::Mapped { source, writable: true } => copy_of(source).map(Some),
        Access::Mapped { source, .. } => unless_gone(read_only_copy_of(source)),
        Access::Write if mount.path.parent().is_none() => Ok(None),
        Access::Write => copy_of(&mount.path).map(Some),
        Access::Show | Access::Socket => unless_gone(read_only_copy_of(&mount.path)),
        _ => Ok(None),
    };
    let taken: Vec<_> =
        mounts.iter().map(|mount| take(mount).context(mount.path.display())).collect::<io::Result<_>>()?;
    let mut to_seal = Vec::new();
    if mount_plan.inherited.is_none() {
        let all_writable = mounts.iter().any(|mount| mount.access == Access::Write && mount.path.parent().is_none());
        let read_only = Path::new(if all_writable { "/sys" } else { "/" });
        sys::make_read_only(open_place(read_only)?.as_fd(), true).context("making the files read-only")?;
        to_seal.push(build_dev(dev, terminals).context("making /dev")?);
    }
    attach_inside(inside).context("making the run's own folder")?;
    // The limit on namespaces is the whole run's, and not for a child run to change.
    build_proc(proc, mount_plan.nested_sandboxes || mount_plan.inherited.is_some()).context("making /proc")?;
    for (mount, taken) in mounts.into_iter().zip(taken) {
        let placed = match (taken, &mount.access) {
            (Some(tree), _) => attach_at_new(&tree, &mount.path),
            (None, Access::Private) => new_tmpfs("1777").and_then(|tree| attach_at_new(&tree, &mount.path)),
            (None, _) => cover(mount).map(|hiding_folder| to_seal.extend(hiding_folder)),
        };
        placed.context(mount.path.display())?;
    }
    // Only now: the places for deeper mounts had to be made in them.
    to_seal.iter().try_for_each(|folder| sys::make_read_only(folder.as_fd(), false))
}

/// `None` if the path has stopped leading anywhere since the plan was made.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    use libc::{EACCES, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, ESTALE};
    match outcome {
        Err(error)
            if matches!(error.raw_os_error(), Some(ENOENT | ENOTDIR | ELOOP | ENAMETOOLONG | ESTALE | EACCES)) =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// Protects what is at a path now, if anything is: the caller must look again to know. Returns the empty
/// folder that hides a folder, which is still writable.
fn cover(mount: &Mount) -> io::Result<Option<OwnedFd>> {
    // Unlike a grant, a protection follows links: the user may have put one in a folder's place.
    let Some(place) = unless_gone(open_with(&mount.path, ResolveFlags::NO_MAGICLINKS))? else { return Ok(None) };
    let cover = || {
        let own_file = |name: &str| copy_of(&Path::new(RUN_FOLDER).join(name));
        let (tree, is_empty_folder) = match (&mount.access, kind_of(&place)?) {
            (Access::Hidden { .. } | Access::Replaced(_), FileType::Directory) => (new_tmpfs("755")?, true),
            (Access::Hidden { as_empty }, _) => (own_file(if *as_empty { EMPTY_FILE } else { SEALED_FILE })?, false),
            (Access::Replaced(name), _) => (own_file(name)?, false),
            (Access::Copy(source), kind) => {
                // The user may have put a folder in a file's place.
                let fits = |it: &OwnedFd| {
                    kind_of(it).is_ok_and(|own| (own == FileType::Directory) == (kind == FileType::Directory))
                };
                (unless_gone(copy_of(source))?.filter(fits).map_or_else(|| read_only(copy(&place)?), Ok)?, false)
            }
            (Access::ReadOnly, _) => (read_only(copy(&place)?)?, false),
            (Access::Pinned, _) => (copy(&place)?, false),
            (Access::Private | Access::Mapped { .. } | Access::Write | Access::Show | Access::Socket, _) => {
                return Ok(None);
            }
        };
        attach_to(&tree, &place).map(|()| is_empty_folder.then_some(tree))
    };
    match cover() {
        // The user is removing or replacing it. Some kernels drop the old mount while the old file can still be opened.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => Ok(None),
        // The folder above was removed, and its mount with it.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) && !is_at(&place, &mount.path) => Ok(None),
        covered => covered,
    }
}

/// Whether `path` still leads to `place`, through the same mount.
fn is_at(place: &OwnedFd, path: &Path) -> bool {
    let identity = |place: &OwnedFd| {
        let found = statx(place, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID | StatxFlags::INO).ok()?;
        Some((found.stx_mnt_id, found.stx_ino))
    };
    open_with(path, ResolveFlags::NO_MAGICLINKS).is_ok_and(|now| identity(&now) == identity(place))
}

/// Protects a path again during the run.
pub(super) fn cover_again(mount: &Mount) -> io::Result<()> {
    cover(mount)?.map_or(Ok(()), |folder| sys::make_read_only(folder.as_fd(), false))
}

/// A `/dev` with the harmless devices and terminals of the run's own.
fn build_dev(Dev { folder, devices }: &Dev, terminals: &OwnedFd) -> io::Result<OwnedFd> {
    let dev = Path::new("/dev");
    // The user's other terminals stay outside. `ttyname` finds this one by searching `/dev`.
    let terminal = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()]
        .into_iter()
        .find_map(|stream| rustix::termios::ttyname(stream, Vec::new()).ok())
        .and_then(|name| copy_of(Path::new(OsStr::from_bytes(name.as_bytes()))).ok());

    attach(folder, dev)?;
    rustix::fs::mkdir(KEEPER_FOLDER, Mode::empty())?;
    attach_at_new(terminals, &dev.join("pts"))?;
    devices.iter().try_for_each(|(device, path)| attach(device, path))?;
    terminal.iter().try_for_each(|terminal| attach_at_new(terminal, &dev.join("console")))?;
    folder.try_clone()
}

/// The supervisor writes through the lower mount; the run sees only the read-only upper one.
fn attach_inside(inside: &OwnedFd) -> io::Result<()> {
    let place = Path::new(RUN_FOLDER);
    attach_at_new(inside, place)?;
    File::create(place.join(EMPTY_FILE))?;
    File::create(place.join(SEALED_FILE))?.set_permissions(fs::Permissions::from_mode(0o000))?;
    attach(&read_only_copy_of(place)?, place)
}

fn build_proc(tree: &OwnedFd, nested_sandboxes: bool) -> io::Result<()> {
    let proc = Path::new("/proc");
    attach(tree, proc)?;
    if !nested_sandboxes {
        // A new user namespace opens much of the kernel that the command has no need of.
        fs::write("/proc/sys/user/max_user_namespaces", "0")?;
    }
    // Root owns the kernel's settings, under whatever id a namespace shows it, and needs no
    // capability to write them.
    if rustix::fs::stat("/proc/version")?.st_uid == rustix::process::geteuid().as_raw() {
        for entry in fs::read_dir(proc)?.flatten() {
            let of_the_kernel = !entry.file_name().as_bytes()[0].is_ascii_digit();
            if of_the_kernel
                && entry.metadata().is_ok_and(|it| it.is_dir() || (it.is_file() && !it.permissions().readonly()))
            {
                attach(&read_only_copy_of(&entry.path())?, &entry.path())?;
            }
        }
    }
    Ok(())
}
