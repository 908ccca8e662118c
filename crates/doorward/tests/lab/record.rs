//! The record is a chain, and is written before anything passes.

use prove::{ALLOWED, eventually};
use serde_json::json;

use crate::{ALLOW, lab};

#[test]
fn the_record_is_a_chain_of_what_happened() {
    lab(|_, seat| {
        seat.inside(
            &format!("{ALLOW} --name job --label team=a"),
            "curl -s https://allowed.test/; curl -s https://denied.test/",
        );
        let check = "import glob, hashlib, json, os; previous = '0' * 64
for seq, line in enumerate(open(glob.glob(os.environ['DOORWARD_HOME'] + '/runs/*/record.jsonl')[0], 'rb')):
    assert (json.loads(line)['seq'], json.loads(line)['prev']) == (seq, previous); previous = hashlib.sha256(line[:-1]).hexdigest()
print(seq + 1)";
        seat.write("check.py", check);
        assert_eq!(seat.outside("python3 check.py"), seat.records("").len().to_string());

        let (start, policy, connects) =
            (&seat.records("run.start")[0], &seat.records("policy")[0], seat.records("connect"));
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
        let (close, end) = (&seat.records("close")[0], seat.records("").pop().unwrap());
        assert_eq!(
            json!([close["of"], end["kind"], end["connections"], end["refusals"], end["received"]]),
            json!([connects[0]["seq"], "run.end", 1, 1, close["received"]])
        );
    });
}

#[test]
fn a_supervisor_killed_under_load_has_recorded_all_that_passed() {
    lab(|lab, seat| {
        let mut live = seat.shell(ALLOW);
        live.send(
            "for _ in 1 2 3 4; do curl -s -H 'Connection: close' 'http://allowed.test/[1-5000]' > /dev/null & done",
        );
        eventually(|| lab.connections().len() > 200);
        seat.outside(&format!("kill -9 {}", live.id()));
        live.finish();
        assert!(
            seat.records("connect").len() >= lab.connections().len()
                && seat.records("request").len() >= lab.requests().len()
        );
    });
}

#[test]
fn a_busy_run_records_the_close_of_every_connection_before_its_end() {
    lab(|lab, seat| {
        crate::serve_banner(lab);
        let script = "for _ in {1..200}; do exec {held}<> /dev/tcp/allowed.test/22; read -ru $held _; done; echo held";
        assert_eq!(seat.inside("--allow allowed.test:22", script), "held");
        assert_eq!((seat.records("close").len(), &seat.records("").pop().unwrap()["kind"]), (200, &json!("run.end")));
    });
}

#[test]
fn with_no_room_to_record_nothing_passes_until_there_is_room_again() {
    lab(|lab, seat| {
        std::fs::create_dir(&seat.own).unwrap();
        assert!(
            std::process::Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=1m", "small"])
                .arg(&seat.own)
                .status()
                .unwrap()
                .success()
        );
        let mut live = seat.shell(ALLOW);
        seat.execute("cat /dev/zero > $DOORWARD_HOME/filler");
        eventually(|| live.probe("https://allowed.test/") == "403 record-unavailable");
        lab.forget();
        assert_eq!(
            (live.probe("https://allowed.test/").as_str(), lab.connections()),
            ("403 record-unavailable", vec![])
        );
        seat.outside("rm $DOORWARD_HOME/filler");
        assert_eq!((live.probe("https://allowed.test/").as_str(), live.finish()), ("200", 0));
        assert!(seat.records("").iter().enumerate().all(|(seq, line)| line["seq"] == seq));
    });
}

#[test]
fn log_finds_a_run_follows_it_and_cannot_drive_the_terminal() {
    lab(|_, seat| {
        seat.doorward("log").fails(2, &["no runs yet"]);
        seat.ok("run --name first -- true $'\\e]0;title\\a'");
        let first = seat.records("run.start")[0]["run"].as_str().unwrap().to_owned();
        let mut live = seat.shell("");
        for wanted in ["first", &first, &first[..8]] {
            let log = seat.ok(&format!("log {wanted}"));
            assert!(log.contains(&first) && log.contains(r"\u{1b}]0;title") && !log.contains('\x1b'), "{log}");
        }
        seat.doorward("log nobody").fails(2, &["nobody"]);
        let mut follower = seat.start("doorward log --follow");
        follower.until("run.start");
        live.probe("https://denied.test/");
        follower.until("deny  denied.test:443  not-listed");
        live.finish();
        follower.until("run.end");
        assert_eq!(follower.finish(), 0);
    });
}
