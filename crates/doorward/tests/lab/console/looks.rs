//! Every page on a desk and a phone, in light and dark, with axe and with the keyboard.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::browser::{Browser, TAB};
use super::journeys::{POLICY, add_example_hosts, hold};
use super::{in_chromium, page_of_last};
use crate::lab;
use crate::models::{POLICY as MODELS, call, serve_models};

/// The tests then leave a picture of each page in `target/tmp/console`.
fn wants_pictures() -> bool {
    std::env::var_os("DOORWARD_PICTURES").is_some()
}

pub(super) fn is_usable(browser: &Browser, name: &str) {
    let mut backgrounds = BTreeSet::new();
    for (width, scheme) in [(360, "light"), (360, "dark"), (1280, "dark"), (1280, "light")] {
        browser.look(width, scheme);
        if wants_pictures() {
            browser.picture(&format!("{name}-{width}-{scheme}"));
        }
        let excess = browser.value("document.documentElement.scrollWidth - innerWidth");
        assert_eq!(excess, 0, "{name} is wider than {width}");
        if (width == 360) == (scheme == "light") {
            assert_eq!(browser.barriers(), json!([]), "{name}, {width} wide and {scheme}");
        }
        backgrounds.insert(browser.value("getComputedStyle(document.body).backgroundColor").to_string());
    }
    assert_eq!(backgrounds.len(), 2, "{name} has no dark form");

    // Rows come and go on a live page, so only those that stay count.
    let controls = browser.value(
        "(window.unreached = new Set([...(document.querySelector('dialog[open]') ?? document)
            .querySelectorAll('a, button, input:not([type=radio]), :checked[type=radio], select, textarea, summary')]
            .filter(it => it.checkVisibility() && !it.disabled)),
          addEventListener('focusin', ({ target }) => unreached.delete(target)), unreached.size)",
    );
    browser.press(&TAB.repeat(2 * controls.as_u64().unwrap() as usize + 10));
    let missed = browser.value("[...unreached].filter(it => it.isConnected).map(it => it.outerHTML)");
    assert_eq!(missed, json!([]), "the Tab key misses these on {name}");
}

#[test]
fn every_page_fits_a_desk_and_a_phone_in_light_and_dark_and_has_no_barrier() {
    lab(|lab, user| {
        let (_console, browser) = in_chromium(user);
        let fits = |name: &str| is_usable(&browser, name);
        let visit = |path: &str, name: &str| {
            browser.visit(path);
            browser.awaits("!document.querySelector('[data-busy]')");
            fits(name);
        };
        add_example_hosts(lab, user);
        user.write("~/../www/package", vec![0; 900_000]);
        let agent = "for ((n = 0; n < 400; n++)); do
            curl -s --data-binary @doorward.toml https://api.example.test/[0-$((n * n % 7))]
            ((n % 3)) || curl -s https://registry.example.test/files/package https://docs.example.test/guide/$n
            ((n % 5)) || curl -s https://cdn.example.test/; ((n % 8)) || curl -s https://paste.example.test/
            sleep 0.7; done > /dev/null &";
        for (path, name) in [("", "no-runs"), ("/approvals", "no-approvals")] {
            visit(path, name);
        }
        let mut busy = user.shell("--name fix-login");
        let page = page_of_last(user);
        visit(&page, "no-traffic");
        busy.probe("https://cdn.example.test/");
        busy.ask(agent);
        user.inside("--name nightly-tests", "curl -s https://{api,cdn}.example.test/");
        serve_models(lab);
        user.outside("git init -q; seq 20 > numbers.txt");
        let more = "record.transcript = true\nbudgets.all = { cost = '$1', per = 'day' }";
        let work = format!("sed -i s/7/seven/ numbers.txt; echo true > .git/hooks/pre-push; curl -s {}", call());
        user.inside(&format!("--name refactor --label team=web {}", user.policy(&format!("{MODELS}{more}"))), &work);
        for tab in ["", "/changes", "/transcript"] {
            visit(&format!("/runs/refactor{tab}"), &format!("ended{}", tab.replace('/', "-")));
        }
        visit("/spending", "spending");
        let mut other = user.shell("--name upgrade-deps --dry-run");
        other.ask(agent);
        visit("/egress", "rules");
        for (name, rule, awaited) in
            [("rules-wrong", "*.com", "Line 7"), ("rules-changed", "cdn.example.test", "Wider")]
        {
            let text = POLICY.replace("registry.example.test", rule);
            browser.value(&format!("(text.value = {text:?}, text.dispatchEvent(new Event('input')))"));
            browser.sees("#review", awaited);
            fits(name);
        }
        browser.value(&format!("text.value = {POLICY:?}"));
        // A picture wants a chart that is nearly full.
        busy.ask(if wants_pictures() { "while ((SECONDS < 52)); do sleep 1; done" } else { ":" });
        hold(&mut busy);
        browser.sees("nav .badge", "1");
        for (path, name) in [("/approvals", "approvals"), ("", "runs"), (&page, "run")] {
            visit(path, name);
        }
        user.ok("halt --all");
        browser.sees("#heading", "halted");
        browser.click("[data-opens=kill]");
        fits("kill");
        browser.visit(&format!("{page}?q=not-listed"));
        browser.click("[data-opens=allow]");
        fits("allow");
        assert_eq!(browser.complaints(), [] as [Value; 0]);
        visit("/unknown", "problem");
    });
}
