//! The console as a person uses it, in Chromium.

use prove::{ALLOWED, DENIED, Lab, LabUser, Live, PROBE, eventually};
use serde_json::Value;

use super::browser::{Browser, ENTER};
use super::{ORIGIN, page_of_last, start};
use crate::lab;

pub(super) const POLICY: &str = r#"# What this project's agents may reach.
version = 1

[network]
allow = [
    "api.example.test",              # The model.
    "registry.example.test",
    "GET docs.example.test/**",
]
ask = ["deploy.example.test"]        # A person decides.
deny = ["paste.example.test"]

[guard]
approval_timeout = "10m"
"#;

pub(super) fn add_example_hosts(lab: &Lab, user: &LabUser) {
    ["api", "registry", "docs", "deploy"].iter().for_each(|name| lab.name(&format!("{name}.example.test"), &[ALLOWED]));
    lab.name("cdn.example.test", &[DENIED]);
    user.write("doorward.toml", POLICY);
    user.ok("policy trust");
}

pub(super) fn hold(run: &mut Live) {
    run.send(&format!("{PROBE} https://deploy.example.test/; echo '<done>'"));
}

#[test]
fn a_person_logs_in_approves_edits_a_rule_and_kills_a_run() {
    lab(|lab, user| {
        add_example_hosts(lab, user);
        let (_console, link) = start(user);
        let browser = Browser::open(user, &link);
        assert_eq!(browser.value("location.href + document.cookie"), format!("{ORIGIN}/console"));
        let mut run = user.shell("--name job");
        hold(&mut run);
        browser.sees(".question", "deploy.example.test");
        browser.awaits("document.title.startsWith('(1) ')");
        assert!(lab.connections().is_empty());
        // A press just after a question has come or moved does not count.
        eventually(|| {
            browser.click(".question [value=once], main:not(:has(.question)) h1");
            browser.value("!document.querySelector('.question')") == true
        });
        assert_eq!(run.until("<done>"), "200");
        assert!(user.records("approval").iter().any(|line| line.to_string().contains("console")));

        assert_eq!(run.probe("https://cdn.example.test/"), "403 not-listed");
        browser.click("nav [href$=egress]");
        browser.sees("#ink", "The model.");
        browser.value("(text.focus(), text.selectionStart = text.selectionEnd = text.value.indexOf('[\\n') + 1)");
        browser.press(&format!("{ENTER}'cdn.*.test',"));
        browser.sees("#ink > .refused", "cdn.*.test");
        assert_eq!(browser.value("save.disabled"), true);
        browser.value("text.setSelectionRange(text.value.indexOf('*'), text.value.indexOf('*') + 1)");
        browser.press("example");
        browser.sees("#difference", "cdn.example.test");
        browser.sees("#replay", "cdn.example.test:443");
        browser.awaits("!save.disabled");
        user.outside("echo '# Meanwhile.' >> doorward.toml");
        browser.click("#save:enabled");
        browser.sees(".conflict", "# Meanwhile.");
        assert_eq!(browser.value("save.disabled && text.value.includes('cdn.example.test')"), true);
        browser.click("#merged");
        browser.click("#save:enabled");
        browser.sees("#review", "Saved.");
        assert_eq!(user.read("doorward.toml").unwrap(), POLICY.replace("[\n", "[\n'cdn.example.test',\n"));
        assert_eq!(run.probe("https://cdn.example.test/"), "200");

        browser.click(".brand");
        browser.click(".card");
        browser.sees("#summary", "enforced");
        browser.click("[data-opens=kill]");
        browser.click("#kill [formmethod=dialog]");
        assert_eq!(run.ask("echo alive"), "alive");
        browser.click("[data-opens=kill]");
        browser.click("#kill .danger");
        assert_eq!(run.await_end(), 124);
        browser.sees("#heading", "killed");
        browser.sees("#record", "Intact");
        let complaints = browser.complaints();
        assert!(complaints.iter().all(|line| line.to_string().contains("409 (Conflict)")), "{complaints:?}");
    });
}

#[test]
fn the_keyboard_alone_answers_searches_allows_and_halts() {
    lab(|lab, user| {
        add_example_hosts(lab, user);
        let ((console, link), mut run) = (start(user), user.shell(""));
        let browser = Browser::open(user, &link);
        browser.awaits("document.readyState == 'complete'");
        browser.press("a");
        browser.sees("main", "Nothing waits for you");
        hold(&mut run);
        browser.sees(".question", "deploy.example.test");
        browser.tab_to("Reject");
        // The focus outlasts the page's updates.
        let left = browser.value("document.querySelector('progress').value");
        browser.awaits(&format!("document.querySelector('progress').value < {left}"));
        browser.press(ENTER);
        assert_eq!(run.until("<done>"), "403 approval-rejected");

        assert_eq!(run.probe("https://cdn.example.test/"), "403 not-listed");
        browser.go(&format!("{ORIGIN}/console{}", page_of_last(user)));
        browser.sees("#rows", "deploy.example.test");
        browser.press("/cdn");
        browser
            .awaits("!rows.innerText.includes('deploy.example.test') && rows.innerText.includes('cdn.example.test')");
        browser.tab_to("Allow this");
        browser.press(ENTER);
        browser.tab_to("For this run");
        browser.press(ENTER);
        browser.sees("#toasts", "allowed cdn.example.test:443 in run");
        assert_eq!(run.probe("https://cdn.example.test/"), "200");
        browser.tab_to("Halt");
        browser.press(ENTER);
        browser.sees("#heading", "halted");
        assert_eq!(run.probe("https://cdn.example.test/"), "403 halted");
        assert_eq!(browser.complaints(), [] as [Value; 0]);

        user.outside(&format!("kill {}", console.id()));
        browser.sees("#lost", "this page is out of date");
    });
}

#[test]
fn a_page_that_a_run_publishes_can_neither_open_the_console_nor_change_anything() {
    lab(|_, user| {
        let (_console, link) = start(user);
        let browser = Browser::open(user, &link);
        let mut run = user.shell("--publish 3000 --allow allowed.test");
        run.ask("python3 -m http.server 3000 --bind 127.0.0.1 >/dev/null 2>&1 &");
        eventually(|| user.execute("curl -fs http://127.0.0.1:3000/").status == 0);
        let halt = format!(
            "fetch('{ORIGIN}/console/halt', {{ method: 'POST', mode: MODE, credentials: 'include',
                headers: {{ 'Doorward-Key': localStorage.getItem('key') }}, body: new URLSearchParams('run=all&halted=true') }})
                .then(() => true, () => true)"
        );
        browser.go("http://127.0.0.1:3000/");
        assert_eq!(browser.value("localStorage.length"), 0);
        ["'cors'", "'no-cors'"].iter().for_each(|mode| browser.awaits(&halt.replace("MODE", mode)));
        browser.value(&format!("location = '{ORIGIN}/console'"));
        browser.sees("h1", "another origin");
        assert_eq!(run.probe("https://allowed.test/"), "200");

        browser.go(&format!("{ORIGIN}/console"));
        browser.awaits(&halt.replace("MODE", "'cors'"));
        assert_eq!(run.probe("https://allowed.test/"), "403 halted");
    });
}
