//! The record is a chain, and is written before anything passes.

mod archives;
mod fixtures;
mod order;
pub(crate) mod search;
mod signing;
mod telemetry;
mod witnesses;

use prove::{ALLOWED, Done, LabUser, eventually};
use serde_json::json;

use crate::{ALLOW, lab};

/// One allowed connection and one refused, under `ALLOW`.
const WORK: &str = "curl -s https://allowed.test/; curl -s https://denied.test/";

fn last_id(user: &LabUser) -> String {
    user.records("run.start")[0]["run"].as_str().unwrap().to_owned()
}

/// Asserts the status of `verify`, and words of its finding.
#[track_caller]
fn verifies(user: &LabUser, arguments: &str, status: i32, words: &[&str]) {
    let done = user.doorward(&format!("verify {arguments}"));
    assert!(
        done.status == status && words.iter().all(|word| done.out.contains(word)),
        "wanted {status} with {words:?}: {done:#?}"
    );
}

/// Runs a line of Python with the forger's tools at hand.
#[track_caller]
fn forge(user: &LabUser, line: &str) {
    user.write("~/forge.py", format!("{}\n{line}", include_str!("record/forge.py")));
    user.outside("/usr/bin/python3 ~/forge.py");
}

fn python_verifier(user: &LabUser, archive: &str, key: &str) -> Done {
    user.write("~/verify.py", include_str!("record/verify.py"));
    user.execute(&format!("/usr/bin/python3 ~/verify.py {archive} {key}"))
}

#[test]
fn the_record_is_a_chain_of_what_happened() {
    lab(|_, user| {
        user.inside(
            &format!("{ALLOW} --name job --label team=a"),
            "curl -s https://allowed.test/; curl -s https://denied.test/",
        );
        let check = "import glob, hashlib, json, os; previous = '0' * 64
for seq, line in enumerate(open(glob.glob(os.environ['DOORWARD_HOME'] + '/runs/*/record.jsonl')[0], 'rb')):
    assert (json.loads(line)['seq'], json.loads(line)['prev']) == (seq, previous); previous = hashlib.sha256(line[:-1]).hexdigest()
print(seq + 1)";
        user.write("check.py", check);
        assert_eq!(user.outside("python3 check.py"), user.records("").len().to_string());

        let (start, policy, connects) =
            (&user.records("run.start")[0], &user.records("policy")[0], user.records("connect"));
        assert_eq!(
            json!([start["format"], start["rung"], start["labels"]["team"], start["labels"]["user"]]),
            json!([1, "netns", "a", "lab"])
        );
        assert_eq!(
            json!([policy["generation"], policy["reason"], policy["document"]["network"]["allow"]]),
            json!([1, "first-apply", ["allowed.test"]])
        );
        let fields = |line: &serde_json::Value| {
            json!([line["host"], line["verdict"], line["rule"], line["address"], line["reason"], line["policy"]])
        };
        assert_eq!(
            fields(&connects[0]),
            json!(["allowed.test", "allow", "allowed.test", ALLOWED, null, policy["policy"]])
        );
        assert_eq!(fields(&connects[1]), json!(["denied.test", "deny", null, null, "not-listed", policy["policy"]]));
        let (close, end) = (&user.records("close")[0], user.records("").into_iter().nth_back(1).unwrap());
        assert_eq!(
            json!([close["of"], end["kind"], end["connections"], end["refusals"], end["received"]]),
            json!([connects[0]["seq"], "run.end", 1, 1, close["received"]])
        );
    });
}

#[test]
fn a_supervisor_killed_under_load_has_recorded_all_that_passed() {
    lab(|lab, user| {
        let mut live = user.shell(ALLOW);
        live.send(
            "for _ in 1 2 3 4; do curl -s -H 'Connection: close' 'http://allowed.test/[1-5000]' > /dev/null & done",
        );
        eventually(|| lab.connections().len() > 200);
        user.outside(&format!("kill -9 {}", live.id()));
        live.finish();
        assert!(
            user.records("connect").len() >= lab.connections().len()
                && user.records("request").len() >= lab.requests().len()
        );
        verifies(user, "last", 3, &["unsealed"]);
    });
}

#[test]
fn a_busy_run_records_the_close_of_every_connection_before_its_end() {
    lab(|lab, user| {
        crate::serve_banner(lab);
        let script = "for _ in {1..200}; do exec {held}<> /dev/tcp/allowed.test/22; read -ru $held _; done; echo held";
        assert_eq!(user.inside("--allow allowed.test:22", script), "held");
        assert_eq!(
            (user.records("close").len(), &user.records("").iter().nth_back(1).unwrap()["kind"]),
            (200, &json!("run.end"))
        );
    });
}

#[test]
fn with_no_room_to_record_nothing_passes_until_there_is_room_again() {
    lab(|lab, user| {
        std::fs::create_dir(&user.own).unwrap();
        assert!(
            std::process::Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=1m", "small"])
                .arg(&user.own)
                .status()
                .unwrap()
                .success()
        );
        let mut live = user.shell(ALLOW);
        user.execute("cat /dev/zero > $DOORWARD_HOME/filler");
        eventually(|| live.probe("https://allowed.test/") == "403 record-unavailable");
        lab.forget();
        assert_eq!(
            (live.probe("https://allowed.test/").as_str(), lab.connections()),
            ("403 record-unavailable", vec![])
        );
        user.outside("rm $DOORWARD_HOME/filler");
        assert_eq!((live.probe("https://allowed.test/").as_str(), live.finish()), ("200", 0));
        verifies(user, "last", 0, &["intact"]);
        let gaps = user.records("gap");
        assert!(gaps.iter().map(|gap| gap["lines"].as_u64().unwrap()).sum::<u64>() >= 2, "{gaps:?}");
        assert!(gaps[0]["error"].as_str().unwrap().contains("No space"));

        // A run that finds no room for its first lines does not start, and leaves nothing behind.
        user.execute("cat /dev/zero > $DOORWARD_HOME/filler");
        user.run("", "true").fails(125, &["No space"]);
        verifies(user, "", 0, &["1 intact"]);
    });
}

#[test]
fn a_flood_of_identical_refusals_is_counted() {
    lab(|_, user| {
        let script =
            "curl -s 'http://denied.test/[1-1500]' > /dev/null; curl -s http://neighbour.test/ https://allowed.test/";
        assert!(user.inside(ALLOW, script).ends_with("hello"));
        let connects = user.records("connect");
        let flood = Vec::from_iter(
            connects.iter().filter(|line| line["host"] == "denied.test" && line["reason"] == "not-listed"),
        );
        assert_eq!(flood.iter().map(|line| line["count"].as_u64().unwrap_or(1)).sum::<u64>(), 1500);
        assert!(flood.len() < 150 && connects.iter().any(|line| line["host"] == "neighbour.test"), "{}", flood.len());
        assert_eq!(user.records("run.end")[0]["refusals"], 1501);
        assert!(user.ok("policy replay last --allow denied.test").contains("1500 times"));
        verifies(user, "last", 0, &["intact"]);
    });
}

#[test]
fn lines_reach_the_disk_soon_or_with_sync_before_their_action() {
    lab(|_, user| {
        // The supervisor's calls, and not those of the command or of process 1.
        let traced = |flags: &str| {
            let mut live = user.shell(&format!("{ALLOW} {flags}"));
            // Only the lab's root may look into a supervisor.
            let mut tracer = std::process::Command::new("strace");
            tracer.args("-f -y -s 300 -e trace=pwrite64,fsync,fdatasync,connect -p".split(' '));
            tracer.arg(live.id().to_string()).arg("-o").arg(user.path("~/calls"));
            tracer.stderr(std::fs::File::create(user.path("~/tracer")).unwrap());
            std::thread::spawn(move || tracer.status());
            eventually(|| user.read("~/tracer").unwrap().contains("attached"));
            assert_eq!(live.probe("https://allowed.test/"), "200");
            live
        };
        let after_decision = || {
            let calls = user.read("~/calls").unwrap();
            calls.split_once(r#"\"kind\":\"connect\""#).map(|(_, after)| after.to_owned()).unwrap_or_default()
        };
        let is_sync = |call: &str| call.contains("sync(") && call.contains("record.jsonl");
        let mut live = traced("");
        eventually(|| after_decision().lines().any(is_sync));
        live.finish();
        eventually(|| after_decision().split_once("run.end").is_some_and(|(_, rest)| rest.lines().any(is_sync)));

        let _live = traced(&user.policy("record.sync = true"));
        let dialled = format!("inet_addr(\"{ALLOWED}\")");
        eventually(|| after_decision().contains(&dialled));
        let calls = after_decision();
        assert!(calls.split(&dialled).next().unwrap().lines().any(is_sync), "{calls}");
    });
}

#[test]
fn log_finds_a_run_follows_it_and_cannot_drive_the_terminal() {
    lab(|_, user| {
        user.doorward("log").fails(2, &["no runs yet"]);
        user.ok("run --name first -- true $'\\e]0;title\\a'");
        let first = user.records("run.start")[0]["run"].as_str().unwrap().to_owned();
        let mut live = user.shell("");
        for wanted in ["first", &first, &first[..8]] {
            let log = user.ok(&format!("log {wanted}"));
            assert!(log.contains(&first) && log.contains(r"\u{1b}]0;title") && !log.contains('\x1b'), "{log}");
        }
        user.doorward("log nobody").fails(2, &["nobody"]);
        let mut follower = user.start("doorward log --table --follow");
        follower.until("run.start");
        live.probe("https://denied.test/");
        follower.until("deny  denied.test:443  not-listed");
        live.finish();
        follower.until("run.end");
        assert_eq!(follower.finish(), 0);
    });
}
