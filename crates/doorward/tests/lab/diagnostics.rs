//! The diagnostic log.

use crate::{SECRET, keyed, lab};

#[test]
fn the_log_follows_a_run_and_holds_nothing_that_passed_through_it() {
    lab(|lab, user| {
        let flags = keyed(user, "") + " -q";
        let script = "for version in --http1.1 --http2; do \
            curl -sf $version -H \"Authorization: Bearer $LAB_TOKEN\" -d in-body https://allowed.test/in-path?in-query; \
            done > /dev/null";
        assert_eq!(user.run(&flags, script).said(), "");

        user.set("DOORWARD_LOG", "trace");
        let log = user.run(&flags, script).said();
        assert!(lab.requests().last().unwrap().text().contains(SECRET));
        assert!(log.contains("the command has started") && log.contains(r#"kind="request""#), "{log}");
        for private in [SECRET, "Bearer", "in-body", "in-path", "in-query", "allowed.test", "curl"] {
            assert!(!log.contains(private), "{private}: {log}");
        }

        user.set("DOORWARD_LOG", "info");
        let log = user.run(&flags, script).said();
        assert!(log.contains("the command has started") && !log.contains("kind="), "{log}");
        user.set("DOORWARD_LOG", "loud");
        user.run(&flags, script).fails(0, &["DOORWARD_LOG names no level", "hint:"]);
    });
}
