//! `check` and `policy`, and how policies load.

use serde_json::{Value, json};

use crate::lab;

#[test]
fn check_gives_the_verdict_and_reaches_nothing() {
    lab(|lab, user| {
        for (words, status, key, value) in [
            ("--allow allowed.test allowed.test", 0, "rule", "allowed.test"),
            ("--allow allowed.test allowed.test:22", 1, "reason", "not-listed"),
            ("--ask allowed.test", 3, "verdict", "ask"),
            ("--allow a.test --resolved 169.254.169.254 a.test", 1, "reason", "forbidden-address"),
            ("--allow 'GET a.test/v1/**' post https://a.test/v1/x", 1, "reason", "not-listed"),
            ("--allow '*.a.test' b..a.test", 1, "reason", "invalid-name"),
        ] {
            let done = user.doorward(&format!("check --json {words}"));
            assert_eq!(
                (done.status, &serde_json::from_str::<Value>(&done.out).unwrap()[key]),
                (status, &json!(value)),
                "{words}"
            );
        }
        assert!(lab.lookups().is_empty() && lab.connections().is_empty());
        user.doorward("check a.test:0").fails(2, &["not a port"]);
        user.doorward("check --allow '*' --deny 'GTE a.test' a.test").fails(2, &["unlisted", "did you mean `GET`?"]);
    });
}

#[test]
fn a_policy_that_does_not_load_starts_nothing_and_every_error_is_named() {
    lab(|_, user| {
        let flags = user.policy(
            "version = 1\n[network]\nalow = []\ndeny = ['a..b.test',\n  'b.test:99999']\n[limits]\nupload = '1 MX'\n[bundles.own]\nuse = ['npn']",
        );
        let words = [
            "policy.toml:3:1",
            "did you mean `allow`?",
            "policy.toml:4:9",
            "'a..b.test'",
            "policy.toml:5:3",
            "is not a size",
            "policy.toml:9:8",
            "did you mean `npm`?",
        ];
        user.run(&flags, "touch ran").fails(125, &words);
        user.doorward("policy validate ~/policy.toml").fails(2, &words);
        user.run("--policy typo.toml", "touch ran").fails(125, &["typo.toml"]);
        user.run("--without npn", "touch ran").fails(125, &["did you mean `npm`?"]);
        user.run("--use githb:read", "touch ran").fails(125, &["did you mean `github:read`?"]);
        assert_eq!(user.read("ran"), None);
        user.run(&user.policy("network.allow = ['*.github.io']"), "touch ran")
            .fails(0, &["warning", "anyone can have a name"]);
        assert!(user.read("ran").is_some() && user.ok("policy validate ~/policy.toml").ends_with("is valid"));
    });
}

#[test]
fn the_machines_the_users_and_the_named_policy_add_up() {
    lab(|_, user| {
        user.write(
            "/etc/doorward/policy.toml",
            "network = { allow = ['allowed.test'], deny = ['denied.test'], unlisted = 'allow' }",
        );
        user.write(
            "~/doorward/policy.toml",
            "network.unlisted = 'deny'\n[bundles.own]\nnetwork.allow = ['neighbour.test']",
        );
        let flags = user.policy("use = ['own']") + " --allow denied.test";
        let probes =
            ["allowed", "neighbour", "denied", "v6"].map(|host| user.probe(&flags, &format!("http://{host}.test/")));
        assert_eq!(probes, ["200", "200", "403 denied", "403 not-listed"]);
        assert_eq!(user.probe(&format!("{flags} --without own"), "http://neighbour.test/"), "403 not-listed");

        let shown = user.ok(&format!("policy show {flags}"));
        for line in [
            "\"allowed.test\",  # /etc/doorward/policy.toml",
            "\"denied.test\",  # flags",
            "unlisted = \"deny\"  # /run/lab/home/doorward/policy.toml",
        ] {
            assert!(shown.contains(line), "{line}:\n{shown}");
        }
        user.write("shown.toml", &shown);
        assert!(shown.starts_with(&format!("# {}", user.ok("policy digest shown.toml"))));
        assert_eq!(
            user.ok(&format!("policy path {flags}")),
            "/etc/doorward/policy.toml\n/run/lab/home/doorward/policy.toml\n/run/lab/home/policy.toml\n/etc/doorward/ceiling.toml  (absent)"
        );
        assert!(
            user.doorward(&format!("check {flags} denied.test"))
                .out
                .contains("`denied.test` (/etc/doorward/policy.toml)")
        );
    });
}
