//! A login of `glab` outlasts its token. A script stands in for it here; `glab.rs` has the real one.

use std::time::{SystemTime, UNIX_EPOCH};

use prove::{Lab, LabUser, PROBE, reply};

use super::forges::project_at;
use crate::lab;

const TOKENS: [&str; 2] = ["dummy-token-of-the-evening", "dummy-token-of-the-morning"];
const API: &str = "https://gitlab.com/api/v4/user";
const AS_GLAB: &str = "cp ~/helper /run/lab/bin/glab";

/// The API quotes the login, and `~/helper` prints `~/answer`.
fn project_with_a_helper(lab: &Lab, user: &LabUser) {
    project_at("gitlab.com", lab, user);
    lab.route("/api/", |request, stream| reply(stream, 200, "", request.header("authorization").unwrap().as_bytes()));
    user.write("~/helper", "#!/bin/sh\ncat ~/answer\n");
    user.outside("chmod +x ~/helper");
}

/// With a token that ends in so many seconds.
fn answer_with(user: &LabUser, token: &str, seconds: Option<u64>) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let end = seconds.map(|seconds| format!("password_expiry_utc={}\n", now + seconds)).unwrap_or_default();
    user.write("~/answer", format!("username=oauth2\npassword={token}\n{end}"));
}

fn last_lent(lab: &Lab) -> String {
    lab.requests().last().unwrap().header("authorization").unwrap()
}

#[test]
fn only_a_login_of_glabs_near_its_end_is_read_again() {
    lab(|lab, user| {
        project_with_a_helper(lab, user);
        for (install, seconds, lent) in [
            ("git config --global credential.helper ~/helper", Some(200), TOKENS[0]),
            (AS_GLAB, None, TOKENS[0]),
            (AS_GLAB, Some(7200), TOKENS[0]),
            (AS_GLAB, Some(200), TOKENS[1]),
        ] {
            user.outside(install);
            answer_with(user, TOKENS[0], seconds);
            let mut live = user.shell("");
            answer_with(user, TOKENS[1], Some(7200));
            assert_eq!(live.probe(API), "200");
            assert_eq!(last_lent(lab), format!("Bearer {lent}"), "{install}, {seconds:?}");
            assert_eq!(live.ask("git fetch -q; echo $?"), "0");
            assert_eq!(last_lent(lab), secrets::basic_authorization("oauth2", lent), "{install}, {seconds:?}");
            assert_eq!(live.finish(), 0);
        }
    });
}

#[test]
fn a_token_that_a_child_run_renewed_is_masked_and_scanned_for_in_its_parent() {
    lab(|lab, user| {
        project_with_a_helper(lab, user);
        user.outside(AS_GLAB);
        answer_with(user, TOKENS[0], Some(200));
        let mut live = user.shell("--allow allowed.test");
        let send = format!("-d {} https://allowed.test/", TOKENS[1]);
        assert_eq!(live.probe(&send), "200");

        answer_with(user, TOKENS[1], Some(7200));
        assert_eq!(live.ask(&format!("doorward run -- {PROBE} {API}")), "200");
        let quoted = live.ask(&format!("curl -s {API}"));
        assert_eq!(last_lent(lab), format!("Bearer {}", TOKENS[1]));
        assert!(quoted.starts_with("Bearer ") && !quoted.contains("dummy-token"), "{quoted}");
        assert_eq!(live.probe(&send), "403 secret-found");
    });
}

#[test]
fn requests_that_wait_share_a_renewal_and_its_failure() {
    lab(|lab, user| {
        project_with_a_helper(lab, user);
        user.write("~/helper", "#!/bin/sh\necho >> ~/asked; sleep 2; cat ~/answer\n");
        user.outside(AS_GLAB);
        answer_with(user, TOKENS[0], Some(200));
        let mut live = user.shell("");
        let mut ten_at_once = || {
            user.write("~/asked", "");
            let said = live.ask(&format!("curl -s --no-progress-meter --parallel --parallel-immediate '{API}?[1-10]'"));
            assert!((1..10).contains(&user.read("~/asked").unwrap().lines().count()));
            said
        };
        assert_eq!(ten_at_once().matches("Bearer ").count(), 10);

        user.outside("rm ~/answer");
        let said = ten_at_once();
        for part in ["(credential-unavailable)", "`glab` did not renew its login to gitlab.com", "`glab auth status`"] {
            assert_eq!(said.matches(part).count(), 10, "{said}");
        }
        answer_with(user, TOKENS[1], Some(7200));
        assert_eq!(live.probe(API), "200");
    });
}
