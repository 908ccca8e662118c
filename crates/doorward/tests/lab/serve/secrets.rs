//! The daemon's door scans as a run's does.

use super::*;
use crate::{SECRET, lab};

#[test]
fn a_pushed_secret_leaves_only_where_the_policy_lets_it() {
    lab(|lab, user| {
        let daemon = Daemon::start(user, "");
        let mut push = json!({
            "policy": {
                "version": 1,
                "network": { "allow": ["allowed.test", "neighbour.test"] },
                "credentials": { "lab": { "from": { "pushed": "key" }, "to": ["allowed.test"] } },
            },
            "secrets": { "key": SECRET },
        });
        let (login, send) = (daemon.login("job", &push), format!("-d {SECRET} http://neighbour.test/"));
        assert_eq!((daemon.probe(&login, &send).as_str(), lab.requests().len()), ("403 secret-found", 0));
        push["policy"]["secrets"] = json!({ "on_found": "report" });
        daemon.push("job", &push);
        assert_eq!(daemon.probe(&login, &send), "200");
    });
}
