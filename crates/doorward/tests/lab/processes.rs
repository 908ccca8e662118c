//! Sockets, processes, descriptors and the environment, on this kernel and as on an older one.

use std::os::unix::net::UnixListener;

use prove::{LabUser, eventually};

use crate::{lab, serve_banner};

/// The newest that this kernel has, and Linux 6.8's.
const LANDLOCK_ABIS: [&str; 2] = ["99", "4"];

fn knock(path: &str) -> String {
    format!("socat -u /dev/null UNIX-CONNECT:{path} && echo reached")
}

#[test]
fn the_machines_sockets_are_reached_only_by_grant_and_the_runs_own_work() {
    lab(|_, user| {
        user.outside("mkdir -p deep/er");
        let _listening =
            ["~/agent.sock", "deep/er/agent.sock"].map(|name| UnixListener::bind(user.path(name)).unwrap());
        for abi in LANDLOCK_ABIS {
            user.set("DOORWARD_LANDLOCK_ABI", abi);
            for path in ["$HOME/agent.sock", "deep/er/agent.sock"] {
                assert_eq!(user.inside("", &knock(path)), "", "{path} {abi}");
                assert_eq!(user.inside(&user.policy(&format!("files.sockets = ['{path}']")), &knock(path)), "reached");
            }
            let own = LabUser::python(
                "import multiprocessing as m; print(m.get_context('forkserver').Pool(1).map(abs, [-1]))",
            );
            assert_eq!(user.inside("", &own), "[1]");

            let mut live = user.shell("");
            let _later = UnixListener::bind(user.path(&format!("deep/er/later-{abi}.sock"))).unwrap();
            eventually(|| live.ask(&knock(&format!("deep/er/later-{abi}.sock"))).is_empty());
        }
        let start = &user.records("run.start")[0];
        assert_eq!(
            (&start["planned"]["unix-sockets"], &start["achieved"]["unix-sockets"]),
            (&"landlock".into(), &"masked".into())
        );
    });
}

#[test]
fn a_container_engines_socket_needs_leave_to_run_degraded() {
    lab(|_, user| {
        let _engine = UnixListener::bind(user.path("~/docker.sock")).unwrap();
        let flags = user.policy("files.sockets = ['~/docker.sock']");
        user.run(&flags, "true").fails(125, &["docker.sock", "--allow-degraded"]);
        let out = user.inside(
            &format!("{flags} --allow-degraded"),
            &format!("{}; grep state $DOORWARD_STATUS", knock("$HOME/docker.sock")),
        );
        assert!(
            out.starts_with("reached")
                && out.contains("degraded")
                && user.records("run.start")[0]["state"] == "degraded",
            "{out}"
        );
    });
}

#[test]
fn vsock_io_uring_keyrings_and_typing_into_the_terminal_are_closed() {
    lab(|_, user| {
        // Each call has an argument that the kernel itself would refuse with another error, so
        // nothing is opened or typed even outside.
        let script = LabUser::python(
            r#"
            import ctypes, errno, platform, termios
            libc = ctypes.CDLL(None, use_errno=True)
            socket, ioctl, keyctl = dict(x86_64=(41, 16, 250), aarch64=(198, 29, 219))[platform.machine()]
            for call in (socket, 40, 99, 0), (425, 0, 0), (keyctl, 999), (ioctl, -1, termios.TIOCSTI, 0), (ioctl, -1, termios.TIOCSTI | 1 << 32, 0):
                libc.syscall(*map(ctypes.c_long, call)); print(errno.errorcode[ctypes.get_errno()], end=" ")"#,
        );
        let (inside, outside) = (user.inside("", &script), user.outside(&script));
        assert_eq!(inside, "EAFNOSUPPORT ENOSYS ENOSYS EPERM EPERM");
        assert!(outside.starts_with("EINVAL") && outside.ends_with("EBADF EBADF"), "{outside}");
    });
}

#[test]
fn other_processes_can_be_neither_seen_nor_signalled() {
    lab(|_, user| {
        let bystander = user.start("exec sleep 600.7");
        // In a script on a terminal, the command shares the script's process group.
        user.write(
            "group",
            "trap 'echo reached-$((1+1))' USR1; $1 sh -c 'trap : USR1; kill -USR1 0'; sleep 0.2; echo over-$((1+1))",
        );
        for abi in LANDLOCK_ABIS {
            user.set("DOORWARD_LANDLOCK_ABI", abi);
            assert!(
                !user.inside("", &format!("kill -9 {} -1; cat /proc/[0-9]*/comm", bystander.id())).contains("sleep")
                    && LabUser::is_running("600.7")
            );
            let mut terminal = user.terminal();
            for (launcher, reached) in [("env", true), ("doorward run --", false)] {
                terminal.send(&format!("bash group '{launcher}'"));
                assert_eq!(terminal.until("over-2").contains("reached-2"), reached, "{launcher} {abi}");
                assert_eq!(user.outside(&format!("bash group '{launcher}'")).contains("reached-2"), reached);
            }
        }
    });
}

#[test]
fn no_inherited_descriptor_leads_out() {
    lab(|lab, user| {
        serve_banner(lab);
        let with = |launcher: &str| {
            user.outside(&format!("exec 9<> /dev/tcp/allowed.test/22; {launcher} bash -c 'head -1 <&9; echo ran'"))
        };
        assert_eq!((with("").as_str(), with("doorward run --").as_str()), ("SSH-2.0-lab\r\nran", "ran"));
        user.doorward("run -- true < /dev/tcp/allowed.test/22").fails(125, &["standard input is a socket"]);
        user.doorward("run -- true < /").fails(125, &["standard input is a folder"]);
    });
}

#[test]
fn a_setting_lets_a_run_make_sandboxes_that_cannot_undo_its_walls() {
    lab(|_, user| {
        user.write("~/.aws/credentials", "dummy-secret");
        let script = "bwrap --unshare-all --ro-bind / / echo nested
            unshare -rm sh -c 'umount -l ~/.aws; mount -o remount,bind,rw /run; cat ~/.aws/credentials; touch ~/there'";
        assert_eq!(user.inside("", script), "");
        assert_eq!(user.inside(&user.policy("files.nested_sandboxes = true"), script), "nested");
        assert_eq!(user.read("~/there"), None);
    });
}

#[test]
fn variables_that_look_secret_stay_outside() {
    lab(|_, user| {
        let shaped = format!("AK{}{}", "IA", "DUMMY234".repeat(2));
        let outside = [
            ("GITHUB_TOKEN", "dummy-1"),
            ("aws_secret_access_key", "dummy-2"),
            ("PGPASSWORD", "dummy-3"),
            ("AUTH_URL", "https://a.test/dummy7f3a9c1e5b2d"),
            ("DATABASE_URL", "postgres://user:dummy-4@db.test/"),
            ("DOORWARD_SIGNING_KEY", &"d5".repeat(32)),
            ("https_proxy", "http://dummy-6.test:3128"),
            ("INNOCENT", &shaped),
        ];
        let inside = [
            ("NPM_TOKEN", "wanted"),
            ("EDITOR", "vi"),
            ("AUTH_MODE", "oidc"),
            ("SORT_KEY", "name"),
            ("MAX_THINKING_TOKENS", "9000"),
            ("SSH_AUTH_SOCK", "/none"),
            ("GIT_AUTHOR_NAME", "lab"),
        ];
        outside.iter().chain(&inside).for_each(|(name, value)| user.set(name, *value));
        let flags = user.policy("env = { pass = ['NPM_TOKEN', 'DOORWARD_SIGNING_KEY'], set.PLACE = '~/x' }");
        let done = user.run(&flags, "env; cat /proc/*/environ; true");
        assert!(outside.iter().all(|(_, value)| !done.out.contains(value)), "{}", done.out);
        assert!(
            inside.iter().all(|(name, value)| done.out.contains(&format!("{name}={value}\n")))
                && done.out.contains("PLACE=/run/lab/home/x"),
            "{}",
            done.out
        );
        done.fails(0, &["names DOORWARD_SIGNING_KEY"]);
    });
}

#[test]
fn the_command_and_the_supervisor_keep_the_callers_processors() {
    lab(|_, user| {
        let allowed = "grep Cpus_allowed_list";
        let mut live = user.shell("");
        let callers = user.outside(&format!("{allowed} /proc/self/status"));
        assert_eq!(live.ask(&format!("{allowed} /proc/self/status")), callers);
        let everyones = user.outside(&format!("{allowed} -hs /proc/[0-9]*/task/*/status | sort -u || true"));
        assert_eq!(everyones, callers);
        let first = callers.split(['\t', '-', ',']).nth(1).unwrap();
        let alone = user.outside(&format!("taskset -c {first} doorward run -- {allowed} /proc/self/status"));
        assert_eq!(alone, format!("Cpus_allowed_list:\t{first}"));
    });
}

#[test]
fn a_run_passes_its_processor_time_on_and_leaves_no_orphan() {
    crate::on_each_rung(|_, user| {
        user.write("busy.py", "import time\nwhile time.process_time() < 0.2: pass");
        // As a process 1 that does not reap, the caller becomes the parent of whatever is left behind.
        let caller = LabUser::python(
            "import ctypes, os, subprocess
 assert not ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
 for _ in range(4):
     before = sum(os.times()[2:4])
     subprocess.run(['doorward', 'run', '--allow', 'allowed.test', 'sh', '-c', 'curl -s allowed.test; python3 busy.py'])
     print('', sum(os.times()[2:4]) - before > 0.15, open(f'/proc/self/task/{os.getpid()}/children').read().split(), flush=True)",
        );
        assert_eq!(user.outside(&caller), ["hello\n True []"; 4].join("\n"));
    });
}
