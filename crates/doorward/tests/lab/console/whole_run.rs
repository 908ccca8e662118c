//! All that a run did, in Chromium: its report, changes, timeline, transcript and spending.

use serde_json::json;

use super::{in_chromium, page_of_last};
use crate::lab;
use crate::models::{POLICY, call, call_with, serve_models};

#[test]
fn a_runs_page_opens_with_the_report_and_has_one_timeline() {
    lab(|lab, user| {
        serve_models(lab);
        let script = format!(
            "git init -q; echo true > .git/hooks/pre-push; echo new > made; curl -s {}; curl -s https://denied.test/
             {} | doorward mcp --name notes -- python3 server.py",
            call(),
            crate::manual::MCP_CALL
        );
        crate::formats::copy_sample("user/project/server.py", &user.path("server.py"));
        user.inside(&user.policy(POLICY), &script);
        let (_console, browser) = in_chromium(user);
        browser.visit(&page_of_last(user));
        browser.sees("#needs-you", "denied.test");
        let titles = browser.texts("#report :is(h3, #hosts th:first-child)");
        let firsts = Vec::from_iter(titles.iter().filter_map(|title| title.split([' ', ':', ',']).next()));
        assert_eq!(firsts, ["Held", "Refused", "Cost", "Files", "Commands", "Tool", "Host"], "{titles:?}");
        browser.sees("#did", "$0.02");

        for (view, shown) in
            [("commands", "git init"), ("models", "lab-model"), ("tools", "notes"), ("refused", "denied.test")]
        {
            browser.sees("#rows", shown);
            browser.click(&format!("#search label:has([value={view}])"));
            browser.awaits("!rows.innerText.includes('run.start')");
            browser.sees("#rows", shown);
            browser.click("#search label:has([value=''])");
            browser.sees("#rows", "run.start");
        }
        // Whatever a row shows finds it.
        for row in browser.texts("#rows li > :is(.pill, .what)") {
            let found = format!("fetch('?q=' + encodeURIComponent({})).then(it => it.text())", json!(row));
            assert_eq!(browser.value(&format!("{found}.then(page => page.includes('id=\"line-'))")), true, "{row}");
        }
    });
}

#[test]
fn each_change_is_shown_undone_and_applied_by_itself_and_held_ones_stand_apart() {
    lab(|_, user| {
        user.outside("git init -q; printf 'one\\ntwo\\n' > edited; echo kept > removed");
        user.inside("", "sed -i s/two/three/ edited; rm removed; echo true > .git/hooks/pre-push");
        let (_console, browser) = in_chromium(user);
        browser.visit(&page_of_last(user));
        browser.click("#tabs [href$=changes]");
        browser.lists("#held .file h3", &[".git/hooks/pre-push"]);
        browser.lists("#changes > .file h3", &["edited", "removed"]);
        browser.lists("#changes > .file .diff :is(.removed, .added)", &["-two", "+three", "-kept"]);

        let press = |selector: &str| {
            browser.value("toasts.replaceChildren()");
            browser.click(&format!("{selector}:enabled"));
            browser.awaits("!!document.querySelector('#toasts p:not(.refused)')");
            ["edited", "removed", ".git/hooks/pre-push"].map(|file| user.read(file).unwrap_or_default()).concat()
        };
        assert_eq!(press("#all + .file [value=undo]"), "one\ntwo\n");
        browser.lists(".remark", &["not in the project"]);
        assert_eq!(press("#all + .file [value=apply]"), "one\nthree\n");
        browser.lists(".remark", &[]);
        user.write("edited", "mine\n");
        assert_eq!(press("#all + .file [value=undo]"), "mine\n");
        browser.sees("#toasts", "/edited` overwrites that");
        browser.lists(".remark", &["changed since"]);
        user.write("edited", "one\nthree\n");
        assert_eq!(press("#held [value=apply]"), "one\nthree\ntrue\n");
        assert!(press("#all [value=undo]").starts_with("one\ntwo\nkept\n"));
    });
}

#[test]
fn the_held_change_of_a_run_that_another_outlives_is_discarded_only_once_it_is_gone() {
    lab(|_, user| {
        let mut long = user.shell("");
        user.inside("--name short", "echo planted > .mcp.json");
        let (_console, browser) = in_chromium(user);
        let has_remarks = |remarks: &[&str]| {
            browser.visit("/runs/short/changes");
            browser.lists("#held .file h3", &[".mcp.json"]);
            browser.lists(".remark", remarks);
        };
        let next_run_sees = || user.inside("", "cat .mcp.json");
        user.doorward("undo short").fails(0, &["while another run of this project is live"]);
        assert!(user.path(".mcp.json").exists());
        has_remarks(&[]);

        long.finish();
        assert_eq!(next_run_sees(), "planted");
        has_remarks(&[]);

        user.doorward("undo short").fails(0, &["later runs no longer see its held changes"]);
        assert_eq!(next_run_sees(), "");
        has_remarks(&["discarded"]);

        let _unrelated = user.shell("");
        has_remarks(&["discarded"]);
    });
}

#[test]
fn spending_is_shown_by_day_model_and_label_with_what_is_left_of_each_budget() {
    lab(|lab, user| {
        serve_models(lab);
        let ceiling =
            user.write("~/ceiling.toml", format!("{POLICY}budgets.company = {{ cost = '$10', per = 'month' }}"));
        let flags = user.policy(&format!("{POLICY}budgets.all = {{ cost = '$1', per = 'month' }}"));
        for team in ["web", "web", "data"] {
            user.inside(
                &format!("{flags} --ceiling {} --label team={team}", ceiling.display()),
                &format!("curl -s {}", call()),
            );
        }
        let (_console, browser) = in_chromium(user);
        browser.press("s");
        browser.lists("#by-model li", &["lab-model 3 calls · $0.06"]);
        browser.lists("#by-label li", &["web 2 calls · $0.04", "data 1 call · $0.02"]);
        browser.awaits("document.querySelector('#by-day svg title').textContent.endsWith('$0.06')");
        ["$0.94", "$9.94"].iter().for_each(|left| browser.sees("#budgets", left));

        let record = format!("$DOORWARD_HOME{}/record.jsonl", page_of_last(user));
        user.outside(&format!(r#"sed -i 's/"cost_usd":0.02/"cost_usd":9.02/' {record}"#));
        browser.sees("#broken", "do not verify");
        browser.lists("#by-model li", &["lab-model 2 calls · $0.04"]);
    });
}

#[test]
fn no_name_content_command_or_word_of_a_model_becomes_markup() {
    const MARKUP: &str = "\"'><img src=x onerror=alert(1)>";
    lab(|lab, user| {
        serve_models(lab);
        lab.route("/v1/messages", |_, out| {
            let (content, usage) = (
                json!([{ "type": "text", "text": format!("answer {MARKUP}") }]),
                json!({ "input_tokens": 1, "output_tokens": 1 }),
            );
            prove::reply(
                out,
                200,
                "",
                json!({ "model": MARKUP, "content": content, "usage": usage }).to_string().as_bytes(),
            )
        });
        user.set("MARKUP", MARKUP);
        let ask = call_with(json!({ "messages": [{ "role": "user", "content": "question <img src=x>" }] }));
        let policy = user.policy(&format!("{POLICY}record.transcript = true\nenv.pass = ['MARKUP']"));
        let script = format!(r#"echo "content $MARKUP" > "$MARKUP"; /bin/echo "$MARKUP"; curl -s {ask}"#);
        user.inside(&format!(r#"{policy} --name "$MARKUP" --label "team=$MARKUP""#), &script);
        let ((_console, browser), run) = (in_chromium(user), page_of_last(user));
        for (path, part, shown) in [
            ("".into(), "#ended", MARKUP.to_owned()),
            (run.clone(), "#did", MARKUP.into()),
            (format!("{run}?show=commands"), "#rows", "<img src=x onerror".into()),
            (format!("{run}/changes"), ".diff", format!("+content {MARKUP}")),
            (format!("{run}/transcript"), "#transcript", "question <img src=x>".into()),
            (format!("{run}/transcript"), ".answer", format!("answer {MARKUP}")),
            ("/spending".into(), "#by-label", MARKUP.into()),
        ] {
            browser.visit(&path);
            browser.sees(part, &shown);
            assert_eq!(browser.value("document.querySelectorAll('main img, [onerror]').length"), 0, "{path}");
        }
        assert_eq!(browser.complaints(), [] as [serde_json::Value; 0]);
    });
}

#[test]
fn changes_follow_the_runs_end_and_a_discarded_one_needs_nobody() {
    lab(|_, user| {
        user.outside("git init -q");
        let ((_console, browser), mut run) = (in_chromium(user), user.shell(""));
        let page = page_of_last(user);
        browser.visit(&format!("{page}/changes"));
        browser.sees("#so-far", "live");
        run.ask("echo true > .git/hooks/pre-push");
        run.finish();
        browser.sees("#held", "pre-push");
        browser.visit(&page);
        browser.sees("#needs-you", "Held changes");
        let shown = browser.texts("#rows li time").remove(0);
        browser.fill("[name=q]", &format!("{shown} status"));
        browser.lists("#rows li .pill", &["run.end"]);

        browser.visit(&format!("{page}/changes"));
        browser.click("#held [value=undo]");
        browser.lists(".remark", &["discarded"]);
        browser.visit(&page);
        browser.sees("#all-clear", "Nothing");
    });
}
