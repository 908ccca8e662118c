//! A record that was changed, cut, extended or deleted does not verify.

use prove::{LabUser, eventually};
use serde_json::Value;

use super::{WORK, forge, last_id, verifies};
use crate::{ALLOW, lab};

#[test]
fn a_changed_record_is_broken_at_the_line_that_was_changed() {
    lab(|_, user| {
        user.inside(&format!("{ALLOW} --name job"), WORK);
        let lines = user.records("");
        let (refusal, count) = (1 + lines.iter().position(|line| line["verdict"] == "deny").unwrap(), lines.len());
        user.outside("cp $DOORWARD_HOME/runs/*/record.jsonl ~/true.jsonl");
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
            forge(user, &format!("lines = read(HOME + '/../true.jsonl'); write(the_record(), {change})"));
            for wanted in ["", "last", "job", "$DOORWARD_HOME/runs/*/record.jsonl"] {
                verifies(user, wanted, 1, &["broken", &words]);
            }
        }
        user.outside("cp ~/true.jsonl $DOORWARD_HOME/runs/*/record.jsonl");
        verifies(user, "job", 0, &[&format!("intact, {count} lines")]);
        verifies(user, "~/true.jsonl", 0, &["intact"]);
        user.outside("printf '{' >> $DOORWARD_HOME/runs/*/record.jsonl");
        verifies(user, "job", 1, &["follows the seal"]);
    });
}

#[test]
fn a_live_record_is_signed_as_it_grows_and_stays_unsealed_if_its_supervisor_dies() {
    lab(|_, user| {
        let mut live = user.shell(ALLOW);
        assert_eq!(live.probe("http://denied.test/"), "403 not-listed");
        eventually(|| user.records("").pop().unwrap()["kind"] == "checkpoint");
        verifies(user, "last", 3, &["unsealed"]);
        user.outside(&format!("kill -9 {}", live.id()));
        live.finish();
        verifies(user, "", 3, &["1 unsealed"]);
        user.outside("printf '{\"seq\":' >> $DOORWARD_HOME/runs/*/record.jsonl");
        verifies(user, "last", 3, &["unsealed"]);
        forge(user, "write(the_record(), rechained(without_refusal(read(the_record())[:-1])))");
        verifies(user, "last", 1, &["its signature does not hold"]);
        forge(user, "write(the_record(), [])");
        verifies(user, "last", 1, &["empty"]);
    });
}

#[test]
fn the_ledger_misses_a_deleted_run_and_is_missed_itself() {
    lab(|_, user| {
        user.doorward("verify").fails(2, &["no runs yet"]);
        user.ok("run --name first -- true");
        let first = last_id(user);
        user.outside("doorward run -- true; doorward run -- true; cp -a $DOORWARD_HOME ~/whole");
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
            user.outside(&format!("cd $DOORWARD_HOME; {change}"));
            verifies(user, "", 1, &[words]);
            user.outside("rm -r $DOORWARD_HOME; cp -a ~/whole $DOORWARD_HOME");
            verifies(user, "", 0, &["3 intact"]);
        }
        // Half a line, as a power cut leaves it, does not spoil the next run's.
        user.outside("printf '{\"seq\":6,' >> $DOORWARD_HOME/ledger.jsonl; doorward run -- true");
        verifies(user, "", 0, &["4 intact"]);
        user.outside(&format!("cd $DOORWARD_HOME; {delete}"));
        verifies(user, "first", 1, &["deleted"]);
        verifies(user, "last", 0, &["intact"]);
    });
}

#[test]
fn many_first_runs_at_once_share_one_key_and_one_ledger() {
    lab(|_, user| {
        user.outside(
            "for _ in {1..20}; do doorward run -q -- true & doorward verify &> /dev/null || [ $? != 1 ]; done; wait",
        );
        let found: Value = serde_json::from_str(&user.ok("verify --json")).unwrap();
        assert_eq!((&found["state"], found["runs"].as_array().unwrap().len()), (&"intact".into(), 20));
        assert_eq!(found["keys"], serde_json::json!([{ "key": user.ok("evidence key"), "source": "own" }]));
    });
}

#[test]
fn verify_says_whose_key_it_is_and_how_it_knows() {
    lab(|_, user| {
        user.inside(ALLOW, WORK);
        let key = user.ok("evidence key");
        assert_eq!(user.outside("stat -c %a $DOORWARD_HOME/signing.key"), "600");
        verifies(user, "last", 0, &[&format!("key {key} (found, and it is the one that you sign with)")]);
        verifies(user, &format!("last --key {key}"), 0, &[&format!("key {key} (given)")]);
        forge(user, "rewrite_all(STRANGER)");
        verifies(user, "last", 0, &["merely found"]);
        verifies(user, &format!("last --key {key}"), 1, &["not the key that was given"]);
        user.doorward("verify --key 12").fails(2, &["64 hex digits"]);
    });
}

#[test]
fn the_key_comes_from_the_environment_and_never_enters_a_run() {
    lab(|_, user| {
        // The first test vector of RFC 8032.
        let seed = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60";
        user.set("DOORWARD_SIGNING_KEY", seed);
        let key = user.ok("evidence key");
        assert_eq!(key, "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a");
        user.set("COPY", format!("it is {seed}"));
        let flags = user.policy("env.pass = ['DOORWARD_SIGNING_KEY', 'COPY']");
        assert_eq!(user.inside(&flags, &format!("env | grep -c {seed}")), "0");
        verifies(user, &format!("--key {key}"), 0, &["intact"]);
        assert_eq!(user.execute(&format!("grep -r {seed} $DOORWARD_HOME; ls $DOORWARD_HOME/signing.key")).out, "");
        for policy in [
            "env.set.COPY = '$DOORWARD_SIGNING_KEY'",
            "credentials.key = { from = { env = 'DOORWARD_SIGNING_KEY' }, to = ['allowed.test'] }",
        ] {
            user.run(&user.policy(policy), "true").fails(125, &["doorward's own secret"]);
        }

        user.set("DOORWARD_SIGNING_KEY", user.outside("openssl genpkey -algorithm ed25519 | tee ~/key.pem"));
        let public = "openssl pkey -in ~/key.pem -pubout -outform der | tail -c 32 | od -An -tx1 | tr -d ' \\n'";
        assert_eq!(user.ok("evidence key"), user.outside(public));
        user.set("DOORWARD_SIGNING_KEY", "dummy-not-a-key");
        let refused = user.run("", "echo ran");
        refused.fails(125, &["DOORWARD_SIGNING_KEY holds no Ed25519 key"]);
        assert!(refused.out.is_empty() && !refused.errors.contains("dummy-not-a-key"));

        user.env.remove("DOORWARD_SIGNING_KEY");
        assert_eq!(user.inside("", "cat $DOORWARD_HOME/signing.key ~/doorward/signing.key | wc -c"), "0");
        user.outside("chmod 644 $DOORWARD_HOME/signing.key");
        user.run("", "true").fails(125, &["others have access", "chmod 600"]);
    });
}

#[test]
fn pruning_leaves_signed_notes_and_hides_no_broken_record() {
    lab(|_, user| {
        user.outside(
            "for name in old spoilt newer newest; do doorward run --name $name -- true; done; doorward log index",
        );
        let spoilt = user.outside("doorward log spoilt --json | head -1 | cut -d'\"' -f10");
        user.outside(&format!("sed -i '$d' $DOORWARD_HOME/runs/{spoilt}/record.jsonl"));
        let mut live = user.shell("--name live");
        let left = |user: &LabUser| user.outside("ls $DOORWARD_HOME/runs | wc -l");
        assert!(
            user.ok("log prune").contains("pruned 0 of 5")
                && user.ok("log prune --keep 3 --dry-run").contains("would prune 1")
        );
        assert_eq!(left(user), "5");
        user.doorward("log prune --keep 3").fails(0, &[&spoilt, "is broken, so it stays"]);
        user.doorward("log prune live").fails(2, &["is live"]);
        user.doorward("verify old").fails(2, &["was pruned"]);
        verifies(user, "", 1, &["1 broken, 1 pruned"]);
        user.outside("doorward log prune spoilt; doorward log prune --older-than 0s");
        assert_eq!((left(user).as_str(), live.finish()), ("1", 0));
        verifies(user, "", 0, &["when it did not verify", "1 intact, 4 pruned"]);
        assert_eq!(user.ok("log --kind run.start --json").lines().count(), 1);
        verifies(user, "--index", 0, &["1 intact, 4 pruned"]);

        // Anyone can sign a note, so one under a stranger's key excuses nothing.
        user.outside(&format!("DOORWARD_SIGNING_KEY={} doorward log prune live", "5".repeat(64)));
        verifies(user, "", 1, &["signed by another key"]);
    });
}

#[test]
fn verify_draws_a_bar_only_on_a_terminal() {
    lab(|_, user| {
        user.set("TERM", "xterm");
        user.ok("run -- true");
        assert_eq!(user.doorward("verify").errors, "");
        let mut terminal = user.terminal();
        terminal.send("stty cols 80 rows 24; doorward verify");
        assert!(terminal.until("all runs: 1 intact").contains("verifying"));
    });
}
