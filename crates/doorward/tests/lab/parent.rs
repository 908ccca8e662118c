//! Streams, statuses, signals and the terminal pass as if doorward were not there.

use prove::{LabUser, eventually};

use crate::on_each_rung;

#[test]
fn the_exit_status_is_the_commands() {
    on_each_rung(|_, user| {
        user.write("no-interpreter-line", "exit 9");
        user.outside("chmod +x no-interpreter-line");
        for (command, status) in [
            ("sh -c 'exit 7'", 7),
            ("./no-interpreter-line", 9),
            ("nothing", 127),
            ("/etc/passwd", 126),
            ("sh -c 'kill -9 $$'", -9),
            ("sh -c 'kill -PIPE $$'", -13),
        ] {
            assert_eq!(user.doorward(&format!("run -- {command}")).status, status, "{command}");
            assert_eq!(user.records("run.end")[0]["status"], if status < 0 { 128 - status } else { status });
        }
        user.doorward("run --no-such-flag true").fails(125, &["--no-such-flag"]);
    });
}

#[test]
fn the_command_keeps_its_user_streams_arguments_and_signal_settings() {
    on_each_rung(|_, user| {
        let done = user.execute(r#"echo typed | doorward run sh -c 'id -un; cat; printf %s "$1" | od -An -tx1; echo said >&2' --allow $'\xff'"#);
        assert_eq!((done.out.as_str(), done.said().as_str()), ("lab\ntyped\n ff", "said"));
        let settings = "grep -hE 'Sig(Blk|Ign)|Umask|open files' /proc/self/status /proc/self/limits";
        let with =
            |prefix: &str| user.outside(&format!("trap '' HUP PIPE; umask 27; ulimit -Sn 500; {prefix} {settings}"));
        assert_eq!(with("doorward run --"), with(""));
    });
}

#[test]
fn a_reader_sees_the_command_close_its_output() {
    on_each_rung(|_, user| {
        let mut live = user.start("doorward run -- sh -c 'exec >&-; read word' | { cat; echo closed; }");
        live.until("closed");
        assert_eq!(live.finish(), 0);
    });
}

#[test]
fn each_signal_reaches_the_command_once() {
    on_each_rung(|_, user| {
        user.write(
            "count.py",
            "from signal import *\nwanted = [SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGRTMIN]\npthread_sigmask(SIG_BLOCK, wanted)\n\
             print('up', flush=True)\nwhile (got := sigwait(wanted)) != SIGUSR1: print(int(got), end=';', flush=True)\nprint('end')",
        );
        let mut live = user.start("exec doorward run -- python3 count.py");
        live.until("up");
        // To the process, and to its whole group. Real-time signals queue, so a second would show.
        for (signal, sign) in [(1, ""), (2, "-"), (15, ""), (34, "-"), (34, "")] {
            user.outside(&format!("kill -{signal} {sign}{}", live.id()));
            assert_eq!(live.until(";"), signal.to_string());
        }
        user.outside(&format!("sleep 0.2; kill -USR1 {}", live.id()));
        assert_eq!(live.until("end"), "");
    });
}

#[test]
fn a_signal_to_the_group_reaches_the_commands_children() {
    on_each_rung(|_, user| {
        let mut live = user.start("exec doorward run -- bash -c 'trap : TERM; sleep 600.3; echo child-$?'");
        eventually(|| LabUser::is_running("600.3"));
        user.outside(&format!("kill -TERM -{}", live.id()));
        live.until("child-143");
    });
}

#[test]
fn a_file_given_as_input_is_read_in_turn_and_cannot_be_written() {
    on_each_rung(|_, user| {
        user.write("~/task", "one\ntwo\nthree\n");
        let script =
            "{ read first; doorward run -- sh -c 'read word; echo $word; echo changed > /dev/stdin' || cat; } < ~/task";
        assert_eq!(
            (user.outside(script).as_str(), user.read("~/task").unwrap().as_str()),
            ("two\nthree", "one\ntwo\nthree\n")
        );
    });
}

#[test]
fn nothing_outlives_the_run() {
    on_each_rung(|_, user| {
        for (end, status) in [("kill -TERM", -15), ("kill -KILL", -9), (":", 0)] {
            let mut live = user.shell("");
            live.ask("setsid sh -c \"trap '' TERM HUP; sleep 600.5; :\" &");
            eventually(|| LabUser::is_running("600.5"));
            user.outside(&format!("{end} {}; sleep 0.2", live.id()));
            assert_eq!(live.finish(), status);
            eventually(|| !LabUser::is_running("600.5"));
        }
    });
}

#[test]
fn the_terminal_resizes_and_interrupts_once_alone_and_in_a_pipeline() {
    on_each_rung(|_, user| {
        user.write(
            "keys.py",
            "import os\nfrom signal import *\npthread_sigmask(SIG_BLOCK, [SIGINT, SIGWINCH])\nprint('on', os.ttyname(0), 'now', flush=True)\n\
             sigwait([SIGWINCH]); print('rows', os.get_terminal_size(0).lines, flush=True)\n\
             sigwait([SIGINT]); print('signals', 1 + bool(sigtimedwait([SIGINT], 0.5)), 'in all')",
        );
        let mut terminal = user.terminal();
        terminal.send("tty > ~/tty");
        for (rows, tail) in [(33, ""), (44, "| (trap '' INT; cat)")] {
            terminal.send(&format!("doorward run -- python3 keys.py {tail}"));
            terminal.until("on /dev/");
            terminal.until(" now");
            user.outside(&format!("stty -F $(cat ~/tty) rows {rows}"));
            terminal.until(&format!("rows {rows}"));
            terminal.press("\x03");
            assert!(terminal.until("in all").ends_with("signals 1"), "{tail}");
        }
    });
}

#[test]
fn the_terminal_suspends_and_resumes_alone_in_a_script_and_from_the_background() {
    on_each_rung(|_, user| {
        user.write("ask", "doorward run -- bash -c 'echo up-$((1+1)); read word; echo read-$word'; echo after");
        let mut terminal = user.terminal();
        terminal.send("set -b");
        let alone = "doorward run -- bash -c 'echo up-$((1+1)); read word; echo read-$word'";
        for (command, keys, processes) in [(alone, "\x1a", 2), ("bash ask", "\x1a", 3), (&format!("{alone} &"), "", 2)]
        {
            terminal.send(command);
            terminal.until("up-2");
            terminal.press(keys);
            terminal.until("Stopped");
            // Until the command itself has stopped, it could still take the next line.
            eventually(|| user.outside("cat /proc/[0-9]*/stat || true").matches(") T ").count() == processes);
            terminal.send("fg\nthis");
            terminal.until("read-this");
        }
    });
}

#[test]
fn keys_that_are_pressed_before_the_command_starts_still_reach_it() {
    on_each_rung(|_, user| {
        let check = "['sh', '-c', 'trap \"\" INT TSTP; touch ~/checking; until rm ~/go; do sleep 0.05; done']";
        let flags = user.policy(&format!("posture.require = [{{ signal = 'command', command = {check} }}]"));
        let mut terminal = user.terminal();
        terminal.send("set -o pipefail; PS1='status-$? '");
        for (key, outcome) in [("\x1a", "status-148"), ("\x03", "status-130")] {
            // Tests that were started in the background have inherited an ignored interrupt.
            let doorward = "env --default-signal=INT doorward";
            terminal.send(&format!("{doorward} run {flags} -- sh -c 'read word; echo read-$word' | cat"));
            user.outside("until rm ~/checking; do sleep 0.05; done 2> /dev/null");
            terminal.press(key);
            terminal.until("^");
            user.outside("touch ~/go");
            terminal.until(outcome);
            if key == "\x1a" {
                terminal.send("fg\nthis");
                terminal.until("read-this");
            }
        }
    });
}

#[test]
fn a_stop_that_is_lifted_at_once_never_leaves_the_supervisor_stopped() {
    on_each_rung(|_, user| {
        // As on a busy machine, the supervisor is held up just before it stops itself.
        user.write(
            "late.c",
            "#include <pthread.h>\n#include <signal.h>\n#include <unistd.h>
             int raise(int signal) { usleep(getpid() % 9 * 100); return pthread_kill(pthread_self(), signal); }",
        );
        user.outside("cc -shared -fPIC late.c -o late.so");
        // A shell hears of its script's stop before the supervisor does, and may go on at once.
        user.write(
            "shell.py",
            r#"import os, pty, signal, subprocess, sys, time
if not (child := pty.fork())[0]:
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    for turn in range(80):
        job = subprocess.Popen("LD_PRELOAD=./late.so doorward run -- sh -c 'echo up; read word' 2> said; exit 7", shell=True, stdin=-1, stdout=-1, process_group=0)
        job.stdout.readline()
        os.killpg(job.pid, signal.SIGTSTP); time.sleep(turn % 8 / 10000); os.killpg(job.pid, signal.SIGCONT)
        job.communicate(timeout=30)
    sys.exit(job.returncode)
print(os.waitstatus_to_exitcode(os.waitpid(child[0], 0)[1]))"#,
        );
        assert_eq!(user.outside("python3 shell.py"), "7");
    });
}

#[test]
fn an_interactive_shell_has_job_control() {
    on_each_rung(|_, user| {
        let mut terminal = user.terminal();
        terminal.send("PS1=inner: doorward run -- dash -i; echo status-$?");
        terminal.send("sh -c 'echo up-$((1+1)); exec sleep 60'");
        terminal.until("up-2");
        terminal.press("\x1a");
        terminal.until("Stopped");
        terminal.send("kill -9 %1; wait; sleep 0.2; exit 3");
        assert!(!terminal.until("status-3").contains("tty"));
        // A script that started one gets the terminal back.
        terminal.send(
            "sh -c 'doorward run -- bash --norc -ic \"sleep 0; exit\"; echo up-$((1+1)); read word; echo read-$word'",
        );
        terminal.until("up-2");
        terminal.send("this");
        terminal.until("read-this");
    });
}
