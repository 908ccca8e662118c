//! The seccomp filter: the few ways out that namespaces leave open.
//!
//! It is written by hand because seccompiler kills every 32-bit program and lets x32 calls by.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// The numbers of the calls that matter, in one calling convention.
struct Abi {
    arch: u32,
    socket: u32,
    ioctl: u32,
    kill: u32,
    /// `add_key`, which `request_key` and `keyctl` follow.
    add_key: u32,
    socketcall: Option<u32>,
}

#[cfg(target_arch = "x86_64")]
const ABIS: &[Abi] = &[
    Abi { arch: 0xc000_003e, socket: 41, ioctl: 16, kill: 62, add_key: 248, socketcall: None },
    Abi { arch: 0x4000_0003, socket: 359, ioctl: 54, kill: 37, add_key: 286, socketcall: Some(102) },
];

#[cfg(target_arch = "aarch64")]
const ABIS: &[Abi] = &[Abi { arch: 0xc000_00b7, socket: 198, ioctl: 29, kill: 129, add_key: 217, socketcall: None }];

const IO_URING_SETUP: u32 = 425;
const X32_CALLS: u32 = 0x4000_0000;

struct Refusal {
    call: u32,
    /// Only when this argument has this value. The kernel ignores the upper half of each.
    when: Option<(u32, u32)>,
    errno: i32,
}

fn refusals(abi: &Abi, refuse_group_kill: bool) -> Vec<Refusal> {
    let always = |call| Refusal { call, when: None, errno: libc::ENOSYS };
    let when = |call, argument, value, errno| Refusal { call, when: Some((argument, value)), errno };
    let mut refusals = vec![
        // vsock reaches the hypervisor from any network namespace.
        when(abi.socket, 0, libc::AF_VSOCK as u32, libc::EAFNOSUPPORT),
        // Typing into the terminal would run commands in the user's shell.
        when(abi.ioctl, 1, libc::TIOCSTI as u32, libc::EPERM),
        when(abi.ioctl, 1, libc::TIOCLINUX as u32, libc::EPERM),
    ];
    // io_uring makes sockets where this filter cannot see it.
    refusals.extend((IO_URING_SETUP..IO_URING_SETUP + 3).map(always));
    // The kernel's keyrings hold the session's Kerberos tickets and tokens.
    refusals.extend((abi.add_key..abi.add_key + 3).map(always));
    // The oldest way to make a socket hides the family behind a pointer.
    refusals.extend(abi.socketcall.map(|call| when(call, 0, 1, libc::EAFNOSUPPORT)));
    // A shared process group reaches across the PID namespace.
    refusals.extend(refuse_group_kill.then(|| when(abi.kill, 0, 0, libc::EPERM)));
    refusals
}

pub(crate) fn program(refuse_group_kill: bool) -> Vec<sock_filter> {
    const CALL: u32 = 0;
    const ARCH: u32 = 4;
    let plain = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let load = |offset| plain(BPF_LD | BPF_W | BPF_ABS, offset);
    let fail = |errno: i32| plain(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32);
    let skip_unless = |test: u32, k, skip: usize| sock_filter { jf: skip as u8, ..plain(BPF_JMP | test | BPF_K, k) };

    let mut program = Vec::new();
    for abi in ABIS {
        let mut body = vec![load(CALL), skip_unless(BPF_JGE, X32_CALLS, 1), fail(libc::ENOSYS)];
        for Refusal { call, when, errno } in refusals(abi, refuse_group_kill) {
            match when {
                None => body.extend([skip_unless(BPF_JEQ, call, 1), fail(errno)]),
                Some((argument, value)) => body.extend([
                    skip_unless(BPF_JEQ, call, 4),
                    load(16 + 8 * argument),
                    skip_unless(BPF_JEQ, value, 1),
                    fail(errno),
                    load(CALL),
                ]),
            }
        }
        body.push(plain(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW));
        program.extend([load(ARCH), skip_unless(BPF_JEQ, abi.arch, body.len())]);
        program.extend(body);
    }
    program.push(plain(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS));
    program
}
