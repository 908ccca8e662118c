//! A login of `gh` or `glab` outlasts its token.

use std::time::{SystemTime, UNIX_EPOCH};

use prove::{Lab, LabUser, eventually, reply};

use super::forges::project_at;
use crate::lab;

const TOKENS: [&str; 2] = ["dummy-token-of-the-evening", "dummy-token-of-the-morning"];

fn last_lent(lab: &Lab) -> String {
    lab.requests().last().unwrap().header("authorization").unwrap()
}

#[test]
fn ghs_login_is_read_again_only_once_github_rejects_it() {
    lab(|lab, user| {
        project_at("github.com", lab, user);
        lab.route("/rejected", |_, stream| reply(stream, 401, "", b""));
        let sign_in = |token: &str| {
            user.write("~/.config/gh/hosts.yml", format!("github.com:\n    oauth_token: {token}\n    user: lab\n"))
        };
        sign_in(TOKENS[0]);
        let mut live = user.shell("");
        sign_in(TOKENS[1]);
        assert_eq!(live.probe("https://api.github.com/user"), "200");
        assert_eq!(last_lent(lab), format!("Bearer {}", TOKENS[0]));

        assert_eq!(live.probe("https://api.github.com/rejected"), "401");
        eventually(|| {
            let echoed = live.ask("curl -s https://api.github.com/echo");
            assert!(echoed.contains("authorization: Bearer ") && !echoed.contains("dummy-token"), "{echoed}");
            last_lent(lab) == format!("Bearer {}", TOKENS[1])
        });

        user.outside("rm ~/.config/gh/hosts.yml");
        eventually(|| live.probe("https://api.github.com/rejected") == "403 credential-unavailable");
        let refusal = live.ask("curl -s https://api.github.com/user");
        assert!(refusal.contains("`gh` no longer gives a login to github.com; run `gh auth login`"), "{refusal}");
        sign_in(TOKENS[0]);
        assert_eq!(live.probe("https://api.github.com/user"), "200");
    });
}

/// Has `~/answer` hold what a credential helper prints for a token that ends in so many seconds.
fn answer_with(user: &LabUser, token: &str, seconds: u64) {
    let end = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds;
    user.write("~/answer", format!("username=oauth2\npassword={token}\npassword_expiry_utc={end}\n"));
}

/// `glab.rs` has the real `glab`.
#[test]
fn a_login_near_its_end_is_read_again_from_glab_and_never_from_gits_helper() {
    lab(|lab, user| {
        project_at("gitlab.com", lab, user);
        user.write("~/helper", "#!/bin/sh\ncat ~/answer\n");
        let (helper, glab) = ("git config --global credential.helper ~/helper", "cp ~/helper /run/lab/bin/glab");
        user.outside("chmod +x ~/helper");
        for (install, seconds, lent) in [(helper, 200, TOKENS[0]), (glab, 7200, TOKENS[0]), (glab, 200, TOKENS[1])] {
            user.outside(install);
            answer_with(user, TOKENS[0], seconds);
            let mut live = user.shell("");
            answer_with(user, TOKENS[1], 7200);
            assert_eq!(live.probe("https://gitlab.com/api/v4/user"), "200");
            assert_eq!(last_lent(lab), format!("Bearer {lent}"), "{install}, {seconds} s");
            assert_eq!(live.ask("git fetch -q; echo $?"), "0");
            assert_eq!(last_lent(lab), secrets::basic_authorization("oauth2", lent), "{install}, {seconds} s");
            assert_eq!(live.finish(), 0);
        }
    });
}
