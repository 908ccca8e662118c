//! Replacing a run's token, the authority and the signing key while clients go on.

use prove::eventually;
use serde_json::{Value, json};

use super::{Daemon, labelled, lending, node, save_authority};
use crate::record::search::start_postgres;
use crate::{SECRET, lab, serve_banner};

const STRANGER: &str = "407 unauthenticated";

#[test]
fn a_runs_old_token_stops_on_every_node_at_once_or_after_its_overlap() {
    lab(|lab, user| {
        serve_banner(lab);
        let _database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        let first = one.login("job", &labelled(json!({})));
        let mut tunnel = two.hold_tunnel(&first);
        let rotate = |body| format!("job:{}", one.ok("POST", "/v1/runs/job/token", &body)["token"].as_str().unwrap());
        let second = rotate(Value::Null);
        assert_eq!([one.outcome(&first), one.outcome(&second), two.outcome(&second)], [STRANGER, "200", "200"]);
        eventually(|| two.outcome(&first) == STRANGER);
        assert!(tunnel.is_open() && two.login("job", &labelled(json!({}))) == second);

        let third = rotate(json!({ "overlap": "1h" }));
        assert_eq!([&first, &second, &third].map(|login| two.outcome(login)), [STRANGER, "200", "200"]);
        let fourth = rotate(json!({ "overlap": "1s" }));
        eventually(|| two.outcome(&third) == STRANGER);
        assert_eq!([&second, &fourth].map(|login| two.outcome(login)), [STRANGER, "200"]);
    });
}

#[test]
fn both_authorities_are_trusted_until_the_new_one_signs() {
    lab(|lab, user| {
        let _database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        let login = one.login("job", &lending(SECRET));
        save_authority(&one);
        // 60 is curl's status for a certificate that it does not trust.
        let statuses = |node: &Daemon| {
            ["ca", "both"].map(|file| {
                let proxy = node.proxy("http", &login);
                user.execute(&format!("curl -sf --cacert ~/{file}.pem --capath /none {proxy} https://allowed.test/"))
                    .status
            })
        };
        let both = one.ok("POST", "/v1/authority", &Value::Null)["trust_bundle"].clone();
        user.write("~/both.pem", both.as_str().unwrap());
        eventually(|| two.push("job", &lending(SECRET))["trust_bundle"] == both);
        assert_eq!([&one, &two].map(statuses), [[0, 0]; 2]);
        two.ok("POST", "/v1/authority", &json!({ "overlap": "0s" }));
        eventually(|| [&one, &two].map(statuses) == [[60, 0]; 2]);
        one.end("KILL");
        let one = node(user, 1);
        assert_eq!(statuses(&one), [60, 0]);
        assert_eq!(one.get("/v1/ca.pem").as_str().unwrap().matches("BEGIN CERTIFICATE").count(), 1);
    });
}

#[test]
fn evidence_from_before_a_new_signing_key_still_verifies() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        let serve = |name: &str| assert_eq!(daemon.outcome(&daemon.login(name, &labelled(json!({})))), "200");
        let archive = |name: &str| {
            daemon.user.outside(&format!("{} -f > {name}.zip", daemon.curl(&format!("/v1/runs/{name}/evidence"))))
        };
        ["old", "across"].into_iter().for_each(serve);
        daemon.delete("old");
        archive("old");
        let old = daemon.get("/v1/status")["key"].clone();
        let new = daemon.ok("POST", "/v1/signing-key", &Value::Null)["key"].clone();
        assert_eq!(daemon.get("/v1/status")["keys"], json!([new, old]));
        ["across", "new"].into_iter().for_each(serve);
        ["across", "new"].into_iter().for_each(|name| _ = (daemon.delete(name), archive(name)));

        for (target, keys) in [("old.zip", vec![&old]), ("new.zip", vec![&new]), ("across.zip", vec![&old, &new])] {
            let flags = String::from_iter(keys.iter().map(|key| format!(" --key {key}")));
            assert!(user.ok(&format!("verify {target}{flags}")).contains("intact"));
        }
        assert_ne!(user.doorward(&format!("verify new.zip --key {old}")).status, 0);
        ["old", "across", "new"].iter().for_each(|name| assert!(user.ok(&format!("verify {name}")).contains("intact")));
    });
}
