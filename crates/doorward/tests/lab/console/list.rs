//! The list of runs in Chromium.

use super::browser::TAB;
use super::{in_chromium, page_of_last};
use crate::{ALLOW, lab};

const NAMES: &str = "#ended td a";

#[test]
fn one_run_among_many_is_found_by_search_filter_order_and_name() {
    lab(|_, user| {
        user.outside("for n in $(seq 10 45); do doorward run -q --name job-$n --label lot=$((n % 12)) -- true; done");
        user.run("--name broken-build", "curl -s https://denied.test/; exit 3");
        let ((_console, browser), mut live) = (in_chromium(user), user.shell("--name current"));
        let newest = Vec::from_iter((17..=45).rev().map(|number| format!("job-{number}")));
        browser.lists(NAMES, &Vec::from_iter(["broken-build"].into_iter().chain(newest.iter().map(String::as_str))));
        browser.click("#more");
        browser.lists("#ended tr:last-child td a", &["job-10"]);

        browser.visit("");
        browser.press("/JOB lot=11");
        browser.lists(NAMES, &["job-35", "job-23", "job-11"]);
        browser.press(&format!("{TAB}{TAB}O"));
        browser.lists(NAMES, &["job-11", "job-23", "job-35"]);
        browser.fill("[name=q]", "nowhere");
        browser.sees("#runs", "No run matches");
        for (show, names) in [("failed", "broken-build"), ("refused", "broken-build"), ("live", "current")] {
            browser.visit(&format!("?show={show}"));
            browser.lists("#runs :is(td a, .card h3)", &[names]);
        }
        live.probe("https://denied.test/");
        browser.visit("?show=refused");
        browser.lists("#runs :is(td a, .card h3)", &["current", "broken-build"]);
        browser.visit("/runs/job-23");
        browser.sees("#heading", "lot=11");
    });
}

#[test]
fn a_changed_record_is_listed_as_broken_and_without_its_figures() {
    lab(|_, user| {
        user.inside(&format!("--name job {ALLOW}"), "curl -s https://allowed.test/ https://denied.test/");
        let (_console, browser) = in_chromium(user);
        browser.lists("#ended td:is(:nth-child(2), :last-child)", &["finished", "1"]);
        let record = format!("$DOORWARD_HOME{}/record.jsonl", page_of_last(user));
        user.outside(&format!(r#"sed -i 's/"verdict":"deny"/"verdict":"allow"/' {record}"#));
        browser.lists("#ended td:is(:nth-child(2), :last-child)", &["broken record", ""]);
        browser.click(NAMES);
        browser.sees("#broken", "does not verify");
    });
}

#[test]
fn each_way_to_end_has_its_own_word() {
    lab(|_, user| {
        for command in ["stop", "kill"] {
            let mut run = user.start(&format!("exec doorward run --name {command} -- sh -c 'echo up; exec sleep 600'"));
            run.until("up");
            user.ok(&format!("{command} {command}"));
            run.finish();
        }
        user.run(&format!("--name time {}", user.policy("limits.duration = '1s'")), "sleep 600");
        user.run("--name itself", "exit 124");
        let (_console, browser) = in_chromium(user);
        browser.lists("#ended .pill", &["exit 124", "expired", "killed", "stopped"]);
    });
}

#[test]
fn a_page_that_was_opened_by_a_name_stays_with_its_run() {
    lab(|_, user| {
        let ((_console, browser), mut first) = (in_chromium(user), user.shell("--name job --label turn=1"));
        browser.visit("/runs/job");
        browser.sees("#heading", "turn=1");
        let mut second = user.shell("--name job --label turn=2");
        browser.click("[data-opens=kill]");
        browser.click("#kill .danger");
        browser.sees("#heading", "killed");
        browser.sees("#heading", "turn=1");
        assert_eq!((first.await_end(), second.ask("echo alive")), (record::STOPPED.into(), "alive".into()));
    });
}
