//! What only the seccomp rung has to get right, since it shares the machine's network and files.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use prove::{ALLOWED, DENIED, LabUser, MACHINE, RESOLVER, eventually};

use crate::rungs::{build_musl_client, on_seccomp};
use crate::{ALLOW, on_each_rung};

/// Python in which `tried(step, ...)` prints how each step went.
fn trying(program: &str) -> String {
    LabUser::python(&format!(
        r#"
        import errno, os, struct, threading
        from socket import *
        def tried(*steps):
            for step in steps:
                try: step(); print("ok", end=" ", flush=True)
                except OSError as error: print(errno.errorcode[error.errno], end=" ", flush=True){program}"#
    ))
}

#[test]
fn datagrams_fast_open_and_ip_options_are_closed() {
    on_seccomp(|lab, user| {
        let log = UnixDatagram::bind(user.path("~/log.sock")).unwrap();
        log.set_nonblocking(true).unwrap();
        let script = trying(&format!(
            r#"
        log = os.path.expanduser("~/log.sock")
        tried(lambda: socket(AF_INET, SOCK_DGRAM).sendto(b"x", ("{ALLOWED}", 443)),
              lambda: socket().sendto(b"x", MSG_FASTOPEN, ("{DENIED}", 80)),
              lambda: socket().sendmsg([b"x"], [], MSG_FASTOPEN, ("{DENIED}", 80)),
              lambda: socket().setsockopt(IPPROTO_TCP, 30, 1),
              lambda: socket().setsockopt(IPPROTO_IP, IP_OPTIONS, bytes([1, 1, 1, 0])),
              lambda: socket(AF_UNIX, SOCK_DGRAM).sendto(b"x", log),
              lambda: socketpair(AF_UNIX, SOCK_RAW)[0].sendto(b"x", log))
        one, other = socketpair(AF_UNIX, SOCK_DGRAM); one.sendto(b"pair", log); other.setblocking(False)
        tried(lambda: other.recv(9))"#
        ));
        assert_eq!(user.inside(ALLOW, &script), "ENOTCONN ENOTSUP ENOTSUP ENOTSUP ENOTSUP ENOTCONN EPERM ok");
        assert!(lab.connections().is_empty() && lab.datagrams() == 0 && log.recv(&mut [0; 9]).is_err());
        assert_eq!(user.outside(&script), "ok ok ok ok ok ok ok EAGAIN");
        eventually(|| lab.datagrams() == 1 && log.recv(&mut [0; 9]).is_ok());
    });
}

#[test]
fn a_datagram_socket_reaches_the_runs_resolver_and_nothing_else() {
    on_seccomp(|lab, user| {
        let script = trying(&format!(
            r#"
        query = b"\0\1\1\0\0\1\0\0\0\0\0\0\6direct\4test\0\0\1\0\1"
        own = socket(AF_INET, SOCK_DGRAM); own.settimeout(9)
        tried(lambda: own.connect(("{ALLOWED}", 443)), lambda: own.connect(("{RESOLVER}", 53)))
        own.send(query); own.sendto(query, ("{RESOLVER}", 53))
        print([own.recv(512)[3] & 15 for _ in range(2)])"#
        ));
        assert_eq!((user.inside(ALLOW, &script).as_str(), lab.lookups()), ("EPERM ok [0, 0]", vec![]));
        assert_eq!((user.outside(&script).as_str(), lab.lookups().len()), ("ok ok [3, 3]", 2));
    });
}

#[test]
fn only_what_the_run_may_write_can_be_truncated_on_any_kernel() {
    on_seccomp(|_, user| {
        let script = trying(
            r#"
        theirs = os.path.expanduser("~/shown")
        open("own", "w").write("12345"); os.path.islink("link") or os.symlink(theirs, "link")
        tried(*[lambda mode=mode: os.open(theirs, mode | os.O_TRUNC) for mode in range(4)],
              lambda: os.truncate(theirs, 0), lambda: os.truncate("link", 0), lambda: os.truncate("own", 2),
              lambda: os.truncate(".", 0), lambda: os.truncate("none", 0))
        import ctypes
        how = struct.pack("QQQ", os.O_TRUNC, 0, 0)
        print(ctypes.CDLL(None).syscall(437, -100, theirs.encode(), how, len(how)) < 0, open("own").read(), os.path.getsize(theirs))"#,
        );
        user.write("~/shown", "kept");
        let flags = user.policy("files.show = ['~/shown']");
        for abi in ["2", "3"] {
            user.set("DOORWARD_LANDLOCK_ABI", abi);
            assert_eq!(user.inside(&flags, &script), format!("{}ok EISDIR ENOENT True 12 4", "EACCES ".repeat(6)));
        }
        assert_eq!(user.outside(&script), format!("{}EISDIR ENOENT False 12 0", "ok ".repeat(7)));
    });
}

#[test]
fn an_address_that_changes_during_the_call_leads_nowhere_else() {
    on_seccomp(|lab, user| {
        let script = LabUser::python(&format!(
            r#"
            import ctypes, socket, struct, threading
            libc = ctypes.CDLL(None)
            own = socket.create_server(("127.0.0.1", 8123), backlog=999)
            both = [struct.pack("H", 2) + struct.pack(">H", port) + socket.inet_aton(host) + bytes(8) for host, port in [("127.0.0.1", 8123), ("{DENIED}", 80)]]
            address = ctypes.create_string_buffer(both[0], 16)
            def flip():
                while True:
                    for one in both: ctypes.memmove(address, one, 16)
            threading.Thread(target=flip, daemon=True).start()
            for one in both * 150:
                ctypes.memmove(address, one, 16)  # on a busy machine the other thread may not get a turn
                with socket.socket() as peer: peer.settimeout(1); libc.connect(peer.fileno(), address, 16)"#
        ));
        user.inside("", &script);
        assert!(lab.connections().is_empty() && user.refusals() == "not-listed");
        user.outside(&script);
        eventually(|| !lab.connections().is_empty());
    });
}

#[test]
fn the_runs_own_servers_work_in_every_family_and_a_closed_port_is_free_again() {
    on_each_rung(|_, user| {
        let script = trying(
            r#"
        for family, bound, asked in [(AF_INET, "0.0.0.0", "127.0.0.1"), (AF_INET6, "::1", "::1"), (AF_INET, "127.0.0.1", None)]:
            with socket(family) as finder: finder.bind((bound, 0)); port = finder.getsockname()[1]
            own = create_server((bound, port), family=family)
            tried(lambda: create_connection((asked, port) if asked else own.getsockname()).send(b"x") and own.accept()[0].recv(1))
            own.close()
            tried(lambda: create_connection((asked or bound, port)))
        for name in ["own.sock", "\0own"]:
            own = socket(AF_UNIX); own.bind(name); own.listen()
            tried(lambda: socket(AF_UNIX).connect(own.getsockname()))
        for _ in range(5000): socket().close()
        slow = create_server(("127.0.0.1", 0), backlog=0)
        visit = lambda: create_connection(slow.getsockname()).send(b"x")
        # The first fills the queue and the second waits. Of two at once, the kernel may lose one.
        visit(); __import__("select").select([slow], [], []); threading.Thread(target=visit).start(); __import__("time").sleep(0.1)
        tried(lambda: [(socket(), slow.accept()[0].recv(1)) for _ in range(2)], os.openpty)"#,
        );
        assert_eq!(user.inside("", &script), format!("{}ok ok ok ok", "ok ECONNREFUSED ".repeat(3)));
    });
}

#[test]
fn the_machines_servers_stay_out_of_reach_by_any_name() {
    on_seccomp(|lab, user| {
        lab.serve_http("0.0.0.0", 8200, false);
        let _named = UnixListener::bind(user.path("~/agent.sock")).unwrap();
        let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name("agent").unwrap()).unwrap();
        let script = trying(
            r#"
        own, path = create_server(("127.0.0.1", 0)), socket(AF_UNIX)
        path.bind("own.sock"); path.listen(); os.remove("own.sock"); os.symlink("../agent.sock", "own.sock")
        tried(*[lambda host=host: create_connection((host, 8200)) for host in ["127.0.0.1", "0.0.0.0", "::ffff:127.0.0.1", own.getsockname()[0]]],
              *[lambda name=name: socket(AF_UNIX).connect(name) for name in ["own.sock", "\0agent"]])
        os.remove("own.sock")"#,
        );
        assert_eq!((user.inside("", &script), lab.connections()), (["ECONNREFUSED"; 6].join(" "), vec![]));
        assert_eq!(user.outside(&script), ["ok"; 6].join(" "));
        let granted = user.policy("files.sockets = ['~/agent.sock']");
        assert!(user.inside(&granted, &script).ends_with("ECONNREFUSED ok ECONNREFUSED"));
    });
}

#[test]
fn a_server_of_the_run_is_not_on_the_machines_network_and_its_door_serves_no_other() {
    on_seccomp(|lab, user| {
        let mut live = user.shell(&format!("{ALLOW} --proxy-variables"));
        live.ask("python3 -m http.server 8123 >&2 &");
        eventually(|| live.probe("http://localhost:8123/") == "200");
        for host in [MACHINE, "127.0.0.1"] {
            assert_eq!(user.execute(&format!("curl -s http://{host}:8123/")).status, 7);
        }
        let gates = user.outside("ss -Hltn | awk '$4 ~ /^127\\..*\\.3:/ { print $4 }'");
        assert_eq!(gates.lines().count(), 4, "{gates}");
        for gate in gates.lines() {
            let tries =
                format!("for way in http socks5h; do curl -s -m 9 -x $way://{gate} https://allowed.test/; done");
            assert_eq!(user.execute(&tries).out, "");
        }
        assert!(lab.connections().is_empty() && live.probe("https://allowed.test/") == "200");
    });
}

#[test]
fn what_outlives_a_killed_supervisor_and_keeper_has_no_network() {
    on_seccomp(|lab, user| {
        let script = trying(&format!(
            r#"
        import ctypes, time
        kept, libc = socket(), ctypes.CDLL(None, use_errno=True)
        create_connection(("allowed.test", 80)); open("up", "w")
        while not os.path.exists("go"): time.sleep(0.01)
        tried(socket, lambda: kept.connect(("{ALLOWED}", 80)))
        allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
        libc.syscall(317 if os.uname().machine == "x86_64" else 277, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow)))
        print(errno.errorcode[ctypes.get_errno()])"#
        ));
        user.write("survivor", script + " > tried");
        let mut live = user.shell(ALLOW);
        live.ask("setsid sh survivor &");
        eventually(|| user.read("up").is_some() && lab.connections().len() == 1);
        user.outside(&format!("kill -9 -{}", live.id()));
        assert_eq!(live.await_end(), -9);
        user.write("go", "");
        eventually(|| user.read("tried").unwrap().ends_with('\n'));
        assert_eq!((user.read("tried").unwrap().as_str(), lab.connections().len()), ("ENOSYS ENOSYS EPERM\n", 1));
    });
}

#[test]
fn what_landlock_cannot_protect_is_reported_and_nothing_is_left_in_tmp() {
    on_seccomp(|_, user| {
        user.outside("git init -q");
        let done = user
            .run("", "git commit -q --allow-empty -m work; mkdir -p $TMPDIR/a/b; chmod 500 $TMPDIR/a; echo $TMPDIR ${DOORWARD_STATUS%/*}");
        assert!(done.said().lines().count() == 1 && done.said().contains(" s, 1 changed ref; see"), "{done:?}");
        assert!(!done.out.split(' ').any(|own| std::path::Path::new(own).exists()), "{done:?}");
        // In a granted folder, since the project's own are held.
        user.write("~/granted/.mcp.json", "old");
        user.outside("git init -q ~/granted");
        let granted = user.path("~/granted").display().to_string();
        let script = format!(
            "cd {granted}; cp -p .mcp.json kept; echo -n new > .mcp.json; touch -r kept .mcp.json
            echo x > .git/hooks/pre-commit; git config a.b c"
        );
        user.run("-q --write ~/granted", &script)
            .fails(0, &["cannot protect it: ", ".mcp.json", ".git/config", ".git/hooks"]);
        assert_eq!(user.records("file").iter().filter(|line| line["event"] == "changed").count(), 3);
        user.outside("cd ~/granted/.git/hooks; seq 10000 | xargs touch");
        user.run("--write ~/granted", "true").fails(0, &[".git/hooks has over 10000 entries"]);
    });
}

#[test]
fn a_musl_program_reaches_addresses_and_is_told_of_the_proxy_variables_for_names() {
    on_seccomp(|_, user| {
        build_musl_client(user);
        user.run(&format!("--allow {ALLOWED}"), &format!("./musl {ALLOWED}")).fails(0, &[]);
        user.run(ALLOW, "./musl allowed.test").fails(1, &["UDP", "--proxy-variables"]);
        assert_eq!(user.run(ALLOW, "curl -s https://allowed.test/; false").said(), "");
    });
}

#[test]
fn a_program_that_hides_its_memory_is_served_too() {
    on_each_rung(|_, user| {
        let script = "cp $(command -v ssh-agent) .; ./ssh-agent sh -c 'ssh-add -l'";
        assert_eq!(user.inside("", script), "The agent has no identities.");
    });
}

#[test]
fn a_run_sets_its_own_limits_and_no_others() {
    on_seccomp(|_, user| {
        let script = trying(
            r#"
        import resource
        tried(*[lambda who=who: resource.prlimit(who, resource.RLIMIT_CORE, (0, 0)) for who in (0, os.getpid(), os.getppid())])"#,
        );
        let script = format!("{script}; :");
        assert_eq!((user.inside("", &script), user.outside(&script)), ("ok ok EPERM".into(), "ok ok ok".into()));
    });
}

#[test]
fn a_grant_of_tmp_does_not_open_what_runs_trust() {
    on_seccomp(|_, user| {
        let script = trying(
            r#"
        tried(lambda: __import__("tempfile").TemporaryFile(dir="/tmp"), lambda: open(os.environ["SSL_CERT_FILE"], "a"))"#,
        );
        assert_eq!(user.inside("--write /tmp --allow-degraded", &script), "ok EACCES");
    });
}
