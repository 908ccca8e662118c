//! `doorward exec`: one more command inside a live run.

use prove::{LabUser, PROBE, eventually};

use crate::{ALLOW, SECRET, lab, on_each_rung};

#[test]
fn it_has_the_runs_files_servers_and_door_and_no_more() {
    on_each_rung(|_, user| {
        user.set("LAB_TOKEN", SECRET);
        user.write("~/.aws/credentials", SECRET);
        let mut live = user.shell(&format!("--name job {ALLOW} -e MODE=test"));
        live.ask("echo inside > ${TMPDIR:-/tmp}/mark; python3 -m http.server 8123 -d ${TMPDIR:-/tmp} &> /dev/null &");
        let exec = |script: &str| {
            user.write("script", script);
            user.doorward("exec job -- bash script")
        };
        eventually(|| exec("curl -s http://localhost:8123/mark").out == "inside");
        if user.rung == "seccomp" {
            live.ask("socat UNIX-LISTEN:own.sock,fork EXEC:'echo heard' &> /dev/null &");
            eventually(|| exec("socat -u UNIX:own.sock -").out == "heard");
        }
        assert_eq!(exec("echo $MODE $DOORWARD_RUN").out, live.ask("echo test $DOORWARD_RUN"));
        let probes = format!("{PROBE} https://allowed.test/; {PROBE} https://denied.test/");
        assert_eq!(exec(&probes).out, "200 403 not-listed");
        let secrets = "cat ~/.aws/credentials; echo $LAB_TOKEN; curl -s http://localhost:8080/";
        assert_eq!((exec(secrets).out.as_str(), user.execute(secrets).out.contains(SECRET)), ("", true));

        assert_eq!(user.outside("echo typed | doorward exec job cat"), "typed");
        user.write("~/input", "as it was");
        assert_eq!(user.ok("exec job -- sh -c 'cat; echo changed > /dev/stdin; true' < ~/input"), "as it was");
        assert_eq!(user.read("~/input").unwrap(), "as it was");
        user.doorward("exec job -- true < /dev/tcp/allowed.test/80").fails(125, &["standard input is a socket"]);
        user.doorward("exec job -- nothing-like-it").fails(127, &["command not found"]);
        assert_eq!((exec("kill $$").status, exec("exit 7").status), (-15, 7));

        let (start, end) = (user.records("exec.start").pop().unwrap(), user.records("exec.end").pop().unwrap());
        assert_eq!((start["command"][1].as_str(), start["by"].as_str()), (Some("script"), Some("lab")));
        assert_eq!(
            (&end["of"], end["status"].as_i64(), user.refusals().as_str()),
            (&start["seq"], Some(7), "not-listed")
        );
        assert!(live.ask("doorward exec job -- true 2>&1").contains("a run cannot start a command in another"));
        assert_eq!(live.finish(), 0);
        user.doorward("exec job -- true").fails(125, &["has ended"]);
    });
}

#[test]
fn it_ends_with_its_caller_and_with_the_run() {
    on_each_rung(|_, user| {
        let mut live = user.shell("--name job");
        let sleep = |seconds: &str| {
            let caller = user.start(&format!("exec doorward exec job -- sh -c 'echo up; exec sleep {seconds}'"));
            eventually(|| LabUser::is_running(seconds));
            caller
        };
        let mut caller = sleep("600.1");
        user.outside(&format!("kill -9 {}", caller.id()));
        caller.finish();
        eventually(|| !LabUser::is_running("600.1"));
        assert_eq!(live.ask("echo alive"), "alive");

        let mut caller = sleep("600.2");
        user.ok("kill job");
        assert_eq!((caller.await_end(), LabUser::is_running("600.2")), (124, false));
    });
}

#[test]
fn a_shell_gets_a_terminal_of_its_own_which_nothing_can_read_afterwards() {
    on_each_rung(|_, user| {
        let (_live, mut terminal) = (user.shell("--name job"), user.terminal());
        terminal.send("stty rows 31 cols 97; stty -g > before; doorward exec job -- bash --norc -i; echo left-$?");
        terminal.send("echo in-$DOORWARD_RUN-$(stty size)-$((1+1))");
        terminal.until("-31 97-2");
        terminal.send("sleep 600.3");
        eventually(|| LabUser::is_running("600.3"));
        terminal.press("\x03");
        eventually(|| !LabUser::is_running("600.3"));
        terminal.send("exec 5<&0; setsid -f sh -c 'exec 3> ready; cat <&5 > overheard; touch deaf'; sleep 0.5; exit 3");
        terminal.until("left-3");
        terminal.send("stty -g | cmp - before && echo private-$((2+2))");
        terminal.until("private-4");
        eventually(|| user.read("deaf").is_some());
        assert_eq!(user.read("overheard").unwrap(), "");
    });
}

#[test]
fn a_frozen_run_takes_no_command() {
    lab(|_, user| {
        let flags = user.policy("[kill]\non = ['refusal-burst']\nburst = 1\nsteps = ['freeze']");
        let mut live = user.shell(&format!("--name job {flags}"));
        user.ok("exec job -- true");
        live.send("curl -s http://denied.test/ http://denied.test/");
        eventually(|| !user.records("kill").is_empty());
        user.doorward("exec job -- touch there").fails(125, &["frozen"]);
        assert_eq!(user.read("there"), None);
        user.ok("kill job");
    });
}
