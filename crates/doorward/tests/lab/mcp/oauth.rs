//! A person signs in to a server at a URL, and its guard then has the token.

use std::sync::{Arc, Mutex};

use prove::{Lab, reply};

use super::*;

const URL: &str = "https://allowed.test/closed";
const GUARD: &str = "mcp --name far --url https://allowed.test/closed";

/// Only the latest token is good. It returns that token's number, to which a test may add one to end it early.
pub(crate) fn serve(lab: &Lab, user: &mut LabUser, url: &str, issuer: &str) -> Arc<Mutex<u32>> {
    let latest = Arc::new(Mutex::new(0));
    let document = |path: &str, content: Value| {
        lab.route(path, move |_, stream| reply(stream, 200, "", content.to_string().as_bytes()))
    };
    document("/.well-known/oauth-protected-resource", json!({ "resource": url, "authorization_servers": [issuer] }));
    let [authorize, token, register] = ["authorize", "token", "register"].map(|path| format!("{issuer}/{path}"));
    document(
        "/.well-known/oauth-authorization-server",
        json!({ "issuer": issuer, "authorization_endpoint": authorize, "token_endpoint": token, "registration_endpoint": register, "code_challenge_methods_supported": ["S256"] }),
    );
    document("/register", json!({ "client_id": "lab" }));
    lab.route("/authorize", |request, stream| {
        let field = |name: &str| {
            request
                .target
                .split(['?', '&'])
                .find_map(|it| it.strip_prefix(name))
                .unwrap()
                .replace("%3A", ":")
                .replace("%2F", "/")
        };
        reply(stream, 302, &format!("Location: {}?code=c&state={}\r\n", field("redirect_uri="), field("state=")), b"")
    });
    let counted = latest.clone();
    lab.route("/token", move |_, stream| {
        let mut number = counted.lock().unwrap();
        *number += 1;
        let tokens = json!({ "access_token": format!("dummy-access-7f3a-{number}"), "refresh_token": format!("dummy-refresh-7f3a-{number}") });
        reply(stream, 200, "", tokens.to_string().as_bytes())
    });
    let good = latest.clone();
    lab.route(&url[url.rfind('/').unwrap()..], move |request, stream| {
        let given = request.header("authorization").unwrap_or_default();
        if given != format!("Bearer dummy-access-7f3a-{}", good.lock().unwrap()) {
            return reply(stream, 401, "WWW-Authenticate: Bearer scope=\"read\"\r\n", b"");
        }
        let id = serde_json::from_slice::<Value>(&request.body).unwrap_or_default()["id"].take();
        let answer =
            json!({ "jsonrpc": "2.0", "id": id, "result": { "protocolVersion": "2025-11-25", "seen": given } });
        reply(
            stream,
            if id.is_null() { 405 } else { 200 },
            "Content-Type: application/json\r\n",
            answer.to_string().as_bytes(),
        )
    });
    user.set("BROWSER", "curl -sL");
    latest
}

fn ping(client: &mut Client) -> String {
    client.ask("ping", json!({})).to_string()
}

#[test]
fn a_wrapped_server_works_after_a_sign_in_and_no_run_has_the_token() {
    lab(|lab, user| {
        let latest = serve(lab, user, URL, "https://neighbour.test");
        user.write(".mcp.json", json!({ "mcpServers": { "far": { "type": "http", "url": URL } } }).to_string());
        user.doorward("mcp wrap .mcp.json").fails(0, &["doorward mcp login far"]);
        let mut client = Client::of(user, GUARD);
        assert!(ping(&mut client).contains("`doorward mcp login far`"));

        assert_eq!(user.ok("mcp login far"), "signed in to far");
        let asked = lab.requests().into_iter().find(|it| it.target.starts_with("/authorize")).unwrap().target;
        assert!(
            ["code_challenge_method=S256", "scope=read", "resource=https%3A%2F%2Fallowed.test%2Fclosed"]
                .iter()
                .all(|it| asked.contains(it))
        );
        let answer = ping(&mut client);
        assert!(answer.contains("seen") && !answer.contains("dummy-access"), "{answer}");

        *latest.lock().unwrap() += 1;
        assert!(ping(&mut client).contains("seen"));
        assert!(
            lab.requests()
                .iter()
                .any(|it| it.text().contains("grant_type=refresh_token&refresh_token=dummy-refresh-7f3a-1&resource="))
        );

        let file = user.outside("grep -rl dummy-access $DOORWARD_HOME");
        assert!(file.ends_with("/logins/far.json") && user.outside(&format!("stat -c %a {file}")) == "600");
        assert_eq!(user.inside("--show ~", &format!("cat {file} 2> /dev/null || echo hidden")), "hidden");
        let mut inside = Client::of(user, &format!("run --allow allowed.test -- doorward {GUARD}"));
        let answer = ping(&mut inside);
        assert!(answer.contains("seen") && !answer.contains("dummy-access"), "{answer}");
        lab.forget();
        ping(&mut Client::of(user, "mcp --name far --url https://neighbour.test/closed"));
        assert!(lab.requests().iter().all(|request| request.target != "/closed"
            || !request.head.contains("neighbour")
            || request.header("authorization").is_none()));

        user.run("", "doorward mcp logout far").fails(2, &["a run cannot sign in or out"]);
        assert_eq!(user.ok("mcp logout far"), "forgot the tokens of far");
        assert!(ping(&mut client).contains("asks for a sign-in"));
    });
}

#[test]
fn a_url_that_the_server_names_is_judged_before_it_is_fetched() {
    lab(|lab, user| {
        for (issuer, flags, why) in [
            ("https://intranet.test", "", "the policy does not open its address"),
            ("http://127.0.0.1:8080", "", "the policy does not open its address"),
            ("http://neighbour.test", "", "must begin with `https://`"),
            ("https://denied.test", "--deny denied.test", "the policy refuses it"),
        ] {
            serve(lab, user, URL, issuer);
            lab.forget();
            user.doorward(&format!("mcp login far --url {URL} {flags}")).fails(2, &[why]);
            assert!(lab.connections().iter().all(|it| *it == format!("{}:443", prove::ALLOWED)), "{issuer}");
        }
        serve(lab, user, URL, "https://intranet.test");
        user.ok(&format!("mcp login far --url {URL} --allow-private intranet.test"));
    });
}
