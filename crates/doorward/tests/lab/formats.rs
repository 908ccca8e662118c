//! The files that the first version wrote, beside the records of `record/fixtures.rs`. Every later version must
//! open them, so they are never made again. Their keys and tokens are dummies.

use std::path::Path;

use prove::{Lab, LabUser, PROBE, eventually};
use serde_json::Value;

use crate::lab;
use crate::manual::MCP_CALL;
use crate::prove::words::checkout;
use crate::record::search::start_postgres;

/// The trust and the kept rules are for these very paths.
fn with_samples(project: &str, own: &str, trial: impl FnOnce(&Lab, &mut LabUser)) {
    lab(|lab, user| {
        copy_sample(project, &user.project);
        copy_sample(own, &user.own);
        trial(lab, user);
    });
}

pub(crate) fn copy_sample(name: &str, to: &Path) {
    let from = checkout().join("crates/doorward/tests/fixtures/format-1").join(name);
    assert!(std::process::Command::new("cp").arg("-rT").args([&from, to]).status().unwrap().success());
}

#[test]
fn a_policy_with_every_section_keeps_its_digest_as_toml_and_as_json() {
    with_samples("policy", "user/own", |_, user| {
        for file in ["whole.toml", "whole.json"] {
            assert_eq!(user.ok(&format!("policy digest {file}")), user.read("whole.digest").unwrap().trim());
            user.ok(&format!("policy validate {file}"));
        }
    });
}

#[test]
fn trust_kept_rules_a_learnt_bundle_and_halts_still_hold() {
    with_samples("user/project", "user/own", |_, user| {
        let probes = ["", "--name nightly", "--label team=web"].map(|flags| user.probe(flags, "http://allowed.test/"));
        assert_eq!(probes, ["200", "403 halted", "403 halted"]);
        user.inside("--use github:write", "true");
        assert_eq!(user.records("grants")[0]["revoked"][0], "github:write");
        user.ok("check --use npm GET http://127.0.0.1:8080/a");
        user.outside("mkdir ../other; cd ../other; doorward check neighbour.test");
        user.write("doorward.toml", "network.unlisted = 'allow'");
        user.run("", "true").fails(125, &["has changed since it was trusted"]);
    });
}

#[test]
fn pins_and_a_lock_file_each_still_withhold_a_changed_tool() {
    with_samples("user/project", "user/own", |_, user| {
        // The first has only the pins, and the others only the lock file.
        let call = |home: &str, words: &str| {
            user.outside(&format!(
                "{MCP_CALL} | DOORWARD_HOME=~/{home} doorward mcp --name notes -- python3 server.py {words}"
            ))
        };
        user.outside("rm doorward.toml; mv doorward.lock ~");
        assert!(call("doorward", "changed").contains("tool-changed") && call("doorward", "").contains("found it"));
        user.outside("mv ~/doorward.lock .");
        assert!(call("second", "changed").contains("tool-changed") && call("third", "").contains("found it"));
    });
}

#[test]
fn the_daemons_store_gives_back_its_runs_tokens_secrets_rules_halts_and_keys() {
    with_samples("daemon", "daemon/state", assert_store_is_whole);
}

#[test]
fn the_daemons_tables_in_postgresql_give_back_the_same() {
    // A new node has nothing but the database.
    lab(|lab, user| {
        copy_sample("nodes", &user.project);
        let _server = start_postgres(lab, user);
        user.outside("psql -h ~ -U lab postgres -q -v ON_ERROR_STOP=1 -f postgresql.sql");
        user.set("DOORWARD_STORE_KEY", "dummy-key-of-the-store");
        assert_store_is_whole(lab, user);
    });
}

fn assert_store_is_whole(lab: &Lab, user: &mut LabUser) {
    let [key, token] = ["public.key", "job.token"].map(|name| user.read(name).unwrap().trim().to_owned());
    user.set("DOORWARD_API_TOKEN", "dummy-token-of-a-later-day");
    let _daemon = user.start("exec doorward serve --http 3128 --api 9090");
    eventually(|| user.execute("curl -fs 127.0.0.1:9090/healthz").status == 0);
    let api = |route: &str| {
        user.outside(&format!("curl -fsm 20 --oauth2-bearer $DOORWARD_API_TOKEN 127.0.0.1:9090/v1/{route}"))
    };

    let through = |host: &str| user.outside(&format!("{PROBE} -x job:{token}@127.0.0.1:3128 http://{host}.test/"));
    assert_eq!(["allowed", "neighbour", "denied"].map(through), ["200", "200", "403 not-listed"]);
    assert_eq!(lab.requests()[0].header("authorization").unwrap(), "Bearer dummy-pushed-secret");
    assert_eq!(api("ca.pem"), user.read("ca.pem").unwrap().trim());
    let status: Value = serde_json::from_str(&api("status")).unwrap();
    assert_eq!(
        [&status["key"], &status["runs"][0]["labels"]["team"], &status["halts"]["labels"][0]["team"]],
        [&key, "a", "b"]
    );

    eventually(|| api("events").contains(r#""name":"job""#) && api("usage?by=run").contains(r#""key":"job""#));
    let viewer = user.ok("token create reader --role viewer --label team=a");
    user.outside(&format!("curl -fs --oauth2-bearer {viewer} 127.0.0.1:9090/v1/runs/job"));

    api("runs/job -X DELETE");
    for run in ["job", "ended"] {
        api(&format!("runs/{run}/evidence -o again.zip"));
        user.ok(&format!("verify again.zip --key {key}"));
    }
}

#[test]
fn a_run_of_several_chains_verifies_from_its_files_and_its_archive() {
    with_samples("daemon", "daemon/state", |_, user| {
        for target in ["ended", "ended.zip"] {
            let said = user.ok(&format!("verify {target} --key $(cat public.key)"));
            assert_eq!(said.matches(": intact").count(), 2, "{said}");
        }
        assert_eq!(user.ok("log ended").matches("refused denied.test:80 (not-listed)").count(), 2);
    });
}

#[test]
fn a_snapshot_of_drift_is_still_compared() {
    with_samples("drift", "user/own", |_, user| {
        // No trial runs there, so every claim differs, and soon.
        user.enter_container();
        let done = user.doorward("drift --snapshots . --allow denied.test");
        assert_eq!(done.status, 1, "{done:?}");
        for phrase in [
            "Since the snapshot of doorward 0.1.0",
            "claim network.lookups",
            "wider in network: denied.test",
            "narrower in network: allowed.test",
        ] {
            assert!(done.out.contains(phrase), "{phrase}: {}", done.out);
        }
    });
}
