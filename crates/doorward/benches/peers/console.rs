//! How long Chromium takes to show the console's pages when there is much on them.

#[path = "../../tests/lab/console/browser.rs"]
#[expect(dead_code, clippy::panic, clippy::print_stderr, reason = "it is the tests' driver")]
mod browser;

use browser::Browser;

use crate::stage::{Stage, compare};

const RUNS: usize = 10_000;
/// Each makes three lines.
const REQUESTS: usize = 67_000;

pub(crate) fn console(stage: &mut Stage) -> String {
    stage.nginx_as_origin();
    for first in (0..RUNS).step_by(500) {
        let run = "mkdir -p $0; cd $0; exec doorward run -q --name job-$0 --label team=${0: -1} -- true";
        stage.user.outside(&format!("seq {first} {} | xargs -P 2 -n 1 bash -c '{run}'", first + 499));
    }
    stage.user.outside(&format!(
        "doorward run -q --name long --allow origin.test -- ab -q -c 16 -n {REQUESTS} http://origin.test/"
    ));
    let mut console = stage.user.start("exec doorward console --listen 127.0.0.1:7070");
    let browser = Browser::open(&stage.user, &console.until("\n"));
    let load = |path: &str, shown: &str| {
        browser.visit(path);
        browser.sees("main", shown);
        browser.value("performance.getEntriesByType('navigation')[0].duration").as_f64().unwrap()
    };
    let pages = [
        ("the list", "", "job-9999"),
        ("a search of it", "?q=job-777", "job-7771"),
        ("the list by name", "?sort=name", "job-1000"),
        ("a filter of it", "?show=ended&q=team=7", "job-9997"),
        ("a run of 200,000 lines", "/runs/long", "origin.test"),
    ];
    let figures = pages.map(|(name, path, shown)| {
        compare("ms", &[(name, &|| load(path, shown)), ("an empty page", &|| load("/approvals", "pprovals"))])
    });
    figures.join("\n  ")
}
