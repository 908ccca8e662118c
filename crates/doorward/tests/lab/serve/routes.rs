//! The routes against their description, and the manual's two orchestrators.

use prove::ALLOWED;

use super::{Daemon, TOKEN};
use crate::{SECRET, lab};

#[test]
fn the_routes_are_as_their_description_says() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        user.write("~/tour.py", include_str!("tour.py"));
        assert_eq!(daemon.user.outside("python3 ~/tour.py 7002 7001"), "every operation was tried");
    });
}

#[test]
fn the_manuals_orchestrators_work_as_written() {
    lab(|lab, user| {
        lab.name("api.example.com", &[ALLOWED]);
        user.set("DOORWARD_API_TOKEN", TOKEN);
        let _daemon = user.start("exec doorward serve 2> ~/log");
        prove::eventually(|| user.execute("curl -sf 127.0.0.1:9090/healthz").status == 0);
        user.set("TRACKER_TOKEN", SECRET);
        let page = include_str!("../../../../../docs/orchestrate.md");
        let block =
            |language: &str| page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();

        let said = user.outside(block("bash"));
        assert!(said.starts_with("hello\nunchanged\n") && said.contains("intact"), "{said}");
        assert_eq!(lab.requests()[0].header("authorization"), Some(format!("Bearer {SECRET}")));
        user.write("orchestrate.py", block("python"));
        let said = user.outside("python3 -u orchestrate.py; doorward verify job-2.zip > /dev/null");
        assert_eq!(said, "first-apply False\nhello\npolicy-changed True\napi.example.com:443 not-listed");
    });
}
