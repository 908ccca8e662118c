//! A record that was changed, cut, extended or deleted does not verify.

use prove::{Seat, eventually};
use serde_json::Value;

use super::{WORK, forge, last_id, verifies};
use crate::{ALLOW, lab};

#[test]
fn a_changed_record_is_broken_at_the_line_that_was_changed() {
    lab(|_, seat| {
        seat.inside(&format!("{ALLOW} --name job"), WORK);
        let lines = seat.records("");
        let (refusal, count) = (1 + lines.iter().position(|line| line["verdict"] == "deny").unwrap(), lines.len());
        seat.outside("cp $DOORWARD_HOME/runs/*/record.jsonl ~/true.jsonl");
        for (change, words) in [
            ("[line.replace(b'not-listed', b'denied') for line in lines]", format!("line {refusal}: it was changed")),
            ("without_refusal(lines)", format!("line {refusal}: its seq")),
            ("rechained(without_refusal(lines))", "its signature does not hold".into()),
            ("rechained(without_refusal(lines), STRANGER)", "the ledger lists another start".into()),
            ("rechained(without_refusal(lines), own_key())", "the record was cut".into()),
            (
                "rechained([line for line in lines if b'checkpoint' not in line])",
                "line 2: it is not a checkpoint".into(),
            ),
            ("lines[:-2]", format!("line {}: it was sealed with {count} lines", count - 1)),
            ("rechained(lines + lines[2:3])", format!("line {}: it follows the seal", count + 1)),
            (
                "lines[:-1] + [lines[-1].replace(b'\"time\":\"2', b'\"time\":\"1')]",
                format!("line {count}: its signature"),
            ),
            ("lines[:2] + [b'\\xff[']", "line 3: it is not a line of a record".into()),
            ("[]", "line 1: the record is empty".into()),
        ] {
            forge(seat, &format!("lines = read(HOME + '/../true.jsonl'); write(the_record(), {change})"));
            for wanted in ["", "last", "job", "$DOORWARD_HOME/runs/*/record.jsonl"] {
                verifies(seat, wanted, 1, &["broken", &words]);
            }
        }
        seat.outside("cp ~/true.jsonl $DOORWARD_HOME/runs/*/record.jsonl");
        verifies(seat, "job", 0, &[&format!("intact, {count} lines")]);
        verifies(seat, "~/true.jsonl", 0, &["intact"]);
        seat.outside("printf '{' >> $DOORWARD_HOME/runs/*/record.jsonl");
        verifies(seat, "job", 1, &["follows the seal"]);
    });
}

#[test]
fn a_live_record_is_signed_as_it_grows_and_stays_unsealed_if_its_supervisor_dies() {
    lab(|_, seat| {
        let mut live = seat.shell(ALLOW);
        assert_eq!(live.probe("http://denied.test/"), "403 not-listed");
        eventually(|| seat.records("").pop().unwrap()["kind"] == "checkpoint");
        verifies(seat, "last", 3, &["unsealed"]);
        seat.outside(&format!("kill -9 {}", live.id()));
        live.finish();
        verifies(seat, "", 3, &["1 unsealed"]);
        seat.outside("printf '{\"seq\":' >> $DOORWARD_HOME/runs/*/record.jsonl");
        verifies(seat, "last", 3, &["unsealed"]);
        forge(seat, "write(the_record(), rechained(without_refusal(read(the_record())[:-1])))");
        verifies(seat, "last", 1, &["its signature does not hold"]);
        forge(seat, "write(the_record(), [])");
        verifies(seat, "last", 1, &["empty"]);
    });
}

#[test]
fn the_ledger_misses_a_deleted_run_and_is_missed_itself() {
    lab(|_, seat| {
        seat.doorward("verify").fails(2, &["no runs yet"]);
        seat.ok("run --name first -- true");
        let first = last_id(seat);
        seat.outside("doorward run -- true; doorward run -- true; cp -a $DOORWARD_HOME ~/whole");
        let delete = format!("rm -r runs/{first}");
        for (change, words) in [
            (delete.as_str(), "its record was deleted"),
            (&format!("{delete}; sed -i /{first}/d ledger.jsonl"), "the ledger of runs is broken at line 1"),
            ("sed -i 4d ledger.jsonl", "the ledger of runs is broken at line 4"),
            ("sed -i '$s/\"lines\":/\"lines\":1/' ledger.jsonl", "the signature of line 6 of the ledger"),
            (": > ledger.jsonl", "the ledger does not list it"),
            ("rm ledger.jsonl", "the ledger does not list it"),
            ("rm -r runs", "3 broken"),
        ] {
            seat.outside(&format!("cd $DOORWARD_HOME; {change}"));
            verifies(seat, "", 1, &[words]);
            seat.outside("rm -r $DOORWARD_HOME; cp -a ~/whole $DOORWARD_HOME");
            verifies(seat, "", 0, &["3 intact"]);
        }
        // Half a line, as a power cut leaves it, does not spoil the next run's.
        seat.outside("printf '{\"seq\":6,' >> $DOORWARD_HOME/ledger.jsonl; doorward run -- true");
        verifies(seat, "", 0, &["4 intact"]);
        seat.outside(&format!("cd $DOORWARD_HOME; {delete}"));
        verifies(seat, "first", 1, &["deleted"]);
        verifies(seat, "last", 0, &["intact"]);
    });
}

#[test]
fn many_first_runs_at_once_share_one_key_and_one_ledger() {
    lab(|_, seat| {
        seat.outside(
            "for _ in {1..20}; do doorward run -q -- true & doorward verify &> /dev/null || [ $? != 1 ]; done; wait",
        );
        let found: Value = serde_json::from_str(&seat.ok("verify --json")).unwrap();
        assert_eq!((&found["state"], found["runs"].as_array().unwrap().len()), (&"intact".into(), 20));
        assert_eq!(found["keys"], serde_json::json!([{ "key": seat.ok("evidence key"), "source": "own" }]));
    });
}

#[test]
fn verify_says_whose_key_it_is_and_how_it_knows() {
    lab(|_, seat| {
        seat.inside(ALLOW, WORK);
        let key = seat.ok("evidence key");
        assert_eq!(seat.outside("stat -c %a $DOORWARD_HOME/signing.key"), "600");
        verifies(seat, "last", 0, &[&format!("key {key} (found, and it is the one that you sign with)")]);
        verifies(seat, &format!("last --key {key}"), 0, &[&format!("key {key} (given)")]);
        forge(seat, "rewrite_all(STRANGER)");
        verifies(seat, "last", 0, &["merely found"]);
        verifies(seat, &format!("last --key {key}"), 1, &["not the key that was given"]);
        seat.doorward("verify --key 12").fails(2, &["64 hex digits"]);
    });
}

#[test]
fn the_key_comes_from_the_environment_and_never_enters_a_run() {
    lab(|_, seat| {
        // The first test vector of RFC 8032.
        let seed = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60";
        seat.set("DOORWARD_SIGNING_KEY", seed);
        let key = seat.ok("evidence key");
        assert_eq!(key, "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a");
        seat.set("COPY", format!("it is {seed}"));
        let flags = seat.policy("env.pass = ['DOORWARD_SIGNING_KEY', 'COPY']");
        assert_eq!(seat.inside(&flags, &format!("env | grep -c {seed}")), "0");
        verifies(seat, &format!("--key {key}"), 0, &["intact"]);
        assert_eq!(seat.execute(&format!("grep -r {seed} $DOORWARD_HOME; ls $DOORWARD_HOME/signing.key")).out, "");
        for policy in [
            "env.set.COPY = '$DOORWARD_SIGNING_KEY'",
            "credentials.key = { from = { env = 'DOORWARD_SIGNING_KEY' }, to = ['allowed.test'] }",
        ] {
            seat.run(&seat.policy(policy), "true").fails(125, &["doorward's own secret"]);
        }

        seat.set("DOORWARD_SIGNING_KEY", seat.outside("openssl genpkey -algorithm ed25519 | tee ~/key.pem"));
        let public = "openssl pkey -in ~/key.pem -pubout -outform der | tail -c 32 | od -An -tx1 | tr -d ' \\n'";
        assert_eq!(seat.ok("evidence key"), seat.outside(public));
        seat.set("DOORWARD_SIGNING_KEY", "dummy-not-a-key");
        let refused = seat.run("", "echo ran");
        refused.fails(125, &["DOORWARD_SIGNING_KEY holds no Ed25519 key"]);
        assert!(refused.out.is_empty() && !refused.errors.contains("dummy-not-a-key"));

        seat.env.remove("DOORWARD_SIGNING_KEY");
        assert_eq!(seat.inside("", "cat $DOORWARD_HOME/signing.key ~/doorward/signing.key | wc -c"), "0");
        seat.outside("chmod 644 $DOORWARD_HOME/signing.key");
        seat.run("", "true").fails(125, &["others have access", "chmod 600"]);
    });
}

#[test]
fn pruning_leaves_signed_notes_and_hides_no_broken_record() {
    lab(|_, seat| {
        seat.outside(
            "for name in old spoilt newer newest; do doorward run --name $name -- true; done; doorward log index",
        );
        let spoilt = seat.outside("doorward log spoilt --json | head -1 | cut -d'\"' -f10");
        seat.outside(&format!("sed -i '$d' $DOORWARD_HOME/runs/{spoilt}/record.jsonl"));
        let mut live = seat.shell("--name live");
        let left = |seat: &Seat| seat.outside("ls $DOORWARD_HOME/runs | wc -l");
        assert!(
            seat.ok("log prune").contains("pruned 0 of 5")
                && seat.ok("log prune --keep 3 --dry-run").contains("would prune 1")
        );
        assert_eq!(left(seat), "5");
        seat.doorward("log prune --keep 3").fails(0, &[&spoilt, "is broken, so it stays"]);
        seat.doorward("log prune live").fails(2, &["is live"]);
        seat.doorward("verify old").fails(2, &["was pruned"]);
        verifies(seat, "", 1, &["1 broken, 1 pruned"]);
        seat.outside("doorward log prune spoilt; doorward log prune --older-than 0s");
        assert_eq!((left(seat).as_str(), live.finish()), ("1", 0));
        verifies(seat, "", 0, &["when it did not verify", "1 intact, 4 pruned"]);
        assert_eq!(seat.ok("log --kind run.start --json").lines().count(), 1);
        verifies(seat, "--index", 0, &["1 intact, 4 pruned"]);

        // Anyone can sign a note, so one under a stranger's key excuses nothing.
        seat.outside(&format!("DOORWARD_SIGNING_KEY={} doorward log prune live", "5".repeat(64)));
        verifies(seat, "", 1, &["signed by another key"]);
    });
}

#[test]
fn verify_draws_a_bar_only_on_a_terminal() {
    lab(|_, seat| {
        seat.set("TERM", "xterm");
        seat.ok("run -- true");
        assert_eq!(seat.doorward("verify").errors, "");
        let mut terminal = seat.terminal();
        terminal.send("stty cols 80 rows 24; doorward verify");
        assert!(terminal.until("all runs: 1 intact").contains("verifying"));
    });
}
