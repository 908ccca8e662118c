//! The calls that the seccomp rung hands to the supervisor, and those that it refuses.

use libc::{EAFNOSUPPORT, EOPNOTSUPP, EPERM, IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};

use super::datagrams::INTERFACE_REQUESTS;
use crate::linux::filter::{self, Abi, Rule};
use crate::{Kernel, MountPlan};

pub(super) fn program(kernel: Kernel, mount_plan: &MountPlan, shares_group: bool) -> Vec<libc::sock_filter> {
    filter::program(|abi| {
        let mut rules = filter::common_rules(abi, mount_plan, shares_group && !kernel.scopes_signals());
        rules.extend(filter::exec_rules(abi).into_iter().filter(|_| mount_plan.reports_programs != Some(false)));
        // Once the supervisor is dead, a listener of the run's own would get the calls and let them by.
        rules.push(Rule::fail(abi.seccomp, EPERM).with_flag(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32));
        // Without Landlock's scope, "every process" is every one of the user's.
        rules.extend((!kernel.scopes_signals()).then(|| Rule::fail(abi.kill, EPERM).when(0, -1)));
        // A limit on another's processor time or descriptors would end it, and Landlock does not see that.
        rules.push(Rule::allow(abi.prlimit).when(0, 0));
        rules.push(handed_over(abi, abi.prlimit));
        rules.extend((!kernel.sees_truncation()).then(|| truncation(abi)).into_iter().flatten());
        rules.extend(abi.socketcall.map_or_else(native, |socketcall| without_network(abi, socketcall)));
        rules
    })
}

/// The supervisor does not know a 32-bit program's calls.
fn handed_over(abi: &Abi, call: u32) -> Rule {
    if abi.socketcall.is_none() { Rule::notify(call) } else { Rule::fail(call, EPERM) }
}

/// Landlock checks an `open` by its mode of access alone, so `O_TRUNC` must come with one that writes.
fn truncation(abi: &Abi) -> Vec<Rule> {
    const OPENAT2: u32 = 437;
    // Its flags lie behind a pointer. Programs fall back on `openat`, as they must before Linux 5.6.
    let mut rules = vec![Rule::fail(OPENAT2, libc::ENOSYS)];
    for &(call, flags) in abi.opens {
        let refuse = || Rule::fail(call, libc::EACCES).with_flag(flags, libc::O_TRUNC);
        // Both bits together ask for neither reading nor writing.
        rules.push(refuse().with_flag(flags, libc::O_WRONLY).with_flag(flags, libc::O_RDWR));
        rules.push(Rule::allow(call).with_flag(flags, libc::O_WRONLY | libc::O_RDWR));
        rules.push(refuse());
    }
    rules.into_iter().chain(abi.truncates.iter().map(|&call| handed_over(abi, call))).collect()
}

/// A 32-bit program runs, with no sockets. Their calls follow `socket`, up to `shutdown`.
fn without_network(abi: &Abi, socketcall: u32) -> Vec<Rule> {
    const SENDMMSG: u32 = 345;
    (abi.socket..abi.socket + 15).chain([socketcall, SENDMMSG]).map(|call| Rule::fail(call, EAFNOSUPPORT)).collect()
}

fn native() -> Vec<Rule> {
    let option = |level, name| Rule::fail(libc::SYS_setsockopt, EOPNOTSUPP).when(1, level).when(2, name);
    let fast_open = |call, flags| Rule::fail(call, EOPNOTSUPP).with_flag(flags, libc::MSG_FASTOPEN);
    let mut rules = vec![
        // Node and glibc list the machine's addresses this way. Without a capability it changes nothing.
        Rule::allow(libc::SYS_socket).when(0, libc::AF_NETLINK).when(2, libc::NETLINK_ROUTE),
        Rule::notify(libc::SYS_socket),
        Rule::notify(libc::SYS_bind),
        Rule::notify(libc::SYS_listen),
        Rule::notify(libc::SYS_connect),
        // c-ares asks who sent a datagram. A plain `recv` does not.
        Rule::notify(libc::SYS_recvfrom).with_flag(4, -1),
        // This bit is in the types of datagram and raw sockets. The others reach only their own pair.
        Rule::notify(libc::SYS_socketpair).with_flag(1, libc::SOCK_DGRAM),
        Rule::allow(libc::SYS_socketpair).when(0, libc::AF_UNIX),
        Rule::fail(libc::SYS_socketpair, EAFNOSUPPORT),
        // Fast Open connects by sending.
        fast_open(libc::SYS_sendto, 3),
        fast_open(libc::SYS_sendmsg, 2),
        fast_open(libc::SYS_sendmmsg, 3),
        option(IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT),
        // A source route or a device would take a packet elsewhere than its address says.
        option(IPPROTO_IP, libc::IP_OPTIONS),
        option(IPPROTO_IPV6, libc::IPV6_RTHDR),
        option(IPPROTO_IPV6, libc::IPV6_2292PKTOPTIONS),
        option(SOL_SOCKET, libc::SO_BINDTODEVICE),
        option(SOL_SOCKET, libc::SO_BINDTOIFINDEX),
        // glibc's resolver gives up unless it can ask for these, and what stands in for its socket has none.
        Rule::fail(libc::SYS_setsockopt, 0).when(1, IPPROTO_IP).when(2, libc::IP_RECVERR),
        Rule::fail(libc::SYS_setsockopt, 0).when(1, IPPROTO_IPV6).when(2, libc::IPV6_RECVERR),
        // The user's other terminals lie beside a new one, so the run cannot open it by itself.
        Rule::notify(libc::SYS_ioctl).when(1, libc::TIOCGPTPEER as i32),
        // ssh-agent and others hide their memory, and the supervisor could not read their addresses.
        Rule::fail(libc::SYS_prctl, 0).when(0, libc::PR_SET_DUMPABLE).when(1, 0),
    ];
    // Java lists the interfaces this way.
    rules.extend(INTERFACE_REQUESTS.map(|request| Rule::notify(libc::SYS_ioctl).when(1, request as i32)));
    rules
}
