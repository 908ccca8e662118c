//! An ordinary user of the lab's machine.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::process::Command;

use crate::linux::filter::{self, Rule};
use crate::sys;

/// The files that make a new user namespace's one user and group `inside`, and what to write in them.
pub(super) fn maps(inside: u32, (uid, gid): (u32, u32)) -> [(&'static str, String); 3] {
    [
        ("/proc/self/setgroups", "deny".into()),
        ("/proc/self/uid_map", format!("{inside} {uid} 1")),
        ("/proc/self/gid_map", format!("{inside} {gid} 1")),
    ]
}

/// Has `command` start as this user, in a session of its own and so with no terminal.
pub fn as_user(command: &mut Command, uid: u32, in_container: bool) {
    let filter = in_container.then(|| filter::program(|abi| abi.socketcall.map_or_else(container, |_| Vec::new())));
    sys::start_in_user_namespace(command, maps(uid, (0, 0)), filter);
}

/// What Docker's default profile refuses.
fn container() -> Vec<Rule> {
    use libc::*;
    const NAMESPACES: i32 =
        CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;
    const REFUSED: &[&[c_long]] = &[
        &[SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_mount_setattr],
        &[SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_open_tree, SYS_move_mount],
        &[SYS_pidfd_getfd, SYS_kcmp, SYS_process_madvise, SYS_open_by_handle_at, SYS_userfaultfd],
        &[SYS_bpf, SYS_perf_event_open, SYS_fanotify_init, SYS_syslog, SYS_vhangup, SYS_quotactl],
        &[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register],
        &[SYS_add_key, SYS_request_key, SYS_keyctl, SYS_sethostname, SYS_setdomainname],
        &[SYS_get_mempolicy, SYS_set_mempolicy, SYS_mbind, SYS_move_pages, SYS_migrate_pages],
        &[SYS_acct, SYS_reboot, SYS_swapon, SYS_swapoff, SYS_settimeofday, SYS_clock_settime],
        &[SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load],
    ];
    let mut rules = vec![
        Rule::fail(SYS_clone3, ENOSYS),
        Rule::fail(SYS_clone, EPERM).with_flag(0, NAMESPACES),
        Rule::fail(SYS_socket, EPERM).when(0, AF_VSOCK),
    ];
    rules.extend(REFUSED.concat().into_iter().map(|call| Rule::fail(call, EPERM)));
    rules
}

/// The address of a Unix socket that has a name and no file.
pub fn abstract_address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}
