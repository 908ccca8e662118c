//! "Allow this", grants and answers in Chromium: each press does what its button says, once.

use prove::{PROBE, eventually};

use super::browser::Browser;
use super::{in_chromium, page_of_last};
use crate::lab;

fn open_dialog(browser: &Browser, rule: &str) {
    browser.click(&format!("[data-opens=allow][data-rule^='{rule}']"));
    browser.awaits("allow.open");
}

#[test]
fn nothing_permanent_moves_under_the_pointer_when_the_run_ends() {
    lab(|_, user| {
        user.write("doorward.toml", "version = 1");
        user.ok("policy trust");
        let ((_console, browser), mut run) = (in_chromium(user), user.shell(""));
        run.probe("https://allowed.test/");
        browser.visit(&page_of_last(user));
        open_dialog(&browser, "allowed.test");
        let [for_run, always] = ["#for-run", "#always"].map(|button| browser.place_of(button));
        run.finish();
        browser.sees("#heading", "finished");
        browser.click_at(&for_run, 1);
        assert_eq!(browser.value("allow.open && !allow.querySelector('form').ariaBusy"), true);
        assert_eq!(user.read("doorward.toml").unwrap(), "version = 1");
        browser.click_at(&always, 1);
        eventually(|| user.read("doorward.toml").unwrap().contains("allowed.test"));
    });
}

#[test]
fn a_grant_has_an_effect_or_says_why_not_and_can_be_seen_and_taken_back() {
    lab(|_, user| {
        let (_console, browser) = in_chromium(user);
        let mut run = user.shell(&user.policy("network.ask = ['neighbour.test']"));
        browser.visit(&page_of_last(user));
        run.send(&format!("{PROBE} https://neighbour.test/; echo '<done>'"));
        user.ok(&format!("reject {}", crate::manual::question(user)));
        assert_eq!(run.until("<done>"), "403 approval-rejected");
        browser.sees("#rows", "approval-rejected");
        // No allow rule beats an ask rule, so none is offered for it, and one that is typed says so.
        run.probe("https://allowed.test/");
        open_dialog(&browser, "allowed.test");
        assert_eq!(browser.texts("[data-opens=allow]").len(), 1);
        browser.fill("#allow [name=rule]", "neighbour.test");
        browser.click("#for-run");
        browser.sees("#allow [data-trouble]", "still holds it for a person");
        browser.click("#cancel");
        browser.click("#grants button");
        browser.lists("#grants form", &[]);

        open_dialog(&browser, "allowed.test");
        browser.click("#for-run");
        browser.lists("#grants .what", &["allowed.test:443 allowed for this run"]);
        assert_eq!(run.probe("https://allowed.test/"), "200");
        open_dialog(&browser, "allowed.test");
        browser.click("#for-a-time");
        browser.sees("#allow [data-trouble]", "for the whole run already");
        browser.click("#cancel");
        browser.sees("#grants", "until");
        browser.click("#grants button");
        browser.lists("#grants form", &[]);
        assert_eq!(run.probe("https://allowed.test/"), "403 not-listed");
    });
}

#[test]
fn a_typing_mistake_keeps_the_dialog_and_a_star_is_not_widened() {
    lab(|_, user| {
        let ((_console, browser), mut run) = (in_chromium(user), user.shell("--allow 'GET allowed.test/ok'"));
        assert_eq!(run.probe("'https://allowed.test/any/*'"), "403 not-listed");
        browser.visit(&page_of_last(user));
        open_dialog(&browser, "GET allowed.test");
        let field = "allow.querySelector('[name=rule]').value";
        assert_eq!(browser.value(field), "GET allowed.test:443/any/*");
        browser.fill("#allow [name=rule]", "GET allowed..test/any/*");
        browser.click("#for-run");
        browser.sees("#allow [data-trouble]", "allowed..test");
        assert_eq!(browser.value(&format!("allow.open && {field}")), "GET allowed..test/any/*");
        browser.fill("#allow [name=rule]", "GET allowed.test/any/*");
        browser.click("#for-run");
        browser.awaits("!allow.open");
        assert_eq!(
            ["*", "a/b"].map(|path| run.probe(&format!("'https://allowed.test/any/{path}'"))),
            ["200", "403 not-listed"]
        );
    });
}

#[test]
fn a_double_click_gives_one_answer_and_an_approval_for_a_time_can_be_taken_back() {
    lab(|_, user| {
        let ((_console, browser), mut run) = (in_chromium(user), user.shell("--ask"));
        browser.visit(&page_of_last(user));
        for (count, host) in [(1, "allowed"), (2, "neighbour")] {
            run.send(&format!("{PROBE} -m 200 https://{host}.test/ &"));
            browser.awaits(&format!("document.querySelectorAll('.question').length == {count}"));
        }
        // A press just after a question has come does not count.
        browser.value("new Promise(done => setTimeout(done, 700))");
        browser.click_at(&browser.place_of(".question [value='1h']"), 2);
        browser.awaits("document.querySelectorAll('.question').length == 1");
        browser.sees("#toasts .allowed", "approved");
        assert_eq!(user.records("approval").iter().filter(|line| line["by"].is_string()).count(), 1);

        browser.sees("#grants", "approved until");
        browser.click("#grants button");
        browser.lists("#grants form", &[]);
        run.send(&format!("{PROBE} https://allowed.test/ &"));
        browser.awaits("document.querySelectorAll('.question').length == 2");
    });
}
