//! The rule editor in Chromium: what it says of a change must be what happens.

use prove::eventually;

use super::browser::Browser;
use super::in_chromium;
use crate::lab;

fn save(browser: &Browser, text: &str) {
    browser.value("toasts.replaceChildren()");
    browser.fill("#text", text);
    // Straight after the last letter, when no review of it is back.
    browser.press_with_control("s");
}

#[test]
fn denying_a_host_that_another_layer_allows_is_narrower() {
    lab(|_, user| {
        user.write("~/doorward/policy.toml", "network.allow = ['allowed.test']");
        user.write("doorward.toml", "version = 1");
        user.ok("policy trust");
        let ((_console, browser), mut run) = (in_chromium(user), user.shell("--allow neighbour.test"));
        assert_eq!(["allowed", "neighbour"].map(|host| run.probe(&format!("https://{host}.test/"))), ["200"; 2]);
        browser.visit("/egress");
        for host in ["allowed.test", "neighbour.test"] {
            browser.fill("#text", &format!("network.deny = ['{host}']"));
            browser.sees("#difference", host);
            browser.lists("#difference .pill", &["Narrower"]);
            browser.lists("#replay li", &[&format!("deny {host}:443 was allow")]);
        }
    });
}

#[test]
fn a_save_says_what_live_runs_take_up_and_what_waits_for_the_next() {
    lab(|_, user| {
        user.write("doorward.toml", "version = 1");
        user.write("notes", "private");
        user.ok("policy trust");
        let ((_console, browser), mut run) = (in_chromium(user), user.shell(""));
        browser.visit("/egress");
        save(&browser, "files.hide = ['notes']");
        browser.sees("#toasts", "from the next run");
        assert!(!browser.texts("#review")[0].contains("have taken"));
        assert_eq!(run.ask("cat notes"), "private");
        assert!(!user.run("", "cat notes").out.contains("private"));

        save(&browser, "files.hide = ['notes']\nnetwork.allow = ['allowed.test']");
        browser.sees("#toasts", "have taken it up");
        assert_eq!(run.probe("https://allowed.test/"), "200");
    });
}

#[test]
fn on_a_phone_a_refused_save_and_its_whole_reason_are_on_the_screen() {
    lab(|_, user| {
        let (_console, browser) = in_chromium(user);
        browser.look(360, "light");
        browser.visit("/egress");
        let host = format!("{}.*.test", "long".repeat(15));
        save(&browser, &format!("network.allow = ['{host}']{}", "\n".repeat(80)));
        browser.sees("#toasts .refused", "Not saved. Line 1");
        browser.sees("#first-error", &host);
        let is_whole = "it => it.scrollWidth <= it.clientWidth + 1 && it.getBoundingClientRect().right <= innerWidth";
        let parts = "#toasts p, #first-error, .remark, #top nav, #top nav a";
        assert_eq!(browser.value(&format!("[...document.querySelectorAll({parts:?})].every({is_whole})")), true);
        assert!(browser.texts("#top nav a").contains(&"Protection".into()));
        let toast = "toasts.getBoundingClientRect()";
        assert_eq!(browser.value(&format!("{toast}.top >= 0 && {toast}.bottom <= innerHeight")), true);
        assert_eq!(user.read("~/doorward/policy.toml"), None);
    });
}

#[test]
fn a_file_that_appears_changes_or_goes_under_the_editor_is_no_dead_end() {
    lab(|_, user| {
        let (_console, browser) = in_chromium(user);
        browser.visit("/egress");
        user.write("doorward.toml", "# Same.\n# Mine.\n");
        browser.click("#files [href*='project/doorward.toml'], #files [href*='project%2Fdoorward.toml']");
        browser.sees("#ink", "# Mine.");

        user.write("doorward.toml", "# Same.\n#\tTheirs.\n");
        save(&browser, "# Same.\n# Mine, anew.\n");
        browser.sees("#toasts", "changed meanwhile");
        browser.lists(".conflict :is(.removed, .added)", &["-# Mine, anew.", "+# Theirs."]);
        browser.click("#merged");
        browser.awaits("!save.disabled");

        user.outside("rm doorward.toml");
        browser.click("#save");
        browser.sees(".conflict", "deleted meanwhile");
        browser.click("#merged");
        browser.click("#save:enabled");
        browser.sees("#saved", "Saved.");
        assert_eq!(user.read("doorward.toml").unwrap(), "# Same.\n# Mine, anew.\n");
    });
}

#[test]
fn a_named_policy_in_the_project_is_trusted_from_the_editor() {
    lab(|_, user| {
        user.write("ci.toml", "version = 1");
        let ((_console, browser), mut run) = (in_chromium(user), user.shell("--policy ci.toml"));
        user.write("ci.toml", "network.allow = ['allowed.test']");
        browser.visit("/egress");
        browser.click("#files [href*='ci.toml']");
        browser.sees("#difference", "Wider");
        assert_eq!(run.probe("https://allowed.test/"), "403 not-listed");
        browser.sees("#save", "Save and trust");
        browser.click("#save:enabled");
        browser.sees("#saved", "Saved.");
        eventually(|| run.probe("https://allowed.test/") == "200");
    });
}
