//! Old runs go by themselves.

use prove::{Done, LabUser};

use crate::formats::copy_sample;
use crate::lab;

/// A run on a clock that is so many days ahead.
fn later(user: &LabUser, days: u32) -> Done {
    let clock = format!(
        "LD_PRELOAD=$(ls /usr/lib/*/faketime/libfaketimeMT.so.1) FAKETIME=+{days}d FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1"
    );
    user.execute(&format!("{clock} doorward run -q --name day-{days} -- true"))
}

fn is_there(user: &LabUser, name: &str) -> bool {
    user.doorward(&format!("report {name}")).status == 0
}

#[test]
fn a_run_goes_at_its_age_unless_its_work_exists_only_there() {
    lab(|_, user| {
        user.inside("--name plain", "true");
        user.inside(&format!("--name brief {}", user.policy("record.keep = '7d'")), "true");
        user.write("~/ceiling.toml", "record.keep = '365d'");
        user.inside(&format!("--name bound --ceiling ~/ceiling.toml {}", user.policy("record.keep = '7d'")), "true");
        user.inside("--name unapplied --copy", "touch work");
        for (days, expected) in [
            (6, [true; 4]),
            (8, [true, false, true, true]),
            (91, [false, false, true, true]),
            (366, [false, false, false, true]),
        ] {
            assert_eq!(later(user, days).errors, "");
            assert_eq!(["plain", "brief", "bound", "unapplied"].map(|name| is_there(user, name)), expected, "{days}");
        }
        assert!(user.ok("verify").contains("2 intact, 6 pruned"));
    });
}

#[test]
fn the_oldest_go_once_the_records_take_too_much_room() {
    lab(|_, user| {
        for name in ["first", "second", "third"] {
            user.inside(&format!("--name {name}"), "for n in 1 2 3 4 5 6 7; do /bin/true $(seq 2000); done");
        }
        user.set("DOORWARD_RECORD_LIMIT", "much");
        later(user, 1).fails(0, &["DOORWARD_RECORD_LIMIT", "is not a size"]);
        user.set("DOORWARD_RECORD_LIMIT", "off");
        assert!(later(user, 100).errors.is_empty() && is_there(user, "first"));
        user.set("DOORWARD_RECORD_LIMIT", "200 kB");
        later(user, 2);
        assert_eq!(["first", "second", "third"].map(|name| is_there(user, name)), [false, false, true]);
    });
}

#[test]
fn what_an_earlier_version_stored_stays_for_a_week_after_the_user_is_told() {
    lab(|_, user| {
        std::fs::create_dir_all(&user.own).unwrap();
        copy_sample("state", &user.own);
        later(user, 1000).fails(0, &["old runs are now pruned", "3 that an earlier version stored will go in 7 d"]);
        assert!(later(user, 1006).errors.is_empty() && is_there(user, "sample"));
        user.write("~/doorward/policy.toml", "record.keep = '2000d'");
        assert!(later(user, 1008).errors.is_empty() && is_there(user, "sample"));
        user.write("~/doorward/policy.toml", "");
        assert!(later(user, 1009).errors.is_empty() && !is_there(user, "sample"));
    });
}

#[test]
fn a_note_that_the_ledger_was_checked_covers_no_forged_line() {
    lab(|_, user| {
        user.outside("for n in 1 2 3; do doorward run -- true; done; doorward log prune --keep 2");
        let ledger = || user.read("~/doorward/ledger.jsonl").unwrap();
        assert!(ledger().lines().last().unwrap().contains(r#""kind":"checked","lines":7"#), "{}", ledger());
        assert!(user.ok("verify").contains("2 intact, 1 pruned"));
        let whole = ledger();
        user.write("~/doorward/ledger.jsonl", whole.replace(r#""was":"intact""#, r#""was":"broken""#));
        assert!(user.doorward("verify").out.contains("the signature of line 7 of the ledger does not hold"));

        // A line that follows the chain, under the user's key but with another line's signature.
        let forge = r#"
            import hashlib, json, os, shutil
            lines = open("../doorward/ledger.jsonl").read().splitlines()
            note, run = json.loads(lines[6]), json.loads(lines[4])["run"]
            note.update(seq=8, run=run, prev=hashlib.sha256(lines[-1].encode()).hexdigest())
            print(json.dumps(note, separators=(",", ":")), file=open("../doorward/ledger.jsonl", "a"))
            shutil.rmtree("../doorward/runs/" + run)"#;
        user.write("~/doorward/ledger.jsonl", whole);
        user.outside(&LabUser::python(forge));
        user.outside("doorward run -- true; doorward log prune --keep 1");
        assert!(ledger().lines().last().unwrap().contains(r#""lines":8"#), "{}", ledger());
        assert!(user.doorward("verify").out.contains("the signature of line 9 of the ledger does not hold"));
    });
}
