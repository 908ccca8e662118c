//! Tokens that doorward fetches with a secret.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use prove::{Lab, Request, reply};
use secrets::basic_authorization;
use serde_json::{Value, json};

use crate::faults::{FAKED_CLOCK, step_clock};
use crate::{SECRET, lab, load};

const OAUTH: &str = "network.allow = ['allowed.test', 'GET api.allowed.test/**']
    [credentials.api]
    kind = 'oauth'
    token_url = 'https://neighbour.test/token'
    client_id = 'agent'
    scope = 'read write'
    from = { env = 'CLIENT_SECRET' }
    to = ['allowed.test']";

fn issue(lab: &Lab, seconds: u32, accepts: fn(&Request) -> bool) {
    let count = AtomicUsize::new(1);
    lab.route("/token", move |request, stream| {
        if !accepts(request) {
            return reply(
                stream,
                401,
                "",
                format!(r#"{{"error":"invalid_client","error_description":"{SECRET}"}}"#).as_bytes(),
            );
        }
        let token = format!("dummy-access-5b2d4f6a-{}", count.fetch_add(1, Relaxed));
        reply(
            stream,
            200,
            "",
            json!({ "access_token": token, "token_type": "Bearer", "expires_in": seconds }).to_string().as_bytes(),
        )
    });
}

fn requests_to(lab: &Lab, target: &str) -> Vec<Request> {
    lab.requests().into_iter().filter(|request| request.target.starts_with(target)).collect()
}

#[test]
fn an_oauth_token_is_fetched_once_for_all_and_is_masked() {
    lab(|lab, user| {
        user.set("CLIENT_SECRET", SECRET);
        issue(lab, 3600, |request| request.header("authorization") == Some(basic_authorization("agent", SECRET)));
        let said = user
            .inside(&user.policy(OAUTH), "env; for n in $(seq 8); do curl -s https://allowed.test/echo & done; wait");
        assert!(
            !said.contains(SECRET) && !said.contains("dummy-access") && !user.ok("log --json").contains("dummy-"),
            "{said}"
        );
        let bodies =
            Vec::from_iter(requests_to(lab, "/token").into_iter().map(|it| String::from_utf8(it.body).unwrap()));
        assert_eq!(bodies, ["grant_type=client_credentials&scope=read+write"]);
        let lent = Vec::from_iter(requests_to(lab, "/echo").iter().filter_map(|it| it.header("authorization")));
        assert_eq!(lent, ["Bearer dummy-access-5b2d4f6a-1"; 8]);
        let mut shell = user.shell(&user.policy(OAUTH));
        assert_eq!(shell.probe("https://allowed.test/"), "200");
        assert_eq!(shell.probe("https://api.allowed.test/dummy-access-5b2d4f6a-2"), "403 secret-found");
    });
}

#[test]
fn a_token_is_renewed_before_it_ends_and_a_failure_is_named() {
    lab(|lab, user| {
        user.set("CLIENT_SECRET", SECRET);
        issue(lab, 2, |request| request.text().ends_with(&format!("client_id=agent&client_secret={SECRET}")));
        user.inside(&user.policy(OAUTH), "curl -s https://allowed.test/a; sleep 1.7; curl -s https://allowed.test/a");
        assert_eq!(requests_to(lab, "/a")[1].header("authorization").unwrap(), "Bearer dummy-access-5b2d4f6a-2");
        issue(lab, 2, |_| false);
        lab.forget();
        let said = user.inside(&user.policy(OAUTH), "curl -s https://allowed.test/a");
        assert!(said.contains("status 401 and `invalid_client`") && !said.contains(SECRET), "{said}");
        assert!(user.refusals() == "credential-unavailable" && requests_to(lab, "/a").is_empty());
    });
}

#[test]
fn a_token_that_ended_while_the_machine_slept_is_not_lent() {
    lab(|lab, user| {
        user.set("CLIENT_SECRET", SECRET);
        issue(lab, 3600, |_| true);
        step_clock(user, "+0");
        let mut live = load::shell(user, FAKED_CLOCK, &user.policy(OAUTH));
        for (slept, number) in [("+0", 1), ("+10m", 1), ("+2h", 2)] {
            step_clock(user, slept);
            assert_eq!(live.probe("https://allowed.test/a"), "200");
            let lent = requests_to(lab, "/a").pop().unwrap().header("authorization").unwrap();
            assert_eq!(lent, format!("Bearer dummy-access-5b2d4f6a-{number}"), "{slept}");
        }
    });
}

#[test]
fn a_github_apps_token_is_narrowed_to_the_policys_repositories() {
    lab(|lab, user| {
        user.outside(
            "openssl genrsa -traditional -out ~/app.pem 2048 2> /dev/null; git init -q --bare /run/lab/www/app.git",
        );
        lab.route("/app/installations/7", |request, stream| {
            let answer =
                json!({ "account": { "login": "git" }, "token": SECRET, "expires_at": "2099-01-01T00:00:00Z" });
            reply(stream, if request.method == "POST" { 201 } else { 200 }, "", answer.to_string().as_bytes())
        });
        let policy = "network.allow = ['GET api.allowed.test/**']
            git.fetch = ['allowed.test/git/app', 'allowed.test/stranger/library', 'neighbour.test/git/elsewhere']
            [credentials.app]
            kind = 'github-app'
            token_url = 'https://api.allowed.test/app/installations/7/access_tokens'
            client_id = 'Iv1.lab'
            from = { file = '~/app.pem' }
            to = ['allowed.test', 'api.allowed.test']";
        let said = user.inside(
            &user.policy(policy),
            "git ls-remote https://allowed.test/git/app.git; curl -s https://api.allowed.test/echo",
        );
        let lent = ["/git/", "/echo"].map(|target| requests_to(lab, target)[0].header("authorization").unwrap());
        assert!(
            lent == [basic_authorization("x-access-token", SECRET), format!("Bearer {SECRET}")]
                && !said.contains(SECRET)
        );

        let [order] = &requests_to(lab, "/app/installations/7/access_tokens")[..] else { panic!("not one token") };
        assert_eq!(order.body, br#"{"repositories":["app"]}"#);
        let header = order.header("authorization").unwrap();
        let (signed, signature) = header.trim_start_matches("Bearer ").rsplit_once('.').unwrap();
        let claims: Value =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(signed.split('.').nth(1).unwrap()).unwrap()).unwrap();
        assert!(claims["iss"] == "Iv1.lab" && claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap() <= 600);
        user.write("signature", BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap());
        assert_eq!(
            user.outside(&format!("printf {signed} | openssl dgst -sha256 -prverify ~/app.pem -signature signature")),
            "Verified OK"
        );

        user.write("~/app.pem", "not a key");
        user.run(&user.policy(policy), "true").fails(125, &["is not an RSA private key"]);
    });
}

#[test]
fn a_token_that_is_still_lent_is_masked_however_many_the_child_runs_fetch() {
    lab(|lab, user| {
        user.set("CLIENT_SECRET", SECRET);
        issue(lab, 3600, |_| true);
        // A credential that goes to less has a token of its own.
        let narrower = OAUTH.replace("to = ['allowed.test']", "to = ['GET allowed.test/echo']");
        user.write("child.toml", format!("version = 1\n{narrower}"));
        let said = user.inside(
            &user.policy(OAUTH),
            "echo='curl -s https://allowed.test/echo'
            $echo; for _ in {1..20}; do doorward run --policy child.toml -- $echo; done; $echo",
        );
        assert_eq!(
            Vec::from_iter(requests_to(lab, "/echo").iter().map(|it| it.header("authorization").unwrap())),
            Vec::from_iter((1..=21).chain([1]).map(|number| format!("Bearer dummy-access-5b2d4f6a-{number}")))
        );
        assert!(said.matches("Bearer ").count() == 22 && !said.contains("dummy-access"), "{said}");
    });
}
