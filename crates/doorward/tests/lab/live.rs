//! Policy changes, halts and revocations reach a run while it runs.

use prove::{Lab, LabUser, eventually};
use serde_json::{Value, json};

use crate::{ALLOW, READ_ONLY, SECRET, WEBSOCKET_CLIENT, lab, serve_websocket};

const URL: &str = "https://allowed.test/";
const UNLISTED: &str = "403 not-listed";

fn status(user: &LabUser) -> Value {
    serde_json::from_str(&user.ok("status --json")).unwrap()
}

fn reasons(user: &LabUser) -> Value {
    user.records("policy").iter().map(|line| line["reason"].clone()).collect()
}

/// `/endless` sends a word and then stays open.
fn serve_endless(lab: &Lab) {
    lab.route("/endless", |_, out| {
        out.write_all(b"HTTP/1.1 200 Lab\r\n\r\nbegun\n")?;
        out.read(&mut [0]).map(drop)
    });
}

#[test]
fn a_live_grant_is_one_generation_for_one_run_and_expires() {
    lab(|_, user| {
        let (mut other, mut live) = (user.shell(""), user.shell("--name job"));
        assert_eq!(live.probe(URL), UNLISTED);
        // The command that the refusal names is the one that fixes it.
        user.outside(status(user)["refusals"][0]["hint"].as_str().unwrap());
        assert_eq!([live.probe(URL), other.probe(URL)], ["200", UNLISTED]);
        let inside: Value = serde_json::from_str(&live.ask("cat $DOORWARD_STATUS")).unwrap();
        let (policy, connect) = (user.records("policy").pop().unwrap(), user.records("connect").pop().unwrap());
        assert_eq!(
            json!([inside["generation"], inside["allow"], inside["policy"], connect["policy"]]),
            json!([2, ["allowed.test"], policy["policy"], policy["policy"]])
        );

        user.ok("allow localhost:8080 --run job --for 3s");
        assert_eq!(live.probe("http://localhost:8080/"), "200");
        eventually(|| live.probe("http://localhost:8080/") == "000");
        assert_eq!(reasons(user), json!(["first-apply", "policy-changed", "policy-changed", "policy-changed"]));
        eventually(|| {
            Vec::from_iter(user.records("grants").iter().map(|line| line["live"].as_array().unwrap().len()))
                == [0, 1, 2, 1]
        });
        assert!(user.ok("ps").lines().count() == 3 && user.ok("status job").contains("allowed.test:443 (not-listed)"));
        live.finish();
        user.doorward("allow a.test --run job").fails(2, &["has ended"]);
        assert_eq!(user.ok("ps").lines().count(), 2);
    });
}

#[test]
fn what_is_no_longer_allowed_is_cut_and_the_rest_stays_open() {
    lab(|lab, user| {
        serve_endless(lab);
        serve_websocket(lab);
        let curl = "curl -sN https://allowed.test/endless";
        let websocket =
            LabUser::python(&format!("{WEBSOCKET_CLIENT}    receive(); print('begun', flush=True); receive()"));
        for (flags, client, change) in [
            (ALLOW, curl, "deny allowed.test --run last"),
            (ALLOW, curl, "deny allowed.test/other --run last"),
            (ALLOW, "curl -sN http://allowed.test/endless", "deny allowed.test/endless --run last"),
            (
                ALLOW,
                "curl -sN -H 'X-HTTP-Method-Override: PUT' http://allowed.test/endless",
                "deny 'PUT allowed.test/endless' --run last",
            ),
            (READ_ONLY, curl, "deny allowed.test/endless --run last"),
            (READ_ONLY, &websocket, "deny allowed.test/socket --run last"),
            (ALLOW, curl, "halt --run last"),
        ] {
            let mut live = user.shell(flags);
            live.send(&format!("{client} || echo cut"));
            live.until("begun");
            user.ok("deny denied.test --run last");
            assert!(user.records("close").is_empty(), "{change}");
            user.ok(change);
            live.until("cut");
            assert!(!user.refusals().is_empty(), "{change}");
        }
    });
}

#[test]
fn a_change_returns_only_once_every_thread_of_a_busy_door_has_cut() {
    lab(|lab, user| {
        crate::serve_banner(lab);
        for change in ["deny allowed.test:22 --run last", "halt --run last"] {
            let mut live = user.shell("--allow allowed.test:22");
            live.ask("for _ in {1..300}; do exec {fd}<> /dev/tcp/allowed.test/22; read -ru $fd _; done");
            let count_open = "for ((n = fd - 299; n <= fd; n++)); do read -t 0 -u $n || echo; done | wc -l";
            assert_eq!(live.ask(count_open), "300", "{change}");
            user.ok(change);
            assert_eq!(live.ask(count_open), "0", "{change}");
        }
    });
}

#[test]
fn edits_apply_however_they_are_saved_and_a_broken_file_closes_the_door() {
    lab(|_, user| {
        let flags = user.policy("network.allow = ['allowed.test']");
        let mut live = user.shell(&flags);
        user.policy("# the same\nnetwork.allow = ['ALLOWED.test']");
        user.ok("restore none");
        assert_eq!(reasons(user), json!(["first-apply"]));
        for (save, host) in [
            ("cat > policy.toml", "neighbour"),
            ("cat > new; mv new policy.toml", "denied"),
            ("mv policy.toml old; cat > policy.toml", "v6"),
        ] {
            user.outside(&format!("cd ~; echo \"network.allow = ['{host}.test']\" | {{ {save}; }}"));
            eventually(|| live.probe(&format!("https://{host}.test/")) == "200");
        }
        user.policy("mode = 'dry-run'\nfiles.hide = ['.env']");
        eventually(|| {
            status(user)["state"] == "dry-run"
                && status(user)["notice"].as_str().is_some_and(|text| text.contains("fixed at the start"))
        });
        user.policy("mode = 'dry-run'\n[network");
        eventually(|| live.probe(URL) == "403 policy-invalid");
        eventually(|| status(user)["problem"].as_str().is_some_and(|problem| problem.contains("policy.toml:2")));
        let broken = status(user);
        user.policy("");
        eventually(|| live.probe(URL) == UNLISTED);
        assert!(broken["allow"] == json!([]) && broken["policy"] != status(user)["policy"]);
    });
}

#[test]
fn a_policy_that_cannot_be_applied_leaves_the_last_in_force_and_is_tried_again() {
    lab(|lab, user| {
        let mut live = user.shell(&user.policy("network.allow = ['allowed.test', 'neighbour.test']"));
        user.policy("network.allow = ['allowed.test', 'denied.test']\ncredentials.lab = { from.command = ['cat', '~/token'], to = ['allowed.test'] }");
        eventually(|| status(user)["problem"].as_str().is_some_and(|problem| problem.contains("cannot be applied")));
        user.ok("deny neighbour.test --run last");
        assert_eq!(
            ["allowed", "denied", "neighbour"].map(|host| live.probe(&format!("https://{host}.test/"))),
            ["200", UNLISTED, "403 denied"]
        );
        user.write("~/token", SECRET);
        eventually(|| live.probe("https://denied.test/") == "200");
        assert!(live.probe(URL) == "200" && lab.requests().pop().unwrap().text().contains(SECRET));
        assert_eq!((&reasons(user)[2], &status(user)["problem"]), (&json!("retry-after-failure"), &Value::Null));
    });
}

#[test]
fn a_file_within_the_runs_reach_narrows_at_once_and_widens_only_by_trust() {
    lab(|_, user| {
        for (file, flags) in [("named.toml", "--policy named.toml"), ("doorward.toml", "")] {
            user.write(file, "network.allow = ['allowed.test', 'neighbour.test']");
            user.ok(&format!("policy trust {file}"));
            let mut live = user.shell(flags);
            user.write(file, "network.allow = ['allowed.test']");
            eventually(|| live.probe("https://neighbour.test/") == UNLISTED);
            user.write(file, "network.allow = ['denied.test']");
            eventually(|| {
                status(user)["problem"]
                    .as_str()
                    .is_some_and(|problem| problem.contains("would widen this run (denied.test:443)"))
            });
            assert_eq!([live.probe(URL), live.probe("https://denied.test/")], ["200", UNLISTED]);
            user.ok(&format!("policy trust {file}"));
            assert_eq!([live.probe(URL), live.probe("https://denied.test/")], [UNLISTED, "200"]);
            live.finish();
        }
    });
}

#[test]
fn allow_edits_the_projects_policy_keeping_comments_and_trust_and_loses_nothing() {
    lab(|_, user| {
        let mut live = user.shell("");
        assert!(user.ok("allow allowed.test").contains("/doorward/projects/") && user.outside("ls -A").is_empty());
        assert_eq!(live.probe(URL), "200");
        assert_eq!(user.execute("mkdir ~/other; cd ~/other; doorward check allowed.test").status, 1);

        user.write(
            "doorward.toml",
            "# top\r\n[network]\r\nallow = [\r\n    'a.test', # why\r\n]\r\ndeny = ['b.test'] # never\r\n",
        );
        user.ok("policy trust");
        let edited = "# top\r\n[network]\r\nallow = [\r\n    'a.test', # why\r\n    \"neighbour.test\",\r\n]\r\ndeny = ['b.test', \"allowed.test\"] # never\r\n";
        user.outside("doorward allow neighbour.test; doorward deny allowed.test");
        assert_eq!(user.read("doorward.toml").unwrap(), edited);
        assert_eq!([live.probe(URL), live.probe("https://neighbour.test/")], ["403 denied", "200"]);
        user.doorward("allow b.test").fails(0, &["`b.test` still refuses it"]);

        user.outside(
            "for n in {1..12}; do doorward allow host$n.test & doorward check a.test || touch failed & done; wait",
        );
        assert!(user.read("doorward.toml").unwrap().matches("host").count() == 12 && user.read("failed").is_none());
    });
}

#[test]
fn a_halt_binds_live_and_later_runs_and_an_unreadable_store_is_one() {
    lab(|_, user| {
        let (mut theirs, mut ours) =
            (user.shell(&format!("{ALLOW} --label team=b")), user.shell(&format!("{ALLOW} --label team=a --name job")));
        for (selector, others) in [("--label team=a", "200"), ("--run job", "200"), ("--all", "403 halted")] {
            user.ok(&format!("halt {selector}"));
            assert_eq!([ours.probe(URL), theirs.probe(URL)], ["403 halted", others]);
            assert!(ours.ask("doorward status --json; doorward check allowed.test").contains(r#""state":"halted""#));
            let later = if selector.contains("job") { "--name job" } else { "--label team=a" };
            assert_eq!(user.probe(&format!("{later} --dry-run"), URL), "403 halted");
            user.ok(&format!("resume {selector}"));
            assert_eq!(ours.probe(URL), "200", "{selector}");
        }
        user.write("~/doorward/halts.json", "{");
        eventually(|| theirs.probe(URL) == "403 halted");
        user.doorward("resume --label team=b").fails(2, &["halts every run", "resume --all"]);
        user.ok("resume --all");
        assert_eq!(theirs.probe(URL), "200");
    });
}

#[test]
fn a_revoked_bundle_loses_its_hosts_and_its_credential_everywhere() {
    lab(|lab, user| {
        user.set("LAB_TOKEN", SECRET);
        let flags = user.policy(
            "use = ['own']\nmode = 'dry-run'\nnetwork.allow = ['neighbour.test']\n[bundles.own]\nnetwork.allow = ['allowed.test', 'neighbour.test']
             credentials.key = { from.env = 'LAB_TOKEN', to = ['neighbour.test'] }",
        );
        let mut live = user.shell(&flags);
        for (command, answer, carried) in [("revoke", "403 denied", false), ("restore", "200", true)] {
            user.ok(&format!("{command} own"));
            assert_eq!(
                [live.probe(URL), user.probe(&flags, URL), live.probe("https://neighbour.test/")],
                [answer, answer, "200"]
            );
            assert_eq!(lab.requests().pop().unwrap().text().contains(SECRET), carried);
        }
    });
}

#[test]
fn leaving_a_bundle_out_never_lifts_what_it_refuses() {
    lab(|_, user| {
        user.write("notes", "dummy-secret");
        let flags = user.policy("use = ['own']\nnetwork.unlisted = 'allow'\n[bundles.own]\nnetwork = { deny = ['denied.test'], ask = ['neighbour.test'] }\nfiles.hide = ['notes']");
        let script = "cat notes; curl -fs https://denied.test/ https://neighbour.test/ https://allowed.test/";
        assert_eq!(user.inside(&flags, &format!("doorward run --without own -- sh -c '{script}'")), "hello");
        assert_eq!(user.inside(&format!("{flags} --without own"), script), "hello");
        user.ok("revoke own");
        assert_eq!((user.inside(&flags, script).as_str(), user.refusals().as_str()), ("hello", "denied"));
    });
}

#[test]
fn an_expired_grant_gives_back_what_stood_before_and_a_change_in_vain_is_said() {
    lab(|_, user| {
        let mut live = user.shell(&user.policy("network.allow = ['allowed.test']"));
        user.doorward("allow denied.test").fails(0, &["does not change it", "--policy"]);
        user.outside("doorward deny allowed.test --run last; doorward allow allowed.test --run last --for 3s");
        assert_eq!(live.probe(URL), "200");
        eventually(|| live.probe(URL) == "403 denied");
        user.policy("[");
        eventually(|| live.probe(URL) == "403 policy-invalid");
        user.doorward("allow neighbour.test --run last").fails(2, &["closed until this is fixed"]);
    });
}

#[test]
fn a_run_can_neither_widen_itself_nor_lift_a_halt() {
    lab(|_, user| {
        user.set("DOORWARD_LANDLOCK_ABI", "4");
        let mut live = user.shell("--name job --write ~");
        for command in
            ["allow allowed.test --run job", "allow allowed.test", "resume --all", "restore npm", "policy trust"]
        {
            assert!(
                live.ask(&format!("env -i PATH=$PATH doorward {command} 2>&1"))
                    .contains("cannot change its own policy"),
                "{command}"
            );
        }
        live.ask("echo \"network.unlisted = 'allow'\" | tee doorward.toml $DOORWARD_HOME/policy.toml");
        user.ok("restore none");
        assert_eq!((live.probe(URL).as_str(), live.ask("ls -A $DOORWARD_HOME").as_str()), (UNLISTED, ""));

        // A run that keeps its files elsewhere can see this one's socket, and is still not obeyed.
        let grant = r#"echo '{"ask": "grant", "list": "allow", "rule": "allowed.test"}' | socat - UNIX-CONNECT:$(echo ~/doorward/live/*)"#;
        user.write("~/other/grant", grant);
        assert!(
            user.outside("cd ~/other; DOORWARD_HOME=~/elsewhere doorward run --show ~/doorward sh grant")
                .contains("within a sandbox")
        );
        assert_eq!(live.probe(URL), UNLISTED);
        user.outside(grant);
        assert_eq!(live.probe(URL), "200");
    });
}

#[test]
fn a_run_that_asks_for_another_runs_status_is_not_given_its_own() {
    lab(|_, user| {
        for own in ["", "ours", "$DOORWARD_RUN"] {
            assert!(user.inside("--name ours", &format!("doorward status {own}")).contains("name        ours"));
        }
        let said = user.inside("--name ours", "doorward status theirs 2>&1");
        assert!(said.contains("only its own status, and it is not `theirs`") && !said.contains("ours"), "{said}");
    });
}

#[test]
fn a_resume_that_lifts_nothing_says_so_and_names_the_halts_that_stand() {
    lab(|_, user| {
        let probe = || user.probe("--allow allowed.test --label team=web", "http://allowed.test/");
        user.ok("halt --label team=web");
        let mistyped = user.doorward("resume --label team=wbe");
        mistyped.fails(0, &["these stand: --label team=web"]);
        assert!(mistyped.out.starts_with("no such halt") && probe() == "403 halted", "{mistyped:?}");
        assert!(user.ok("resume --label team=web").starts_with("resumed") && probe() == "200");
    });
}
