//! The everyday flags of `run`, and the commands that find, list and change runs.

use prove::eventually;
use serde_json::{Value, json};

use crate::{ALLOW, SECRET, lab, on_each_rung};

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn a_variable_is_set_as_written_or_let_in_and_its_value_is_not_recorded() {
    lab(|_, user| {
        user.set("LAB_TOKEN", SECRET);
        let flags = user.policy("env.set.MODE = 'policy'");
        assert_eq!(user.inside(&flags, "echo $MODE $LAB_TOKEN"), "policy");
        let given = format!("{flags} -e 'MODE=a=$HOME' -e LAB_TOKEN --env DB_PASSWORD=xK9mPq2v7");
        assert_eq!(user.inside(&given, "echo $MODE $LAB_TOKEN $DB_PASSWORD"), format!("a=$HOME {SECRET} xK9mPq2v7"));
        assert!(!user.ok("log --json").contains("xK9mPq2v7"));
        assert_eq!(user.inside("", "doorward run -e OWN_TOKEN=child -- printenv OWN_TOKEN"), "child");
        user.run("-e ABSENT", "true").fails(0, &["ABSENT, which is not set"]);

        user.write("~/ceiling.toml", "env.pass = ['OTHER']");
        let bounded = user.run(&format!("{given} --ceiling ~/ceiling.toml"), "echo $MODE $LAB_TOKEN $DB_PASSWORD");
        assert_eq!(bounded.out, "a=$HOME");
        bounded.fails(0, &["DB_PASSWORD, which a ceiling"]);
        user.set("ANTHROPIC_API_KEY", SECRET);
        let lent = user.run("--use anthropic -e ANTHROPIC_API_KEY=mine", "true");
        lent.fails(0, &["ANTHROPIC_API_KEY, but doorward sets that itself"]);
    });
}

#[test]
fn a_path_is_hidden_and_a_run_is_stopped_by_a_flag() {
    lab(|_, user| {
        user.outside("git init -q; mkdir below; echo private > below/notes");
        user.project.push("below");
        assert_eq!([user.inside("", "cat notes"), user.inside("--hide notes", "cat notes")], ["private", ""]);
        user.outside("mkdir deep; echo key | tee a.pem > deep/b.pem");
        assert_eq!(user.inside("--hide '*.pem'", "cat a.pem deep/b.pem notes"), "private");
        user.run("--timeout 1s", "sleep 600").fails(124, &["its time is up"]);
        assert_eq!(user.inside("--timeout 1h", "doorward run --timeout 1s -- sleep 600; echo $?"), "124");
    });
}

#[test]
fn a_port_is_published_at_another_of_the_machines() {
    on_each_rung(|_, user| {
        user.write("page", "from the run");
        let mut live = user.shell("--publish 9123:8080");
        live.ask("python3 -m http.server 8080 &> /dev/null &");
        eventually(|| user.execute("curl -s http://localhost:9123/page").out == "from the run");
        user.run("--publish 8080", "true").fails(125, &["cannot publish port 8080", "--publish PORT:8080"]);
    });
}

#[test]
fn ended_runs_are_listed_and_have_a_status() {
    lab(|_, user| {
        user.run("--name first", "curl -s http://denied.test/ http://denied.test/; exit 3");
        let (mut crashed, _live) = (user.shell("--name crashed"), user.shell("--name third"));
        user.outside(&format!("kill -9 {}", crashed.id()));
        crashed.finish();
        eventually(|| user.ok("ps --all").contains("unsealed"));
        let listed = |flags: &str| {
            let runs = parsed(&user.ok(&format!("ps --json {flags}"))).as_array().unwrap().clone();
            assert!(runs.iter().all(|run| run["project"] == json!(user.project)));
            Value::from_iter(runs.iter().map(|run| json!([run["name"], run["state"], run["status"]])))
        };
        assert_eq!(listed(""), json!([["third", "enforced", null]]));
        assert_eq!(
            listed("--all"),
            json!([["first", "ended", 3], ["crashed", "ended", null], ["third", "enforced", null]])
        );
        let table = user.ok("ps -a");
        assert!(
            table.lines().any(|line| ["first", "exit 3", "~/project"].iter().all(|it| line.contains(it))),
            "{table}"
        );

        let status = user.ok("status first");
        assert!(
            status.contains("ended with status 3") && status.contains("denied.test:80 (not-listed), 2 times"),
            "{status}"
        );
        assert_eq!(parsed(&user.ok("status first --json"))["status"], 3);
    });
}

#[test]
fn last_is_the_newest_run_of_the_project_and_elsewhere_of_all() {
    lab(|_, user| {
        user.outside("git init -q; mkdir below ~/other ~/other/below ~/none");
        let mut own = user.shell("--name own");
        user.outside("cd ~/other; doorward run --name other -- true");
        for (folder, name) in [("below", "own"), ("~/other/below", "other"), ("~/none", "other"), ("~", "other")] {
            let there =
                |words: &str| parsed(user.outside(&format!("cd {folder}; doorward {words}")).lines().next().unwrap());
            for words in ["status --json", "log --json", "log last --kind run.start --json"] {
                assert_eq!(there(words)["name"], name, "{words} in {folder}");
            }
        }
        assert_eq!(user.doorward("verify last").status, 3, "the live run is not sealed yet");
        user.ok("kill last");
        assert_eq!(own.await_end(), 124);
    });
}

#[test]
fn a_bundle_and_a_rule_go_into_the_policy_and_out_again() {
    lab(|_, user| {
        const POLICY: &str = "version = 1\n\n[network]\n# mine\nallow = []\ndeny = []\n";
        user.write("~/doorward/policy.toml", "bundles.own.network.allow = ['neighbour.test']");
        for has_a_file in [false, true] {
            if has_a_file {
                user.write("doorward.toml", POLICY);
                user.ok("policy trust");
            }
            let mut live = user.shell("");
            for (words, host, answer) in [
                ("use own", "neighbour", "200"),
                ("deny neighbour.test", "neighbour", "403 denied"),
                ("deny --remove NEIGHBOUR.test", "neighbour", "200"),
                ("use own --remove", "neighbour", "403 not-listed"),
                ("allow --private intranet.test", "intranet", "200"),
                ("allow --remove intranet.test", "intranet", "403 not-listed"),
            ] {
                user.ok(words);
                assert_eq!(live.probe(&format!("http://{host}.test/")), answer, "{words}");
            }
            user.doorward("allow --remove intranet.test").fails(2, &["is not in the `network.allow`"]);
            live.finish();
        }
        assert!(user.read("doorward.toml").unwrap().contains("[network]\n# mine\nallow = []\ndeny = []\n"));
        user.doorward("allow own").fails(2, &["is a bundle", "doorward use own"]);
        user.write("~/doorward/policy.toml", "use = ['anthropic']");
        user.ok("use anthropic");
        user.doorward("use anthropic --remove").fails(0, &["from elsewhere too"]);
        assert!(user.inside("", "doorward use openai 2>&1").contains("a run cannot change its own policy"));
    });
}

#[test]
fn a_live_rule_or_a_flag_is_taken_back_and_a_run_is_halted_by_its_name() {
    lab(|_, user| {
        let mut live = user.shell(&format!("--name job {ALLOW} {}", user.policy("network.allow = ['v6.test']")));
        for (words, host, answer) in [
            ("allow neighbour.test --run job", "neighbour", "200"),
            ("allow --remove neighbour.test --run job", "neighbour", "403 not-listed"),
            ("deny allowed.test --run job --for 1h", "allowed", "403 denied"),
            ("deny --remove allowed.test --run job", "allowed", "200"),
            ("halt job", "allowed", "403 halted"),
            ("resume job", "allowed", "200"),
            ("allow --remove allowed.test --run job", "allowed", "403 not-listed"),
        ] {
            user.ok(words);
            assert_eq!(live.probe(&format!("http://{host}.test/")), answer, "{words}");
        }
        user.doorward("allow --remove v6.test --run job").fails(2, &["neither a flag nor `--run`"]);
        assert_eq!(live.probe("http://v6.test/"), "200");
    });
}

#[test]
fn the_log_prints_its_last_lines() {
    lab(|_, user| {
        user.run("", "curl -s http://a.test/ http://b.test/ http://c.test/");
        let all = user.ok("log --json");
        assert!(all.ends_with(&user.ok("log --json -n 2")) && user.ok("log --json -n 2").lines().count() == 2);
        assert_eq!((user.ok("log --json -n 1000"), user.ok("log --json -n 0")), (all, String::new()));
        assert_eq!(parsed(&user.ok("log --json --verdict deny -n 1"))["host"], "c.test");

        let mut live = user.shell("");
        live.probe("http://d.test/");
        let mut following = user.start("exec doorward log -f -n 1");
        assert!(following.until("\n").contains("KIND"));
        following.until("\n");
        live.probe("http://e.test/");
        assert!(!following.until("e.test").contains("run.start"));
        assert_eq!((live.finish(), following.finish()), (0, 0));
    });
}
