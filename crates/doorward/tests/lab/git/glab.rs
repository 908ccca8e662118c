//! GitLab's own client contributes, against a mock of the routes that it uses.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use prove::{Lab, LabUser, reply};
use serde_json::json;

use super::forges::project_at;
use crate::{SECRET, lab};

const JSON: &str = "Content-Type: application/json\r\n";

/// It takes only the token that its `/oauth/token` gives.
fn serve_api(lab: &Lab) {
    lab.route("/oauth/token", |_, stream| {
        let token =
            json!({ "access_token": SECRET, "refresh_token": "next", "token_type": "Bearer", "expires_in": 7200 });
        reply(stream, 200, JSON, token.to_string().as_bytes())
    });
    lab.route("/api/", |request, stream| {
        if request.header("authorization") != Some(format!("Bearer {SECRET}"))
            || request.header("private-token").is_some()
        {
            return reply(stream, 401, JSON, b"{}");
        }
        let merge_request = json!({
            "id": 700, "iid": 7, "project_id": 41, "title": "Work", "state": "opened", "source_branch": "topic",
            "target_branch": "main", "author": { "username": "lab" }, "created_at": "2026-01-01T00:00:00Z",
            "user": { "can_merge": true }, "web_url": "https://gitlab.com/git/repo/-/merge_requests/7",
        });
        let answer = match (&*request.method, request.target.split('?').next().unwrap().rsplit('/').next().unwrap()) {
            ("GET", "git%2Frepo") => json!({
                "id": 41, "path_with_namespace": "git/repo", "default_branch": "main", "merge_requests_enabled": true,
                "merge_requests_access_level": "enabled", "http_url_to_repo": "https://gitlab.com/git/repo.git",
                "ssh_url_to_repo": "git@gitlab.com:git/repo.git", "runners_token": "registers-runners",
            }),
            ("POST", "notes") => json!({ "id": 9 }),
            ("POST", "merge_requests") | (_, "7") => merge_request,
            _ => json!([]),
        };
        reply(stream, 200, JSON, answer.to_string().as_bytes())
    });
}

fn project_with_an_expired_login(lab: &Lab, user: &LabUser) {
    let packages = std::env::var("DOORWARD_TEST_CONFORMANCE").expect("run this through scripts/test-conformance");
    project_at("gitlab.com", lab, user);
    user.write(
        "~/.config/glab-cli/config.yml",
        "hosts:\n  gitlab.com:\n    token: expired\n    is_oauth2: 'true'\n    oauth2_refresh_token: first\n    \
         oauth2_expiry_date: 01 Jan 20 00:00 UTC\n",
    );
    user.outside(&format!(
        "chmod 600 ~/.config/glab-cli/config.yml; install -D {packages}/glab/bin/glab /run/lab/bin/glab; git switch -qc topic"
    ));
}

#[test]
#[ignore = "needs scripts/test-conformance"]
fn glab_opens_and_comments_with_a_login_that_had_expired() {
    lab(|lab, user| {
        project_with_an_expired_login(lab, user);
        serve_api(lab);
        user.inside("", "true");
        assert_eq!(Vec::from_iter(lab.requests().iter().map(|it| it.target.clone())), ["/oauth/token"]);

        let flags = "-e GLAB_CHECK_UPDATE=false -e GLAB_SEND_TELEMETRY=false";
        let work = "set -e; git commit -q --allow-empty -m work; git push -qu origin topic
            glab mr create --yes --title '/health works' --description Done; glab mr note 7 --message Ready
            glab api projects/:fullpath; env";
        let done = user.run(flags, work);
        let expected = ["merge_requests/7#note_9", r#""runners_token":"*****************""#];
        assert!(done.status == 0 && expected.iter().all(|it| done.out.contains(it)), "{}", done.said());
        assert!(!done.said().contains(SECRET) && !done.errors.contains("held"), "{}", done.said());

        lab.forget();
        for (command, reason) in [
            ("mr merge 7 --yes --auto-merge=false", "not-listed"),
            ("mr note 7 --message /merge", "denied"),
            ("variable list", "denied"),
        ] {
            user.run(flags, &format!("glab {command}")).fails(1, &[reason]);
        }
        assert!(lab.requests().iter().all(|it| it.method == "GET" && !it.target.contains("variables")));
    });
}

#[test]
#[ignore = "needs scripts/test-conformance"]
fn glab_renews_a_login_that_ends_during_the_run() {
    lab(|lab, user| {
        project_with_an_expired_login(lab, user);
        let issued = AtomicUsize::new(0);
        lab.route("/oauth/token", move |_, stream| {
            let number = issued.fetch_add(1, Relaxed);
            let (access, seconds) = (format!("{SECRET}-{number}"), if number == 0 { 1 } else { 7200 });
            let token =
                json!({ "access_token": access, "refresh_token": "next", "token_type": "Bearer", "expires_in": seconds });
            reply(stream, 200, JSON, token.to_string().as_bytes())
        });
        user.inside("", "sleep 1; curl -s https://gitlab.com/api/v4/user; git push -q origin topic");

        let (renewals, others): (Vec<_>, Vec<_>) =
            lab.requests().into_iter().partition(|it| it.target == "/oauth/token");
        let mut lent = Vec::from_iter(others.iter().map(|it| it.header("authorization").unwrap()));
        lent.dedup();
        let second = format!("{SECRET}-1");
        assert_eq!(lent, [format!("Bearer {second}"), secrets::basic_authorization("oauth2", &second)]);
        assert_eq!(renewals.len(), 2);
    });
}
