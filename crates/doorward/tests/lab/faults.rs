//! Origins, the disk, the supervisor and the clock fail. Nothing passes unrecorded, and nothing panics.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::process::Command;
use std::time::Instant;

use prove::{ALLOWED, LabUser, eventually};

use crate::ALLOW;
use crate::load::{PASSED, descriptors, finish, lab, recorded, report, shell, size};

/// The first host is tunnelled, and the second inspected.
const BOTH_WAYS: &str = "--allow 'allowed.test:*' --allow 'GET api.allowed.test:*/**'";
const HOSTS: &str = "{allowed.test,api.allowed.test}";
const HALF_AN_ANSWER: &[u8] = b"HTTP/1.1 200 Lab\r\nContent-Length: 8\r\n\r\nhalf";

/// An earlier request of a connection has a `close` too, with no bytes.
fn closed(user: &prove::LabUser) -> usize {
    user.records("close").iter().filter(|close| close["of"] != close["request"]).count()
}

#[test]
fn origins_that_stall_hold_nobody_up_and_are_let_go_with_their_clients() {
    lab(|lab, user| {
        let each = size(3, 75);
        for (path, said) in [("/silent", &b""[..]), ("/half", HALF_AN_ANSWER)] {
            lab.route(path, move |_, stream| {
                stream.write_all(said).and_then(|()| stream.flush())?;
                stream.read_exact(&mut [0])
            });
        }
        let mut live = shell(user, "", BOTH_WAYS);
        let idle = descriptors(&live);
        let urls = format!("https://{HOSTS}/{{silent,half}}/[1-{each}]");
        live.ask(&format!("curl -s --http1.1 -Z --parallel-immediate --parallel-max 300 '{urls}' &> /dev/null &"));
        eventually(|| lab.requests().len() == 4 * each);
        assert_eq!([live.probe("https://allowed.test/"), live.probe("https://api.allowed.test/")], ["200"; 2]);
        live.ask("kill $!");
        eventually(|| closed(user) == 4 * each + 2);
        // One finds the programs behind connections. A busy run has more threads too, with a few descriptors each.
        eventually(|| descriptors(&live) <= idle + size(1, 25));
        finish(user, live);
        assert_eq!(recorded(user, "connect", PASSED), lab.connections().len());
        report(format_args!("stalls: {}", 4 * each));
    });
}

#[test]
fn an_answer_that_its_origin_resets_never_looks_whole() {
    lab(|lab, user| {
        let each = size(10, 1000);
        let without_length = b"HTTP/1.1 200 Lab\r\n\r\nhalf";
        for (port, said) in [(7001, &b""[..]), (7002, HALF_AN_ANSWER), (7003, without_length)] {
            // Closing with unread bytes is a reset.
            lab.serve(ALLOWED, port, move |mut peer| peer.peek(&mut [0]).and_then(|_| peer.write_all(said)));
        }
        let mut live = shell(user, "", BOTH_WAYS);
        let mut whole_answers = |ports: &str| {
            let urls = format!("http://{HOSTS}:{ports}/[1-{each}]");
            let ends = live.ask(&format!(r"curl -s -w '\n<%{{http_code}} %{{exitcode}}>' '{urls}'"));
            (ends.matches('<').count(), ends.matches("<200 0>").count())
        };
        assert_eq!(whole_answers("{7001,7002,7003}"), (6 * each, 0));
        assert_eq!(whole_answers("80"), (2 * each, 2 * each));
        finish(user, live);
        let passed = recorded(user, "connect", PASSED);
        assert!(passed >= lab.connections().len() && passed == closed(user));
        report(format_args!("resets: {}", 6 * each));
    });
}

#[test]
fn a_disk_that_fills_again_and_again_under_load_lets_nothing_pass_unrecorded() {
    lab(|lab, user| {
        std::fs::create_dir(&user.own).unwrap();
        let mount = Command::new("mount").args(["-t", "tmpfs", "-o", "size=64m", "small"]).arg(&user.own).status();
        assert!(mount.unwrap().success());
        let (mut live, times) = (shell(user, "", ALLOW), size(3, 100));
        live.ask("curl -s -Z --parallel-max 4 -H Connection:close 'http://allowed.test/[1-9999999]' &> /dev/null &");
        for _ in 0..times {
            user.execute("cat /dev/zero > $DOORWARD_HOME/filler");
            eventually(|| live.probe("http://allowed.test/") == "403 record-unavailable");
            user.outside("rm $DOORWARD_HOME/filler");
            assert_eq!(live.probe("http://allowed.test/"), "200");
        }
        live.ask("kill $!");
        finish(user, live);
        let (connections, requests) = (lab.connections().len(), lab.requests().len());
        assert!(recorded(user, "connect", PASSED) >= connections && recorded(user, "request", PASSED) >= requests);
        assert!(recorded(user, "gap", "No space") >= times);
        report(format_args!("full disk: {times} times, {requests} requests passed"));
    });
}

#[test]
fn a_supervisor_killed_at_any_moment_leaves_no_broken_record_and_no_command() {
    lab(|lab, user| {
        let urls = "http://allowed.test/[1-20]";
        let run = format!("exec doorward run {ALLOW} -- curl -s -H Connection:close '{urls}' 2>> ~/errors");
        let (began, times) = (Instant::now(), size(12, 500));
        assert_eq!(user.outside(&run).lines().count(), 20);
        // It only spreads the moments over a run's start, work and end.
        let whole = began.elapsed();
        for time in 0..times {
            let mut live = user.start(&run);
            let chance = BuildHasherDefault::<DefaultHasher>::new().hash_one(time) % 1000;
            std::thread::sleep(whole * chance as u32 / 1000);
            user.execute(&format!("kill -9 {}", live.id()));
            live.finish();
            eventually(|| !LabUser::is_running(urls));
            assert!(recorded(user, "connect", PASSED) >= lab.connections().len(), "{time}");
            assert!(recorded(user, "request", PASSED) >= lab.requests().len(), "{time}");
        }
        assert_eq!(user.outside(&run).lines().count(), 20);
        let verified = user.doorward("verify");
        assert!(
            [0, 3].contains(&verified.status) && !user.read("~/errors").unwrap().contains("panicked"),
            "{verified:?}"
        );
        report(format_args!("killed: {times} times, {} requests passed", lab.requests().len()));
    });
}

/// Only the supervisor's calendar is changed.
pub(crate) const FAKED_CLOCK: &str = "LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketimeMT.so.1) FAKETIME_TIMESTAMP_FILE=~/clock \
    FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1";

pub(crate) fn step_clock(user: &LabUser, offset: &str) {
    user.outside(&format!("echo {offset} > ~/next; mv ~/next ~/clock"));
}

#[test]
fn a_step_of_the_clock_ends_no_run_or_grant_and_lengthens_none() {
    lab(|lab, user| {
        let step = |offset: &str| step_clock(user, offset);
        step("+0");
        let flags = user.policy(
            "network.allow = ['allowed.test', 'GET api.allowed.test/**']\nlimits = { duration = '2h', idle = '2h' }",
        );
        let mut live = shell(user, FAKED_CLOCK, &flags);
        user.ok("allow neighbour.test --run last --for 2h");
        let steps = size(1, 50) * 4;
        for offset in ["+3h", "-3h", "+20y", "-20y"].iter().cycle().take(steps) {
            step(offset);
            assert_eq!([live.probe("https://neighbour.test/"), live.probe("http://api.allowed.test/")], ["200"; 2]);
            assert_eq!(live.probe("http://denied.test/"), "403 not-listed");
        }
        step("+3h");
        assert_eq!(live.probe("https://api.allowed.test/"), "200");
        user.ok("allow denied.test --run last --for 1s");
        step("-20y");
        eventually(|| live.probe("http://denied.test/") == "403 not-listed");
        finish(user, live);
        assert!(recorded(user, "connect", PASSED) >= lab.connections().len());
        let lines = user.records("connect");
        let years =
            Vec::from_iter(lines.iter().map(|line| line["time"].as_str().unwrap()[..4].parse::<u32>().unwrap()));
        assert!(years.iter().max().unwrap() - years.iter().min().unwrap() >= 39, "the clock never stepped");
        report(format_args!("clock: {steps} steps"));
    });
}
