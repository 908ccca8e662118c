//! Seccomp filters, and the rules that both rungs have.
//!
//! They are written by hand because seccompiler kills every 32-bit program, lets x32 calls by, and
//! cannot hand a call over.

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

use crate::MountPlan;

/// The numbers of the calls that matter, in one calling convention.
pub(super) struct Abi {
    arch: u32,
    pub socket: u32,
    pub ioctl: u32,
    pub kill: u32,
    pub seccomp: u32,
    pub prlimit: u32,
    /// Each call that opens a file, and the place of its flags.
    pub opens: &'static [(u32, u32)],
    pub truncates: &'static [u32],
    /// `execve` and `execveat`.
    execs: [u32; 2],
    /// `add_key`, which `request_key` and `keyctl` follow.
    add_key: u32,
    /// Only a 32-bit convention has it.
    pub socketcall: Option<u32>,
}

#[cfg(target_arch = "x86_64")]
const ABIS: &[Abi] = &[
    Abi {
        arch: 0xc000_003e,
        socket: 41,
        ioctl: 16,
        kill: 62,
        seccomp: 317,
        prlimit: 302,
        opens: &[(2, 1), (257, 2)],
        truncates: &[76],
        execs: [59, 322],
        add_key: 248,
        socketcall: None,
    },
    Abi {
        arch: 0x4000_0003,
        socket: 359,
        ioctl: 54,
        kill: 37,
        seccomp: 354,
        prlimit: 340,
        opens: &[(5, 1), (295, 2)],
        truncates: &[92, 193],
        execs: [11, 358],
        add_key: 286,
        socketcall: Some(102),
    },
];

#[cfg(target_arch = "aarch64")]
const ABIS: &[Abi] = &[Abi {
    arch: 0xc000_00b7,
    socket: 198,
    ioctl: 29,
    kill: 129,
    seccomp: 277,
    prlimit: 261,
    opens: &[(56, 2)],
    truncates: &[45],
    execs: [221, 281],
    add_key: 217,
    socketcall: None,
}];

const IO_URING_SETUP: u32 = 425;
const CLONE3: u32 = 435;
const X32_CALLS: u32 = 0x4000_0000;

/// How a call that starts a program takes its arguments.
#[derive(Clone, Copy)]
pub(super) struct Exec {
    pub takes_folder: bool,
    pub pointer_size: usize,
}

pub(super) fn exec_of(convention: u32, call: i64) -> Option<Exec> {
    let abi = ABIS.iter().find(|abi| abi.arch == convention)?;
    let place = abi.execs.iter().position(|exec| i64::from(*exec) == call)?;
    Some(Exec { takes_folder: place == 1, pointer_size: if abi.socketcall.is_some() { 4 } else { 8 } })
}

pub(super) fn exec_rules(abi: &Abi) -> [Rule; 2] {
    abi.execs.map(Rule::notify)
}

/// The first rule that fits a call decides it. What none fits goes ahead.
pub(super) struct Rule {
    call: u32,
    /// Each an argument, a test and a value. The kernel ignores the upper half of these arguments.
    tests: Vec<(u32, u32, u32)>,
    action: u32,
}

impl Rule {
    fn new(call: impl Into<i64>, action: u32) -> Self {
        Self { call: call.into() as u32, tests: Vec::new(), action }
    }

    /// With an `errno` of 0 the call does nothing, and seems to succeed.
    pub(super) fn fail(call: impl Into<i64>, errno: i32) -> Self {
        Self::new(call, libc::SECCOMP_RET_ERRNO | errno as u32)
    }

    pub(super) fn notify(call: impl Into<i64>) -> Self {
        Self::new(call, libc::SECCOMP_RET_USER_NOTIF)
    }

    pub(super) fn allow(call: impl Into<i64>) -> Self {
        Self::new(call, libc::SECCOMP_RET_ALLOW)
    }

    pub(super) fn when(mut self, argument: u32, is: i32) -> Self {
        self.tests.push((argument, BPF_JEQ, is as u32));
        self
    }

    pub(super) fn with_flag(mut self, argument: u32, flag: i32) -> Self {
        self.tests.push((argument, BPF_JSET, flag as u32));
        self
    }
}

/// The few ways out that namespaces leave open.
pub(super) fn common_rules(abi: &Abi, mount_plan: &MountPlan, refuse_group_kill: bool) -> Vec<Rule> {
    let mut rules = vec![
        // vsock reaches the hypervisor from any network namespace.
        Rule::fail(abi.socket, libc::EAFNOSUPPORT).when(0, libc::AF_VSOCK),
        // Typing into the terminal would run commands in the user's shell.
        Rule::fail(abi.ioctl, libc::EPERM).when(1, libc::TIOCSTI as i32),
        Rule::fail(abi.ioctl, libc::EPERM).when(1, libc::TIOCLINUX as i32),
    ];
    // io_uring makes sockets where this filter cannot see it.
    rules.extend((IO_URING_SETUP..IO_URING_SETUP + 3).map(|call| Rule::fail(call, libc::ENOSYS)));
    // The kernel's keyrings hold the session's Kerberos tickets and tokens.
    rules.extend((abi.add_key..abi.add_key + 3).map(|call| Rule::fail(call, libc::ENOSYS)));
    // The oldest way to make a socket hides the family behind a pointer.
    rules.extend(abi.socketcall.map(|call| Rule::fail(call, libc::EAFNOSUPPORT).when(0, 1)));
    // It can start a process in another of the user's cgroups. C libraries fall back on `clone`.
    rules.extend(mount_plan.cgroup.as_ref().map(|_| Rule::fail(CLONE3, libc::ENOSYS)));
    // A shared process group reaches across the PID namespace.
    rules.extend(refuse_group_kill.then(|| Rule::fail(abi.kill, libc::EPERM).when(0, 0)));
    rules
}

pub(super) fn program(rules: impl Fn(&Abi) -> Vec<Rule>) -> Vec<sock_filter> {
    const CALL: u32 = 0;
    const ARCH: u32 = 4;
    let plain = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let (load, end) = (|offset| plain(BPF_LD | BPF_W | BPF_ABS, offset), |action| plain(BPF_RET | BPF_K, action));
    let skip_unless = |test: u32, k, skip: usize| sock_filter { jf: skip as u8, ..plain(BPF_JMP | test | BPF_K, k) };

    let mut program = Vec::new();
    for abi in ABIS {
        let mut body =
            vec![load(CALL), skip_unless(BPF_JGE, X32_CALLS, 1), end(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32)];
        for Rule { call, tests, action } in rules(abi) {
            body.push(skip_unless(BPF_JEQ, call, 2 * tests.len() + 2));
            for (done, &(argument, test, value)) in tests.iter().enumerate() {
                body.extend([load(16 + 8 * argument), skip_unless(test, value, 2 * (tests.len() - done) - 1)]);
            }
            body.extend([end(action), load(CALL)]);
        }
        body.push(end(libc::SECCOMP_RET_ALLOW));
        let is_this_one = sock_filter { jt: 1, ..plain(BPF_JMP | BPF_JEQ | BPF_K, abi.arch) };
        program.extend([load(ARCH), is_this_one, plain(BPF_JMP | BPF_JA, body.len() as u32)]);
        program.extend(body);
    }
    program.push(end(libc::SECCOMP_RET_KILL_PROCESS));
    program
}
