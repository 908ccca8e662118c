//! ID tokens of an OpenID Connect issuer, in place of stored tokens.

use prove::{LabUser, eventually, reply};
use serde_json::{Value, json};

use super::tokens::operator_lines;
use super::{Daemon, labelled};
use crate::lab;

fn manuals_file(user: &LabUser) -> String {
    user.write("~/issuer.py", include_str!("issuer.py"));
    let page = include_str!("../../../../../docs/tokens.md");
    let file = page.split("```ini\n").nth(1).unwrap().split("```").next().unwrap();
    file.replace("token.actions.githubusercontent.com", "allowed.test")
}

fn id_token(user: &LabUser, key: &str, other_claims: &Value) -> String {
    let mut claims = json!({ "repository_owner_id": "4711", "ref": "refs/heads/main", "repository": "acme/app" });
    claims.as_object_mut().unwrap().extend(other_claims.as_object().unwrap().clone());
    user.outside(&format!("/usr/bin/python3 ~/issuer.py {key} '{claims}'"))
}

#[test]
fn an_id_token_gets_the_role_and_the_labels_of_its_claims_and_nothing_else_passes() {
    lab(|lab, user| {
        user.write("oidc.toml", manuals_file(user));
        let keys = user.path("keys.json");
        let found = json!({ "issuer": "https://allowed.test", "jwks_uri": "https://allowed.test/keys" }).to_string();
        lab.route("/.well-known/openid-configuration", move |_, out| reply(out, 200, "", found.as_bytes()));
        lab.route("/keys", move |_, out| reply(out, 200, "", &std::fs::read(&keys)?));
        user.outside("/usr/bin/python3 ~/issuer.py first > keys.json");
        let daemon = Daemon::start(user, "--oidc oidc.toml");
        let with = |key: &str, claims: Value| daemon.with_token(&id_token(user, key, &claims));

        let job = with("first", json!({}));
        assert_eq!(daemon.outcome(&job.login("job", &labelled(json!({ "team": "web", "repo": "acme/app" })))), "200");
        assert_eq!(operator_lines(&daemon), ["oidc:repo:acme/app routes push job"]);
        let other = with("first", json!({ "repository": "acme/other", "aud": ["elsewhere", "doorward"] }));
        other.is_refused("GET", "/v1/runs/job", &Value::Null, (404, "no run"));
        job.is_refused("GET", "/v1/tokens", &Value::Null, (403, "role admin"));
        for (key, claims, why) in [
            ("first", json!({ "exp": 1 }), "Expired"),
            ("first", json!({ "exp": null }), "exp"),
            ("first", json!({ "nbf": 1u64 << 32 }), "Immature"),
            ("first", json!({ "aud": "elsewhere" }), "Audience"),
            ("first", json!({ "iss": "https://denied.test" }), "no token of this daemon"),
            ("first", json!({ "ref": "refs/pull/1/merge" }), "no grant fits"),
            ("first", json!({ "repository": null }), "no grant fits"),
            ("first", json!({ "alg": "none" }), "does not hold"),
            ("first", json!({ "alg": "HS256" }), "Algorithm"),
            ("second", json!({ "kid": "first" }), "Signature"),
            ("second", json!({}), "not the issuer's"),
        ] {
            with(key, claims).is_refused("GET", "/v1/runs", &Value::Null, (401, why));
        }
        user.outside("/usr/bin/python3 ~/issuer.py second > keys.json");
        let renewed = with("second", json!({}));
        eventually(|| renewed.call("GET", "/v1/runs/job", &Value::Null).0 == 200);
        job.is_refused("GET", "/v1/runs", &Value::Null, (401, "not the issuer's"));
    });
}

#[test]
fn the_issuers_file_opens_as_people_save_it_and_a_mistake_in_it_is_named() {
    lab(|_, user| {
        let file = format!("keys_file = 'keys.json'\n{}", manuals_file(user));
        user.outside("/usr/bin/python3 ~/issuer.py first > ~/keys.json");
        user.write("~/oidc.toml", format!("\u{feff}{}", file.replace('\n', "\r\n")));
        let daemon = Daemon::start(user, "--oidc ~/oidc.toml");
        assert_eq!(daemon.with_token(&id_token(user, "first", &json!({}))).get("/v1/runs"), json!([]));
        for (old, new, why) in [
            ("audience", "audiance", "unknown field `audiance`"),
            ("https://", "http://", "`issuer`"),
            ("claims = {", "claims = {} #", "needs a claim"),
            ("operator", "root", "unknown variant `root`"),
            ("keys.json", "absent.json", "`keys_file`"),
        ] {
            user.write("~/oidc.toml", file.replace(old, new));
            daemon.user.doorward("serve --oidc ~/oidc.toml").fails(2, &["oidc.toml", why]);
        }
    });
}
