//! Sets up the lab's new namespaces: its network, its own folders and its `/etc`.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{self, MountFlags, MountPropagationFlags};

use crate::error::Context;
use crate::lab::LabLayout;
use crate::linux::netlink::{Attributes, Batch, Netlink};
use crate::linux::netns::mounts::{attach_at_new, copy_of};
use crate::linux::netns::network::{bring_lo_up, local_route};
use crate::sys;

const LIBRARIES: &str = "/etc/ld.so.cache";
const TRUSTED: &str = "/etc/ssl/certs/ca-certificates.crt";
/// A lab that borrows the machine's `/etc` still has none of these.
const NEVER_BORROWED: &[&str] = &["doorward", "gitconfig", "npmrc", "pip.conf", "ssh"];

pub(super) fn detach_from_the_machine() -> io::Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).context("mounting")
}

pub(super) fn mount_proc() -> io::Result<()> {
    Ok(mount::mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)?)
}

/// Covers a folder with a disk that is soon full.
pub fn mount_small_disk(folder: &Path) -> io::Result<()> {
    mount::mount("lab", folder, "tmpfs", MountFlags::empty(), c"size=1m").context(folder.display())
}

/// For the command that `enter` started.
pub fn seal(layout: &LabLayout<'_>) -> io::Result<()> {
    // Whatever follows must never happen to a real machine.
    if !is_an_unused_lab()? {
        return Err(io::Error::other("this is not a new lab"));
    }
    // What the lab's caller left open leads out of it.
    crate::sys::close_others_on_exec()?;
    set_up_network(layout).context("laying the network")?;
    // The loader may need it to start doorward, and it may be a link into what is about to be covered.
    let libraries = fs::read(LIBRARIES).ok().filter(|_| !layout.borrows_machine);
    cover_folders(layout).context("covering the machine's folders")?;
    make_etc(layout).context("making /etc")?;
    libraries.map_or(Ok(()), |cache| fs::write(LIBRARIES, cache))
}

/// A user namespace of one id owns no mount of the machine's, and a network with no link up leads nowhere.
fn is_an_unused_lab() -> io::Result<bool> {
    let mut batch = Batch::default();
    batch.push(libc::RTM_GETLINK, libc::NLM_F_DUMP, &[0; 16], &Attributes::default());
    let is_down = |link: &Vec<u8>| {
        let flags = link.get(8..).and_then(<[u8]>::first_chunk).map(|flags| i32::from_ne_bytes(*flags));
        flags.is_some_and(|flags| flags & libc::IFF_UP == 0)
    };
    Ok(matches!(Vec::from_iter(fs::read_to_string("/proc/self/uid_map")?.split_whitespace())[..], ["0", _, "1"])
        && rustix::process::getppid().is_some_and(|parent| parent.is_init())
        && Netlink::open(None)?.ask(&batch, true)?.iter().all(is_down))
}

/// The world's addresses are local routes, not the interface's, so they are not "this machine's own".
fn set_up_network(layout: &LabLayout<'_>) -> io::Result<()> {
    let netlink = Netlink::open(None)?;
    bring_lo_up(&netlink, layout.own_address, libc::RT_SCOPE_UNIVERSE)?;
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    let has_ipv6 = fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1").is_ok();
    for &(block, length) in layout.world {
        match (block, local_route(&netlink, block, length, None)) {
            (IpAddr::V6(_), Err(_)) if !has_ipv6 || !layout.borrows_machine => {}
            (_, added) => added?,
        }
    }
    Ok(())
}

/// What a trial leaves behind ends with the lab.
fn cover_folders(layout: &LabLayout<'_>) -> io::Result<()> {
    let doorward = copy_of(&layout.doorward.canonicalize()?)?;
    if !layout.borrows_machine {
        sys::make_read_only(fs::File::open("/")?.as_fd(), true)?;
        sys::make_read_only(doorward.as_fd(), false)?;
        mount_proc()?;
    }
    mount::mount("lab", "/run", "tmpfs", MountFlags::empty(), c"mode=755")?;
    // Tests read their checkout and their build, which may lie in one of these.
    let needed =
        if layout.borrows_machine { vec![std::env::current_dir()?, layout.doorward.into()] } else { Vec::new() };
    for folder in ["/tmp", "/var/tmp", "/dev/shm"].map(Path::new).into_iter().filter(|folder| folder.is_dir()) {
        cover_all_but(folder, &needed)?;
    }
    attach_at_new(&doorward, &layout.root.join("bin/doorward"))
}

/// Empties `folder`, but for its entries that hold something `needed`.
fn cover_all_but(folder: &Path, needed: &[PathBuf]) -> io::Result<()> {
    let entry_of = |path: &PathBuf| Some(folder.join(path.strip_prefix(folder).ok()?.iter().next()?));
    let kept = BTreeSet::from_iter(needed.iter().filter_map(entry_of));
    let copies = kept.iter().map(|entry| copy_of(entry)).collect::<io::Result<Vec<_>>>()?;
    mount::mount("lab", folder, "tmpfs", MountFlags::empty(), None)?;
    copies.iter().zip(&kept).try_for_each(|(copy, entry)| attach_at_new(copy, entry))
}

fn make_etc(layout: &LabLayout<'_>) -> io::Result<()> {
    let [etc, machines, authority] = ["etc", "machine-etc", "authority.pem"].map(|name| layout.root.join(name));
    fs::write(&authority, layout.authority)?;
    for folder in ["doorward", "ssh"] {
        fs::create_dir_all(etc.join(folder))?;
    }
    for (name, content) in layout.etc {
        fs::write(etc.join(name), content)?;
    }
    if !layout.borrows_machine {
        mount::mount_bind(&etc, "/etc")?;
        return fs::create_dir_all("/etc/ssl/certs").and_then(|()| fs::write(TRUSTED, layout.authority));
    }
    attach_at_new(&copy_of(Path::new("/etc"))?, &machines)?;
    for entry in fs::read_dir(&machines)? {
        let name = entry?.file_name();
        let (theirs, ours) = (machines.join(&name), etc.join(&name));
        if !ours.exists() && !NEVER_BORROWED.iter().any(|never| name == *never) {
            symlink(theirs.read_link().unwrap_or(theirs), ours)?;
        }
    }
    mount::mount_bind(&etc, "/etc")?;
    Ok(mount::mount_bind(&authority, TRUSTED)?)
}
