//! Stopping works, and claims no more than it did, when a disk is full, a socket is crowded or a run is suspended.

use std::process::Command;

use prove::{LabUser, Live, eventually};

use super::status;
use crate::{ALLOW, lab, on_each_rung, serve_banner};

const URL: &str = "https://allowed.test/";
pub(crate) const FILL: &str = "cat /dev/zero > $DOORWARD_HOME/filler";

pub(crate) fn small_disk(user: &LabUser) {
    std::fs::create_dir(&user.own).unwrap();
    let mount = Command::new("mount").args(["-t", "tmpfs", "-o", "size=8m", "small"]).arg(&user.own).status();
    assert!(mount.unwrap().success());
}

/// Gives each control socket 300 `idle` clients, or a `full` queue. `endpoint` gives port 7171 idle ones.
pub(crate) fn flood(user: &LabUser, how: &str) -> Live {
    let program = LabUser::python(
        r#"
    import glob, os, socket, sys
    idle = [socket.create_connection(("127.0.0.1", 7171)) for _ in range(100) if sys.argv[1] == "endpoint"]
    for path in glob.glob(os.environ["DOORWARD_HOME"] + "/live/*"):
        for _ in range(300 * (sys.argv[1] == "idle")):
            idle.append(socket.socket(socket.AF_UNIX))
            idle[-1].connect(path)
        while sys.argv[1] == "full":
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as client:
                if client.connect_ex(path): break
    print("flooded", flush=True)
    sys.stdin.read()"#,
    );
    let mut flood = user.start(&format!("exec {program} {how}"));
    flood.until("flooded");
    flood
}

fn suspend(user: &LabUser, run: &Live) {
    user.outside(&format!("kill -STOP {}", run.id()));
    eventually(|| user.outside(&format!("cat /proc/{}/stat", run.id())).contains(") T "));
}

#[test]
fn a_halt_or_revocation_that_cannot_be_stored_cuts_live_runs_and_says_what_it_lacks() {
    lab(|lab, user| {
        serve_banner(lab);
        small_disk(user);
        let flags = user.policy("use = ['own']\nbundles.own.network.allow = ['allowed.test', 'allowed.test:22']");
        let mut live = user.shell(&format!("{flags} --name job"));
        let is_open = "read -t 0 -u 9 && echo cut || echo open";
        for (stop, undo, undone) in [
            ("halt --all", "resume --all", "resumed; 0 of 1"),
            ("halt --run job", "resume --run job", "resumed; 0 of 1"),
            ("revoke own", "restore own", "restored own"),
        ] {
            live.ask("exec 9<> /dev/tcp/allowed.test/22; read -ru 9 _");
            user.execute(FILL);
            assert_eq!(live.ask(is_open), "open");
            user.doorward(stop).fails(2, &["not stored", "No space"]);
            assert_eq!(live.ask(is_open), "cut", "{stop}");
            user.outside("rm $DOORWARD_HOME/filler");
            eventually(|| ["403 halted", "403 denied"].contains(&&*live.probe(URL)));
            assert!(user.ok(undo).starts_with(undone), "{undo}");
            assert_eq!(live.probe(URL), "200");
        }
        user.execute(FILL);
        user.doorward("kill job");
        assert_eq!(live.await_end(), 124);
    });
}

#[test]
fn a_halt_needs_no_writable_settings_and_reaches_live_runs_without_a_writable_state() {
    lab(|_, user| {
        user.env.remove("DOORWARD_HOME");
        user.outside("mkdir -p ~/.config/doorward; chmod 500 ~/.config/doorward");
        let mut live = user.shell(ALLOW);
        user.ok("halt --all");
        assert_eq!(live.probe(URL), "403 halted");
        user.ok("resume --all");
        user.outside("chmod 500 ~/.local/state/doorward");
        assert_eq!(live.probe(URL), "200");
        user.doorward("halt --all").fails(2, &["1 of 1 live runs are halted", "not stored"]);
        assert_eq!(live.probe(URL), "403 halted");
        user.ok("resume --all");
        assert_eq!(live.probe(URL), "200");
    });
}

#[test]
fn idle_clients_keep_nobody_from_halting_or_killing() {
    lab(|_, user| {
        let mut live = user.shell(ALLOW);
        let _idle = flood(user, "idle");
        assert!(user.ok("halt --run last").contains("1 of 1"));
        user.ok("kill last");
        assert_eq!(live.await_end(), 124);

        let mut live = user.shell(&user.policy("kill.listen = '127.0.0.1:7171'"));
        let (token, _idle) = (status(user)["token"].clone(), flood(user, "endpoint"));
        user.outside(&format!("curl -fsS -X POST --oauth2-bearer {token} 127.0.0.1:7171/v1/kill"));
        assert_eq!(live.await_end(), 124);
    });
}

#[test]
fn suspended_runs_with_full_sockets_hold_up_no_command_and_can_be_ended() {
    on_each_rung(|_, user| {
        let mut runs = ["killed", "stopped", "continued"].map(|name| user.shell(&format!("{ALLOW} --name {name}")));
        runs.iter().for_each(|run| suspend(user, run));
        let _full = flood(user, "full");
        let mut awake = user.shell(&format!("{ALLOW} --name awake"));
        let doorward = |words: &str| user.execute(&format!("timeout 60 doorward {words}"));
        assert_eq!(doorward("ps").out.matches("suspended").count(), 3);
        doorward("approvals").fails(0, &["nothing waits"]);
        for words in ["status continued", "allow denied.test --run continued", "heartbeat continued"] {
            doorward(words).fails(2, &["it is suspended"]);
        }
        doorward("halt --run awake").fails(0, &[]);
        assert_eq!(awake.probe(URL), "403 halted");
        doorward("halt --run continued").fails(2, &["not confirmed by 1 of", "it is suspended"]);
        doorward("revoke npm").fails(2, &["not confirmed by 3 of"]);
        doorward("kill killed").fails(0, &[]);
        doorward("stop stopped").fails(0, &[]);
        assert_eq!([runs[0].await_end(), runs[1].await_end()], [124; 2]);
        user.outside(&format!("kill -CONT {}", runs[2].id()));
        eventually(|| runs[2].probe(URL) == "403 halted");
    });
}

#[test]
fn a_run_that_was_suspended_at_its_terminal_is_ended_and_sealed() {
    lab(|_, user| {
        for command in ["kill", "stop"] {
            let mut terminal = user.terminal();
            terminal.send("doorward run -- sh -c 'trap \"\" TERM; echo is-$((1+2)); exec cat'");
            terminal.until("is-3");
            terminal.press("\x1a");
            terminal.until("Stopped");
            user.ok(&format!("{command} last"));
            eventually(|| user.doorward("verify last").status == 0);
            assert_eq!(user.records("run.end")[0]["status"], 124);
        }
    });
}

#[test]
fn a_supervisor_that_cannot_be_asked_is_killed_and_the_command_says_so() {
    on_each_rung(|_, user| {
        let mut live = user.shell("");
        live.ask("setsid sleep 600.9 &");
        eventually(|| LabUser::is_running("600.9"));
        user.outside("chmod 0 $DOORWARD_HOME/live/*");
        user.doorward("halt --all").fails(2, &["not confirmed", "cannot be reached"]);
        user.doorward("kill last").fails(2, &["its supervisor was killed", "not sealed"]);
        assert_eq!(live.await_end(), -9);
        eventually(|| !LabUser::is_running("600.9"));
    });
}

#[test]
fn halts_and_kills_at_the_same_time_lose_nothing() {
    lab(|_, user| {
        let mut live = user.shell("--name job");
        user.outside("for n in {1..8}; do doorward halt --label n=$n || touch failed & done; wait");
        assert_eq!(
            (user.read("~/doorward/halts.json").unwrap().matches("\"n\"").count(), user.read("failed")),
            (8, None)
        );
        let said = user.outside("for _ in {1..8}; do doorward kill job 2>&1 & done; wait");
        let is_true = |line: &str| ["killed run", "ended", "hint:"].iter().any(|it| line.contains(it));
        assert!(said.contains("killed run") && said.lines().all(is_true), "{said}");
        assert_eq!(live.await_end(), 124);
    });
}
