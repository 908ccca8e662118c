//! Setting a project up, and what the person is told while an agent runs and when it ends.

use prove::{ALLOWED, LabUser, eventually};

use crate::manual::question;
use crate::{SECRET, lab, on_each_rung};

fn install(user: &mut LabUser, name: &str, script: &str) {
    user.write(&format!("~/bin/{name}"), format!("#!/bin/sh\n{script}"));
    user.outside("chmod +x ~/bin/*");
    user.set("PATH", format!("{}/bin:{}", user.home.display(), user.env["PATH"]));
}

#[test]
fn what_init_writes_for_a_monorepo_lets_it_start() {
    on_each_rung(|_, user| {
        user.write("~/.npmrc", "registry=https://allowed.test/");
        for name in ["apps/web/package.json", "apps/web/.env", ".env", "node_modules/native/Cargo.toml"] {
            user.write(name, "PORT=3000");
        }
        user.outside("git init -q; git remote add origin https://github.com/a/b");
        user.ok("init");
        let written = user.read("doorward.toml").unwrap();
        assert!(
            written.contains("\n    \"npm\",  # for apps/web/package.json\n    \"github:contribute\","),
            "{written}"
        );
        assert!(!written.contains("cargo") && written.lines().count() < 20, "{written}");
        assert_eq!(user.inside("", "grep -h PORT .env apps/web/.env"), "PORT=3000\nPORT=3000");
        assert_eq!(user.probe("", "https://allowed.test/"), "200");
        user.doorward("init").fails(2, &["is there already"]);
    });
}

#[test]
fn init_uses_no_bundle_that_would_not_work_and_no_branch_that_may_be_the_default() {
    lab(|_, user| {
        install(user, "go", "exit 1");
        user.outside("git init -q; git remote add origin git@github.com:a/b; touch go.mod");
        user.outside("git remote add other https://github.com.example.org/a/b");
        user.doorward("init").fails(0, &["cannot tell which registry the bundle `go`"]);
        let written = user.read("doorward.toml").unwrap();
        assert!(written.contains("# \"go\"") && !written.contains("example.org"), "{written}");
        assert_eq!(user.inside("", "echo started"), "started");
        user.ok("check push github.com/a/b agent/work");
        for refused in ["push github.com/a/b trunk", "github.com:22"] {
            assert_eq!(user.doorward(&format!("check {refused}")).status, 1);
        }
    });
}

#[test]
fn the_secrets_of_dotenv_files_reach_their_programs_and_no_conversation() {
    on_each_rung(|lab, user| {
        lab.name("api.anthropic.com", &[ALLOWED]);
        user.write(
            ".env",
            format!("PORT=3000\nDB_PASSWORD=postgres\nSERVICE_TOKEN='{SECRET}'\nVITE_MAP_KEY=a81c7e0f55d2\n"),
        );
        user.write("apps/web/.env.local", "DATABASE_URL=postgres://app:Xk39fjq0z@db/app\n");
        user.write(".env.example", "SERVICE_TOKEN=b7e1f09a3c55\n");
        let flags = "--use anthropic --allow 'GET,POST allowed.test/**'";
        user.write("prod.env", "# OLD=\"open\nSMTP_PASSWORD=Summer2024\nNAME=\"x\"\n");
        user.outside(
            "(cat .env .env.example prod.env; echo it is Xk39fjq0z) | jq -Rs '{model: \"m\", system: .}' > conversation",
        );
        let model = "https://api.anthropic.com/v1/messages";
        assert_eq!(user.probe(flags, &format!("--json @conversation {model}")), "200");
        let expected = user.read("conversation").unwrap().replace(SECRET, &"*".repeat(SECRET.len()));
        assert_eq!(
            String::from_utf8_lossy(&lab.requests().pop().unwrap().body),
            expected.replace("Xk39fjq0z", "*********").replace("SMTP_PASSWORD=Summer2024", &"*".repeat(24))
        );

        for url in ["-d hello https://allowed.test/", &format!(r#"--json '{{"model": "m"}}' {model}"#)] {
            assert_eq!(user.probe(flags, &format!("-H 'X-Service-Key: {SECRET}' {url}")), "200");
            assert_eq!(lab.requests().pop().unwrap().header("x-service-key").unwrap(), SECRET);
        }
        assert_eq!(user.probe(flags, "--data-binary @.env https://allowed.test/"), "403 secret-found");
        assert!(!user.ok("log --all --json").contains(SECRET));
    });
}

#[test]
fn an_agent_behind_a_wrapper_gets_its_bundle_and_its_name_as_an_argument_does_not() {
    lab(|_, user| {
        let check = "doorward check POST https://api.anthropic.com/v1/messages";
        ["claude", "other", "npx"].into_iter().for_each(|name| install(user, name, check));
        for (command, status) in [
            ("timeout -k 5 8h claude -p task", 0),
            ("env A=1 nice -n 5 claude", 0),
            ("npx -y @anthropic-ai/claude-code@latest", 0),
            ("timeout 8h other claude", 1),
        ] {
            assert_eq!(user.doorward(&format!("run -- {command}")).status, status, "{command}");
        }
    });
}

#[test]
fn the_line_to_resume_an_agent_has_the_runs_flags_and_no_secret() {
    lab(|_, user| {
        install(user, "claude", "echo \"claude --resume 7f3a $*\" >&2");
        let done = user.doorward(&format!(
            "run --allow 'GET allowed.test/**' -e MY_TOKEN={SECRET} env B_TOKEN={SECRET} claude task"
        ));
        let line = "doorward run --allow 'GET allowed.test/**' -e MY_TOKEN -- env claude --resume";
        assert!(
            done.errors.ends_with(&format!("7f3a task\ndoorward: to resume it in the sandbox: {line}")),
            "{done:?}"
        );
        user.execute(&format!("{line} 7f3a")).fails(0, &["7f3a --resume 7f3a"]);
        for words in ["-- claude -p task", "-q -- claude", "-- true"] {
            assert!(!user.doorward(&format!("run {words}")).errors.contains("to resume"), "{words}");
        }
    });
}

#[test]
fn what_was_still_running_is_named_and_a_dry_run_says_that_it_runs() {
    on_each_rung(|_, user| {
        user.set("LAB_TOKEN", SECRET);
        let leave =
            format!("setsid python3 -c 'open(\"up\", \"w\"); input()' {SECRET} < <(sleep 600.4) &> /dev/null &");
        let script = format!("{leave}\nuntil rm up 2> /dev/null; do sleep 0.05; done");
        let done = user.run("", &script);
        done.fails(0, &["killed what was still running", "`sleep 600.4`", "`python3 -c"]);
        assert!(
            !done.errors.contains("dummy") && user.records("notice")[0]["text"].to_string().contains("sleep 600.4")
        );
        user.write("script", &script);
        assert!(user.inside("", "doorward run -- bash script 2>&1").contains("`sleep 600.4`"));
        assert_eq!(user.run("", "sleep 0.1 & wait").said(), "");
        assert!(user.run("--dry-run", "echo started >&2").said().starts_with("doorward: a dry run really runs"));
    });
}

#[test]
fn a_question_rings_the_terminal_or_the_desktop_and_shows_in_ps() {
    lab(|_, user| {
        let mut terminal = user.terminal();
        terminal.send("doorward run --ask -- curl -s http://allowed.test/; echo over-$?");
        terminal.until("waits for an answer in doorward approvals\x1b\\\x07");
        let listed = user.ok("ps");
        assert!(listed.contains("waiting for an answer") && listed.contains("allowed.test"), "{listed}");
        user.ok(&format!("approve {}", question(user)));
        terminal.until("over-0");

        install(user, "notify-send", "echo \"$@\" > ~/notice");
        let mut live = user.shell("--ask");
        assert!(!user.ok("ps").contains("waiting") && user.read("~/notice").is_none());
        live.send("curl -s http://neighbour.test/");
        eventually(|| user.read("~/notice").is_some_and(|text| text.contains("doorward approvals")));
    });
}

#[test]
fn a_killed_command_leaves_the_terminal_as_it_found_it() {
    on_each_rung(|_, user| {
        user.write("agent", r"stty raw -echo; printf '\033[?1049h\033[?25l\033[?1003hdrawn'; exec sleep 600");
        let mut terminal = user.terminal();
        // A shell puts the modes back by itself only after a signal, and doorward exits with 124.
        terminal.send("stty -g > before; doorward run --name job -- bash agent; stty -g | cmp - before; echo same-$?");
        terminal.until("drawn");
        user.ok("kill job");
        let after = terminal.until("same-0");
        assert!(["\x1b[?1049l", "\x1b[?25h", "\x1b[?1003l"].iter().all(|reset| after.contains(reset)), "{after:?}");

        terminal.send("doorward run -- false; doorward run -- stty -echo; stty -g | cmp -s - before; echo same-$?");
        assert!(!terminal.until("same-1").contains("\x1b[?1049"));
    });
}
