//! The run's view of the files: the machine's tree made read-only, with the plan's exceptions.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
};

use crate::error::Doing;
use crate::plan::INSIDE;
use crate::{Access, Blueprint, Mount, sys};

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

/// For the run's own files.
pub(super) fn new_folder() -> io::Result<OwnedFd> {
    // The walls will need this call, and now is the time to find that the kernel lacks it.
    sys::make_read_only(copy_of(Path::new("/dev/null"))?.as_fd(), false)?;
    new_tmpfs("755")
}

pub(super) fn new_proc() -> io::Result<OwnedFd> {
    new_filesystem("proc", &[], MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC)
}

fn new_tmpfs(mode: &str) -> io::Result<OwnedFd> {
    new_filesystem("tmpfs", &[("mode", mode)], MountAttrFlags::MOUNT_ATTR_NODEV)
}

/// Opens what is at `path`, a link included. A link on the way there is an error: the plan has
/// none, so somebody has just put it there.
fn open_place(path: &Path) -> io::Result<OwnedFd> {
    Ok(openat2(CWD, path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn kind_of(place: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(place)?.st_mode))
}

/// A copy of the mounts at and below `path`.
pub(crate) fn copy_of(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(mount::open_tree(open_place(path)?, "", flags)?)
}

fn read_only_copy_of(path: &Path) -> io::Result<OwnedFd> {
    let copy = copy_of(path)?;
    sys::make_read_only(copy.as_fd(), true)?;
    Ok(copy)
}

pub(super) fn open_read_only(path: &Path) -> io::Result<OwnedFd> {
    let copy = read_only_copy_of(path)?;
    File::open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&copy))).map(Into::into)
}

fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", open_place(path)?, "", flags)?)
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

pub(super) fn build(blueprint: &Blueprint, inside: &OwnedFd, proc: &OwnedFd) -> io::Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .doing("detaching from the machine's mounts")?;
    let mut mounts: Vec<&Mount> = blueprint.mounts.iter().collect();
    mounts.sort_by_key(|mount| mount.path.components().count());

    // What is taken from the machine's tree is copied before any of it is covered.
    let take = |mount: &&Mount| match mount.access {
        Access::Write if mount.path.parent().is_none() => Ok(None),
        Access::Write => copy_of(&mount.path).map(Some),
        Access::Show | Access::Socket => read_only_copy_of(&mount.path).map(Some),
        _ => Ok(None),
    };
    let taken: Vec<_> =
        mounts.iter().map(|mount| take(mount).doing(mount.path.display())).collect::<io::Result<_>>()?;
    let mut to_seal = Vec::new();
    if blueprint.inherited.is_none() {
        let all_writable = mounts.iter().any(|mount| mount.access == Access::Write && mount.path.parent().is_none());
        let read_only = Path::new(if all_writable { "/sys" } else { "/" });
        sys::make_read_only(open_place(read_only)?.as_fd(), true).doing("making the files read-only")?;
        to_seal.push(build_dev().doing("making /dev")?);
    }
    attach_inside(inside).doing("making the run's own folder")?;
    // The limit on namespaces is the whole run's, and not for a child run to change.
    build_proc(proc, blueprint.nested_sandboxes || blueprint.inherited.is_some()).doing("making /proc")?;
    for (number, (mount, taken)) in mounts.into_iter().zip(taken).enumerate() {
        let placed = match (taken, &mount.access) {
            (Some(tree), _) => attach_at_new(&tree, &mount.path),
            (None, Access::Private) => new_tmpfs("1777").and_then(|tree| attach_at_new(&tree, &mount.path)),
            (None, Access::Scratch) => lead_to_a_copy(&mount.path, &Path::new("/dev/scratch").join(number.to_string())),
            (None, _) => cover(mount).map(|hiding_folder| to_seal.extend(hiding_folder)),
        };
        placed.doing(mount.path.display())?;
    }
    // Only now: the places for deeper mounts had to be made in them.
    to_seal.iter().try_for_each(|folder| sys::make_read_only(folder.as_fd(), false))
}

/// Protects what is at a path now. What the run cannot reach anyway is left alone. Returns the
/// empty folder that hides a folder, which is still writable.
fn cover(mount: &Mount) -> io::Result<Option<OwnedFd>> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    let kind = match open_place(&mount.path) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => return Ok(None),
        place => kind_of(&place?)?,
    };
    let tree = match (&mount.access, kind) {
        (Access::Hidden { .. }, FileType::Directory) => new_tmpfs("755")?,
        (Access::Hidden { as_empty }, _) => {
            copy_of(&Path::new(INSIDE).join(if *as_empty { EMPTY_FILE } else { SEALED_FILE }))?
        }
        (Access::Replaced(name), _) => copy_of(&Path::new(INSIDE).join(name))?,
        (Access::ReadOnly | Access::Scratch, _) => read_only_copy_of(&mount.path)?,
        (Access::Pinned, _) => copy_of(&mount.path)?,
        (Access::Private | Access::Write | Access::Show | Access::Socket, _) => return Ok(None),
    };
    attach(&tree, &mount.path)?;
    Ok((matches!(mount.access, Access::Hidden { .. }) && kind == FileType::Directory).then_some(tree))
}

/// Covers `file` with a link to a copy in `folder`. git follows the link before it takes its lock.
fn lead_to_a_copy(file: &Path, folder: &Path) -> io::Result<()> {
    let (copy, link) = (folder.join("copy"), folder.with_extension("link"));
    attach_at_new(&new_tmpfs("755")?, folder)?;
    fs::copy(file, &copy)?;
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o444))?;
    symlink(&copy, &link)?;
    attach(&read_only_copy_of(&link)?, file)
}

/// Protects a path again during the run.
pub(super) fn cover_again(mount: &Mount) -> io::Result<()> {
    cover(mount)?.map_or(Ok(()), |folder| sys::make_read_only(folder.as_fd(), false))
}

/// A `/dev` with the harmless devices and terminals of the run's own.
fn build_dev() -> io::Result<OwnedFd> {
    let dev = Path::new("/dev");
    let mut devices = Vec::new();
    for path in DEVICES.iter().map(|name| dev.join(name)).filter(|path| path.exists()) {
        devices.push((copy_of(&path)?, path));
    }
    // The user's other terminals stay outside. `ttyname` finds this one by searching `/dev`.
    let terminal = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()]
        .into_iter()
        .find_map(|stream| rustix::termios::ttyname(stream, Vec::new()).ok());
    if let Some(Ok(terminal)) = terminal.map(|name| copy_of(Path::new(OsStr::from_bytes(name.as_bytes())))) {
        devices.push((terminal, dev.join("console")));
    }

    let folder = new_tmpfs("755")?;
    attach(&folder, dev)?;
    let terminals =
        new_filesystem("devpts", &[("ptmxmode", "666"), ("mode", "620")], MountAttrFlags::MOUNT_ATTR_NOEXEC)?;
    devices.push((terminals, dev.join("pts")));
    for (device, path) in &devices {
        attach_at_new(device, path)?;
    }
    for (name, target) in
        [("ptmx", "pts/ptmx"), ("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")]
    {
        symlink(target, dev.join(name))?;
    }

    Ok(folder)
}

/// The supervisor writes through the lower mount; the run sees only the read-only upper one.
fn attach_inside(inside: &OwnedFd) -> io::Result<()> {
    let place = Path::new(INSIDE);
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
