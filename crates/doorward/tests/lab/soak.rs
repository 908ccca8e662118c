//! A run with an agent's mix of work, beside a daemon whose runs come and go. `scripts/soak` makes it last an hour.

use std::thread::sleep;
use std::time::{Duration, Instant};

use prove::{Live, PROBE};
use serde_json::{Value, json};

use crate::load::{descriptors, finish, kibibytes, lab, recorded, report, shell, size};
use crate::models::{POLICY, call_with, serve_models};
use crate::serve::{Daemon, labelled};

/// How many of the daemon's runs are live at a time.
const LIVE: usize = 5;

#[derive(Debug)]
struct Sample {
    kibibytes: usize,
    descriptors: usize,
    /// Hundredths of a second of processor time, while nothing happens.
    idle_ticks: u64,
}

fn ticks(live: &Live) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", live.id())).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

fn sample(processes: [&Live; 2]) -> [Sample; 2] {
    let pause = || sleep(Duration::from_secs(size(1, 20)));
    pause();
    let before = processes.map(ticks);
    pause();
    [0, 1].map(|place| Sample {
        kibibytes: kibibytes(processes[place], "RssAnon"),
        descriptors: descriptors(processes[place]),
        idle_ticks: ticks(processes[place]) - before[place],
    })
}

fn churn(daemon: &Daemon, round: usize) {
    let name = format!("job-{round}");
    let login = daemon.login(&name, &labelled(json!({ "turn": "1" })));
    assert_eq!([daemon.outcome(&login), daemon.probe(&login, "http://denied.test/")], ["200", "403 not-listed"]);
    daemon.push(&name, &labelled(json!({ "turn": "2" })));
    for (route, outcome) in [("/v1/halt", "403 halted"), ("/v1/resume", "200")] {
        daemon.ok("POST", route, &json!({ "run": name }));
        assert_eq!(daemon.outcome(&login), outcome);
    }
    round.checked_sub(LIVE).map(|old| daemon.ok("DELETE", &format!("/v1/runs/job-{old}"), &Value::Null));
    daemon.get("'/v1/usage?by=host'");
}

#[test]
fn memory_descriptors_and_idle_time_stay_flat_and_everything_verifies() {
    lab(|lab, user| {
        serve_models(lab);
        let mut operator = user.clone();
        operator.set("DOORWARD_HOME", user.path("~/daemon").display().to_string());
        let daemon = Daemon::start(&operator, "");
        user.outside("git init -q");
        let (flags, streamed) = (user.policy(POLICY), call_with(json!({ "stream": true })));
        let (mut run, mut rounds) = (shell(user, "", &flags), 0);
        let mut work_for = |run: &mut Live, seconds| {
            let began = Instant::now();
            while rounds <= LIVE || began.elapsed() < Duration::from_secs(seconds) {
                let programs = format!("for n in $(seq 20); do /bin/echo {rounds} $n >> file-$n; done; git add -A");
                assert_eq!(run.ask(&format!("{programs}; {PROBE} {streamed}")), "200");
                assert_eq!(run.probe(&format!("https://host-{rounds}.test/")), "403 not-listed");
                user.ok(&format!("allow --run last --for 1s granted-{rounds}.test"));
                user.policy(&format!("{POLICY}network.deny = ['denied-{rounds}.test']"));
                churn(&daemon, rounds);
                lab.forget();
                rounds += 1;
                sleep(Duration::from_secs(size(0, 2)));
            }
        };
        work_for(&mut run, size(3, 600));
        let early = sample([&run, daemon.process()]);
        work_for(&mut run, size(5, 3000));
        let late = sample([&run, daemon.process()]);

        for ((what, early), late) in ["the run", "the daemon"].into_iter().zip(early).zip(late) {
            report(format_args!("{what}, over {rounds} rounds: from {early:?} to {late:?}"));
            assert!(late.kibibytes <= early.kibibytes + 4096, "{what}: {early:?} {late:?}");
            assert!(late.descriptors <= early.descriptors + 8, "{what}: {early:?} {late:?}");
            assert!(size(true, late.idle_ticks <= 2 * early.idle_ticks + 10), "{what}: {early:?} {late:?}");
        }
        finish(user, run);
        assert_eq!(recorded(user, "model", "lab-model"), rounds);
        (rounds - LIVE..rounds).for_each(|last| _ = daemon.ok("DELETE", &format!("/v1/runs/job-{last}"), &Value::Null));
        assert_eq!(daemon.end("TERM"), 0);
        assert!(operator.ok("verify").contains(&format!("{} intact", rounds + 1)));
    });
}
