//! `policy diff`, `test`, `suggest`, `replay`, `import` and `schema`.

use prove::LabUser;
use serde_json::Value;

use crate::lab;

fn verdicts(user: &LabUser, file: &str, targets: &str) -> String {
    targets
        .split(", ")
        .map(|target| user.doorward(&format!("check --policy {file} {target}")).status.to_string())
        .collect()
}

#[test]
fn diff_gives_an_example_of_each_widening_that_check_confirms() {
    lab(|_, user| {
        for (old, new, example) in [
            ("allow = ['a.test:80', 'a.test:443']", "allow = ['a.test']", None),
            ("allow = ['8.8.8.0/25', '8.8.8.128/25']", "allow = ['8.8.8.0/24']", None),
            ("allow = ['a.test/v1/**']", "allow = ['GET a.test/v1/*/x']", None),
            ("allow = ['*.a.test'], deny = ['x.a.test']", "allow = ['*.a.test']", Some("x.a.test:443")),
            ("allow = ['GET a.test/v1/*']", "allow = ['GET a.test/v1/**']", Some("GET https://a.test:443/v1")),
            ("allow = ['a.test/.git*']", "allow = ['a.test/.*']", Some("GET https://a.test:443/.x")),
            ("allow = ['a.test']", "allow_private = ['a.test']", Some("--resolved 10.0.0.0 a.test:443")),
            ("allow = ['a.test'], deny = ['8.8.8.8']", "allow = ['a.test']", Some("--resolved 8.8.8.8 a.test:443")),
            (
                "",
                "}\nwhen = [{ labels.team = 'a*', network.allow = ['a.test'] }]\nlimits = {",
                Some("--label team=a a.test:443"),
            ),
        ] {
            [("old.toml", old), ("new.toml", new)]
                .iter()
                .for_each(|(file, network)| drop(user.write(file, format!("network = {{ {network} }}"))));
            let done = user.doorward("policy diff --json old.toml new.toml");
            let wider = serde_json::from_str::<Value>(&done.out).unwrap()["wider"].as_array().unwrap().clone();
            assert_eq!(
                (done.status, wider.first().and_then(|change| change["example"].as_str())),
                (example.is_some().into(), example),
                "{new}"
            );
            for example in wider.iter().map(|change| change["example"].as_str().unwrap()) {
                assert_eq!(
                    verdicts(user, "old.toml", example) + &verdicts(user, "new.toml", example),
                    "10",
                    "{example}"
                );
            }
        }
    });
}

#[test]
fn diff_compares_every_other_section() {
    lab(|_, user| {
        for (narrow, wide, section) in [
            ("", "mode = 'dry-run'", "mode"),
            ("files.write = ['~/a/b']", "files.write = ['../a/']", "files.write"),
            ("files.hide = ['a']", "files.hide = ['a/b']", "files.hide"),
            ("files.read_only = ['a']", "", "files.read_only"),
            ("", "files.nested_sandboxes = true", "files.nested_sandboxes"),
            ("", "env.pass = ['A_TOKEN']", "env.pass"),
            ("limits.connections = 9", "", "limits.connections"),
            ("secrets.on_found = 'deny'", "secrets.on_found = 'redact'", "secrets.on_found"),
            ("secrets.patterns.a = 'corp'", "", "secrets.patterns"),
            ("guard.after_untrusted = 'deny'", "", "guard.after_untrusted"),
            (
                "credentials.a = { from.env = 'A', to = ['x.a.test/v1/**'] }",
                "credentials.b = { from.env = 'A', to = ['*.a.test'] }",
                "credentials",
            ),
            (
                "network.allow = ['a.test']",
                "use = ['a']\nbundles.a = { origin = 'trusted', network.allow = ['a.test'] }",
                "network",
            ),
        ] {
            [("narrow.toml", narrow), ("wide.toml", wide)].iter().for_each(|(file, text)| drop(user.write(file, text)));
            let (up, down) = (
                user.doorward("policy diff narrow.toml wide.toml"),
                user.doorward("policy diff wide.toml narrow.toml"),
            );
            assert!(up.status == 1 && up.out.starts_with(&format!("wider     {section}: ")), "{up:?}");
            assert!(down.status == 0 && down.out.starts_with(&format!("narrower  {section}: ")), "{down:?}");
        }
    });
}

#[test]
fn a_teams_expected_verdicts_are_tested() {
    lab(|_, user| {
        user.write(
            "doorward.toml",
            "network.allow = ['GET a.test/**']\n[[when]]\nlabels.user = 'ci'\nnetwork.allow = ['b.test']",
        );
        let holding = "policy = '../doorward.toml'\nlabels.user = 'ci'\n[expect]\nallow = ['https://a.test/', 'b.test']\nprivate-address = ['--resolved 10.0.0.1 b.test']\n";
        user.write("ci/cases.toml", holding);
        assert_eq!(user.ok("policy test ci/cases.toml"), "3 of 3 hold");
        user.write("ci/cases.toml", format!("{holding}deny = ['PUT a.test', 'GET a.test']"));
        let done = user.doorward("policy test ci/cases.toml");
        assert!(
            done.status == 1
                && done.out.starts_with("GET a.test: expected deny, got allow")
                && done.out.ends_with("4 of 5 hold"),
            "{done:?}"
        );
        user.write("ci/team.toml", "[[when]]\nlabels.team = 'web'\nnetwork.allow = ['a.test']");
        user.write("ci/cases.toml", "policy = 'team.toml'\nlabels.team = 'data'\nexpect.allow = ['a.test']");
        assert!(user.doorward("policy test ci/cases.toml").out.starts_with("a.test: expected allow, got deny"));
        assert_eq!(user.ok("policy test ci/cases.toml --label team=web"), "1 of 1 hold");
        user.write("ci/cases.toml", format!("{holding}dney = ['a.test']"));
        user.doorward("policy test ci/cases.toml").fails(2, &["did you mean `deny`?"]);
    });
}

#[test]
fn suggest_drafts_the_narrowest_policy_that_lets_the_run_through() {
    lab(|_, user| {
        user.write("~/doorward/bundles/six.toml", "bundles.six.network.allow = ['v6.test']");
        let work = "curl -s https://allowed.test:8443/ https://v6.test/ 'http://neighbour.test/docs/[1-9]' https://intranet.test/ https://denied.test/ -: -d x http://neighbour.test/form";
        let count = |flags: &str| user.inside(flags, work).matches("hello").count();
        assert_eq!(count("--dry-run --allow idle.test --deny denied.test"), 12);
        let draft = user.ok("policy suggest last");
        for part in [
            "use = [\"six\"]",
            "# never used: allow idle.test",
            "refused it: denied.test:443",
            "allow_private = [\"intranet.test:443\"]",
        ] {
            assert!(draft.contains(part), "{part}\n{draft}");
        }
        assert_eq!(user.doorward("check v6.test").status, 1, "nothing was applied");
        user.write("~/draft.toml", draft);
        assert_eq!(count("--policy ~/draft.toml"), 13);
        let targets = "http://neighbour.test/docs/new, http://neighbour.test/other, PUT http://neighbour.test/form, allowed.test, idle.test";
        assert_eq!(verdicts(user, "~/draft.toml", targets), "01111");
    });
}

#[test]
fn replay_says_what_another_policy_would_change() {
    lab(|_, user| {
        user.inside(
            "--allow allowed.test",
            "curl -s https://allowed.test/ https://denied.test/ -: -d x http://allowed.test/form",
        );
        assert_eq!(user.ok("policy replay last --allow allowed.test"), "0 of 3 decisions would change");
        let said = user.ok("policy replay last --allow denied.test --allow https://allowed.test");
        let changes = [
            "POST http://allowed.test:80/form: was allow, would be deny (not-listed)",
            "denied.test:443: was deny, would be allow",
            "2 of 3",
        ];
        assert!(changes.iter().all(|change| said.contains(change)), "{said}");
        user.inside("--dry-run --label team=a", "curl -s https://allowed.test/");
        assert!(user.ok("policy replay last").ends_with("1 of 1 decisions would change"));
        let flags = user.policy("[[when]]\nlabels.team = 'a'\nnetwork.allow = ['allowed.test']");
        assert_eq!(user.ok(&format!("policy replay last {flags}")), "0 of 1 decisions would change");
    });
}

#[test]
fn import_keeps_the_meaning_and_says_what_it_cannot() {
    lab(|_, user| {
        for (content, targets, expected, notes) in [
            (
                r#"// fence
                {"network": {"allowedDomains": ["*.a.test", "b.test:443", "*.com"], "deniedDomains": ["x.a.test"], "httpProxyPort": 1},
                 "filesystem": {"allowWrite": ["."], "denyRead": ["~/.ssh", "**/*.pem"]},}"#,
                "y.a.test:22, x.a.test:22, a.test, b.test, b.test:22, c.com",
                "011011",
                &["`network.httpProxyPort`", "wider: `**/*.pem`", "`*.com`"][..],
            ),
            (
                r#"{"sandbox": {"network": {"allowedDomains": ["a.test"]}}, "permissions": {"allow": ["WebFetch(domain:b.test)"]}}"#,
                "a.test, b.test, c.test",
                "001",
                &[],
            ),
            (
                r#"{"network": {"allowedDomains": ["a.test"], "deniedDomains": ["*"]}}"#,
                "a.test",
                "1",
                &["nothing is allowed", "wider: doorward makes the project writable"],
            ),
            (r#""allow-all""#, "a.test", "0", &[]),
            ("---\n    version: v1\n    default:\n      allowed_domains: [a.test]\n", "a.test, b.test", "01", &[]),
            (
                r#"{"allow": {"a.*.test": [], "b.test": [{"match": {"path": {"startsWith": "/v1"}}, "transform": [{"headers": {"Authorization": "Bearer dummy-secret"}}]}]},
                    "subnets": {"allow": ["10.0.0.0/8"], "deny": ["10.1.0.0/16"]}}"#,
                "a.x.test, PUT b.test/other, 10.0.0.1:22, 10.1.0.1",
                "1001",
                &["`a.*.test`", "B_TEST_AUTHORIZATION"],
            ),
            (
                "---\nversion: v1\nservices:\n  - {name: web, action: enforce, allowed_domains: ['*.a.test']}\n  - {name: all, action: open}\nglobal_deny_list: [x.a.test]\n",
                "--label service=web y.a.test:22, y.a.test, --label service=all b.test, --label service=web x.a.test",
                "0101",
                &["narrower: `*.a.test`", "--label service=NAME"],
            ),
            ("\u{feff}# hosts\r\n\r\n.a.test # all\r\n B.test \r\n", "a.test, y.a.test, b.test, y.b.test", "0001", &[]),
            ("\"Domain\";\r\n\"a.test\";\r\nb.test;\r\n", "a.test, b.test, domain", "001", &["taken for a heading"]),
        ] {
            user.write("theirs", content);
            let done = user.doorward("policy import theirs");
            done.fails(0, notes);
            let is_quiet = done.errors.lines().all(|line| line.contains("a run reads only what its tools need"));
            assert!(!format!("{done:?}").contains("dummy-secret") && (!notes.is_empty() || is_quiet), "{done:?}");
            user.write("ours.toml", done.out);
            assert_eq!(verdicts(user, "ours.toml", targets), expected, "{content}");
        }
        for (content, why) in [
            (r#"{"network": {"deniedDomains": ["a.test"], "deniedDomains": []}}"#, "`deniedDomains` is given twice"),
            ("version: v1\nglobal_deny_list: [a.test]\nglobal_deny_list: []\n", "global_deny_list"),
            ("{\n\"network\": {", "the JSON is broken in line 2"),
            ("version: v1\ndefault:\n\tname: a\n", "the YAML is broken"),
            ("a.test, b.test", "`a.test, b.test` is not a host"),
        ] {
            user.write("theirs", content);
            user.doorward("policy import theirs").fails(2, &[why]);
        }
        for content in ["{\"name\": \"package\"}", "[network]\nallow = []\n"] {
            user.write("theirs", content);
            user.doorward("policy import theirs").fails(2, &["no format that doorward knows"]);
        }
    });
}

#[test]
fn import_keeps_each_restriction_or_says_that_it_is_wider() {
    lab(|_, user| {
        let import = |content: &str| {
            user.write("theirs", content);
            let done = user.doorward("policy import theirs");
            user.write("ours.toml", &done.out);
            done
        };
        for (content, targets, expected) in [
            (
                r#"{"sandbox": {"network": {"allowedDomains": ["a.test"], "deniedDomains": ["*:22"]}}}"#,
                "a.test, a.test:22",
                "01",
            ),
            (
                r#"{"sandbox": {"network": {"allowedDomains": ["*.a.test", "10.0.0.0/8"], "deniedDomains": ["*-x.b.a.test"], "deniedResolvedAddresses": ["8.0.0.0/8"]}},
                    "permissions": {"ask": ["WebFetch(domain:q.a.test)"]}}"#,
                "y.a.test, y-x.b.a.test, --resolved 8.0.0.1 y.a.test, q.a.test, 10.0.0.1",
                "01131",
            ),
            (
                r#"{"allow": {"a.test": [{"match": {"method": ["GET"], "path": {"startsWith": "/v1"}}, "transform": []}, {"response": {"statusCode": 403}}]}}"#,
                "GET a.test/v1/x, PUT a.test/v1/x, GET a.test/v2",
                "011",
            ),
            (
                r#"{"allow": {"*": [], "a.test": [{"match": {"method": ["PUT"]}, "response": {"statusCode": 403}}],
                    "b.test": [{"match": {"path": {"regex": "x"}}, "forwardURL": "https://c.test"}]}}"#,
                "GET a.test/x, PUT a.test/x, b.test",
                "011",
            ),
            (
                "version: v1\nservices: [{name: web, action: enforce}]\nglobal_allow_list: [a.test, 'b.test:22']\n",
                "--label service=web a.test, --label service=other a.test, --label service=web b.test:22",
                "011",
            ),
            (".a.test\n!x.a.test\n", "y.a.test, x.a.test", "01"),
        ] {
            let done = import(content);
            assert!(!done.errors.contains("wider"), "{done:#?}");
            assert_eq!(verdicts(user, "ours.toml", targets), expected, "{content}");
        }

        import(
            r#"{"sandbox": {"filesystem": {"allowWrite": ["~/.a/b", "~/.c", "$HOME"], "denyWrite": ["~/.a"]},
                            "credentials": {"files": [{"path": "~/.key", "mode": "deny"}]}},
                "permissions": {"deny": ["Read(./.env)", "Read(//srv/.keys/**)", "Edit(/deploy/**)", "Read(**/id)"]}}"#,
        );
        let shown: Value = serde_json::from_str(&user.ok("policy show --json --policy ours.toml")).unwrap();
        let files = serde_json::json!({
            "hide": ["**/id", ".env", "/srv/.keys", "~/.key"], "read_only": ["deploy", "~/.a"], "write": ["~/.c"]
        });
        assert_eq!(shown["files"], files, "{shown}");

        for (content, about) in [
            (r#"{"extends": "code"}"#, "`extends`"),
            (r#"{"command": {"deny": ["git push"]}}"#, "`command`"),
            (r#"{"filesystem": {"defaultDenyRead": true}}"#, "defaultDenyRead"),
            (r#"{"network": {"mitmProxy": {"domains": ["a.test"]}}}"#, "mitmProxy"),
            (r#"{"network": {"allowedDomains": ["*"], "deniedDomains": ["*:22"]}}"#, "*:22"),
            (r#"{"network": {"deniedDomains": ["ads.*"]}}"#, "ads.*"),
            (r#"{"network": {"deniedDomains": [{"host": "a.test"}]}}"#, "deniedDomains"),
            (r#"{"network": {"allowUnixSockets": ["/run/a.sock"]}}"#, "/run/a.sock"),
            (r#"{"sandbox": {"network": {"allowManagedDomainsOnly": true}}}"#, "allowManagedDomainsOnly"),
            (r#"{"sandbox": {"filesystem": {"denyWrite": ["~/"]}}}"#, "a project that lies within `~`"),
            (r#"{"sandbox": {"filesystem": {"denyRead": ["~/.a"], "allowWrite": ["~/.a/b"]}}}"#, "~/.a/b"),
            (r#"{"sandbox": {"credentials": {"envVars": [{"name": "PLAIN", "mode": "deny"}]}}}"#, "PLAIN"),
            (r#"{"sandbox": {}, "permissions": {"deny": ["Read(.env)"]}}"#, "only for what exists"),
            (r#"{"sandbox": {}, "permissions": {"deny": ["Bash(curl *)"]}}"#, "Bash(curl *)"),
            (r#"{"sandbox": {}, "permissions": {"blockReadsOutsideWorkingDirectories": true}}"#, "blockReads"),
            (r#"{"allow": ["a.test"]}"#, "only TLS"),
            (r#"{"allow": {"*": [], "a.test": [{"response": {"statusCode": 403}}]}}"#, "a wildcard"),
            ("version: v1\ndefault: {action: open}\nservices: [{name: 7, action: enforce}]\n", "plain name"),
            ("a.test\nb.test\n[blocked]\nc.test\n", "[blocked]"),
            ("# Allowed\na.test\n# Blocked hosts\nc.test\n", "# Blocked hosts"),
        ] {
            let done = import(content);
            let says = |line: &str| line.starts_with("doorward: wider: ") && line.contains(about);
            assert!(done.status == 0 && done.errors.lines().any(says), "{content}: {done:#?}");
        }
    });
}

#[test]
fn the_schema_has_just_the_keys_that_the_loader_knows() {
    /// `wrap` puts a value where `schema` applies. The loader names its keys when it meets a strange one.
    fn compare(user: &LabUser, schema: &Value, wrap: &dyn Fn(Value) -> Value) {
        if let Some(keys) = schema["properties"].as_object() {
            user.write("probe.json", wrap(serde_json::json!({ "zzzzzzzzzzzz": 1 })).to_string());
            let errors = user.doorward("policy validate probe.json").errors;
            let mut known = Vec::from_iter(
                errors
                    .split_once("choose from ")
                    .unwrap()
                    .1
                    .lines()
                    .next()
                    .unwrap()
                    .split(", ")
                    .map(|key| key.trim_matches('`')),
            );
            known.sort_unstable();
            assert_eq!(known, Vec::from_iter(keys.keys()));
            keys.iter().for_each(|(key, inner)| compare(user, inner, &|value| wrap(serde_json::json!({ key: value }))));
        } else if schema["additionalProperties"].is_object() {
            compare(user, &schema["additionalProperties"], &|value| wrap(serde_json::json!({ "name": value })));
        } else if schema["items"].is_object() {
            compare(user, &schema["items"], &|value| wrap(serde_json::json!([value])));
        }
    }
    lab(|_, user| compare(user, &serde_json::from_str(&user.ok("policy schema")).unwrap(), &|value| value));
}
