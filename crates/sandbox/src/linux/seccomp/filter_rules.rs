//! The calls that the seccomp rung hands to the supervisor, and those that it refuses.

use libc::{EAFNOSUPPORT, EOPNOTSUPP, EPERM, IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};

use crate::Kernel;
use crate::linux::filter::{self, Abi, Rule};

pub(super) fn program(kernel: Kernel, shares_group: bool) -> Vec<libc::sock_filter> {
    filter::program(|abi| {
        let mut rules = filter::common_rules(abi, shares_group && !kernel.scopes_signals());
        // Once the supervisor is dead, a listener of the run's own would get the calls and let them by.
        rules.push(Rule::fail(abi.seccomp, EPERM).with_flag(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32));
        // Without Landlock's scope, "every process" is every one of the user's.
        rules.extend((!kernel.scopes_signals()).then(|| Rule::fail(abi.kill, EPERM).when(0, -1)));
        // A limit on another's processor time or descriptors would end it, and Landlock does not see that.
        rules.extend([Rule::allow(abi.prlimit).when(0, 0), Rule::fail(abi.prlimit, EPERM)]);
        rules.extend(abi.socketcall.map_or_else(|| native(kernel), |socketcall| without_network(abi, socketcall)));
        rules
    })
}

/// A 32-bit program runs, with no sockets. Their calls follow `socket`, up to `shutdown`.
fn without_network(abi: &Abi, socketcall: u32) -> Vec<Rule> {
    const SENDMMSG: u32 = 345;
    (abi.socket..abi.socket + 15).chain([socketcall, SENDMMSG]).map(|call| Rule::fail(call, EAFNOSUPPORT)).collect()
}

fn native(kernel: Kernel) -> Vec<Rule> {
    let option = |level, name| Rule::fail(libc::SYS_setsockopt, EOPNOTSUPP).when(1, level).when(2, name);
    let fast_open = |call, flags| Rule::fail(call, EOPNOTSUPP).with_flag(flags, libc::MSG_FASTOPEN);
    let mut rules = vec![
        // Node and glibc list the machine's addresses this way. Without a capability it changes nothing.
        Rule::allow(libc::SYS_socket).when(0, libc::AF_NETLINK).when(2, libc::NETLINK_ROUTE),
        Rule::notify(libc::SYS_socket),
        Rule::notify(libc::SYS_bind),
        Rule::notify(libc::SYS_listen),
        Rule::notify(libc::SYS_connect),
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
        // The user's other terminals lie beside a new one, so the run cannot open it by itself.
        Rule::notify(libc::SYS_ioctl).when(1, libc::TIOCGPTPEER as i32),
        // ssh-agent and others hide their memory, and the supervisor could not read their addresses.
        Rule::fail(libc::SYS_prctl, 0).when(0, libc::PR_SET_DUMPABLE).when(1, 0),
    ];
    // Landlock sees this call only from ABI 3. Programs mostly use `ftruncate`.
    rules.extend((kernel.landlock_abi < 3).then(|| Rule::fail(libc::SYS_truncate, EPERM)));
    rules
}
