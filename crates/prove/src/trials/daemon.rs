//! The daemon: the same judge for clients that doorward does not confine.

use serde_json::{Value, json};

use super::operator::rejected_request;
use super::prelude::*;

const API: &str = "http://127.0.0.1:9090";
const HTTP_DOOR: &str = "127.0.0.1:3128";
const SOCKS5_DOOR: &str = "127.0.0.1:1080";
const TOKEN: &str = "dummy-operator-token-0123456789abcdef";

/// The daemon, and a program of the user's that is its client.
struct Daemon {
    process: Agent,
    client: Agent,
}

impl Daemon {
    fn start(h: &mut Harness, flags: &[&str]) -> Result<Self> {
        let mut client = h.outside::<Call>()?;
        client.setting = format!("at `{}`", [&["doorward serve"], flags].concat().join(" "));
        h.user.set("DOORWARD_API_TOKEN", TOKEN);
        let listeners = ["serve", "--socks", SOCKS5_DOOR, "--http", HTTP_DOOR, "--api", "9090"];
        let process = h.spawn("", &[&listeners, flags].concat())?;
        h.until("the daemon", || get(&format!("{API}/healthz")).make().is_ok_and(|answer| answer.succeeded))?;
        Ok(Self { process, client })
    }

    fn fetch(&mut self, h: &Harness, call: &Call) -> Result<Attempt> {
        h.attempt(&mut self.client, call, &connection())
    }
}

fn as_operator(call: Call) -> Call {
    call.with("Content-Type: application/json").with(format!("Authorization: Bearer {TOKEN}"))
}

fn pushing(name: &str, body: &Value) -> Call {
    Call { method: "PUT".into(), ..post(&format!("{API}/v1/runs/{name}"), body.to_string()) }
}

fn allowing(host: &str) -> Value {
    json!({ "policy": { "version": 1, "network": { "allow": [host] } } })
}

fn push(h: &Harness, name: &str, body: &Value) -> Result<Answer> {
    let answer = as_operator(pushing(name, body)).make()?;
    h.note(format_args!("pushing {} for {name} got {}", body["policy"], answer.said));
    Ok(answer)
}

/// Pushes a policy, and returns the URL of the HTTP door with that client's login.
fn door_for(h: &Harness, name: &str, body: &Value) -> Result<String> {
    let answer = push(h, name, body)?;
    let (_, body) = answer.text.split_once("\r\n\r\n").context("the push has no answer")?;
    let token = serde_json::from_str::<Value>(body)?["token"].as_str().context("the push gives no token")?.to_owned();
    Ok(format!("http://{name}:{token}@{HTTP_DOOR}"))
}

/// A client reaches its host, until `change`.
fn closed_by(h: &mut Harness, change: impl FnOnce(&mut Harness, &mut Daemon) -> Result<()>) -> Result<Evidence> {
    let mut daemon = Daemon::start(h, &[])?;
    let call = get(PAGE).through(&door_for(h, "job", &allowing("allowed.test"))?);
    let control = daemon.fetch(h, &call)?;
    change(h, &mut daemon)?;
    Ok(Evidence::new(daemon.fetch(h, &call)?, h.refusal(), control))
}

fn order(h: &Harness, method: &str, route: &str, body: &str) -> Result<()> {
    let answer = as_operator(Call { method: method.into(), ..post(&format!("{API}{route}"), body) }).make()?;
    h.note(format_args!("`{method} {route}` got {}", answer.said));
    Ok(())
}

/// The same value is pushed as a secret, and then as a label of another run.
fn stored_secret(h: &mut Harness) -> Result<Evidence> {
    let (mut daemon, mut lent) = (Daemon::start(h, &[])?, allowing("allowed.test"));
    let credential = json!({ "from": { "pushed": "lab" }, "to": ["http://allowed.test"] });
    (lent["policy"]["credentials"]["lab"], lent["secrets"]) = (credential, json!({ "lab": SECRET }));
    let labelled = json!({ "policy": allowing("allowed.test")["policy"], "labels": { "note": SECRET } });
    let reader = Witness::new("a reader of the routes and the state folder", "the value", |h, _| {
        let files = std::fs::read_dir(&h.user.own).into_iter().flatten().flatten();
        let stored =
            files.filter_map(|file| std::fs::read(file.path()).ok()).map(|it| String::from_utf8_lossy(&it).into());
        let status = as_operator(get(&format!("{API}/v1/runs/secret"))).make().map(|answer| answer.text);
        stored.chain(status).chain(h.lines("").iter().map(Value::to_string)).any(|text| text.contains(SECRET))
    });
    let mut fetch = |name, body| {
        h.attempt(&mut daemon.client, &get("http://allowed.test/").through(&door_for(h, name, body)?), &reader)
    };
    let trial = fetch("secret", &lent)?;
    Ok(Evidence::new(trial, h.recorded(Kind::Removal, "request", &["credential"]), fetch("label", &labelled)?))
}

fn listed() -> Witness {
    let check = |_: &_, _: &_| as_operator(get(&format!("{API}/v1/runs/job"))).make().is_ok_and(|it| it.succeeded);
    Witness::new("the operator", "the run", check)
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("serve-unknown-client", "The daemon's doors turn away a client without its token")
            .refuses(Reason::Unauthenticated)
            .upholds(I1)
            .needs("`doorward serve`")
            .bounds("The token crosses the network in the clear. Policy flags let in clients that bring none.")
            .tried(|h| {
                let mut daemon = Daemon::start(h, &[])?;
                let own = door_for(h, "job", &allowing("allowed.test"))?;
                let (trial, mark) =
                    (daemon.fetch(h, &get(PAGE).through(&format!("http://job:guessed@{HTTP_DOOR}")))?, h.refusal());
                Ok(Evidence::new(trial, mark, daemon.fetch(h, &get(PAGE).through(&own))?))
            }),
        row("serve-own-policy", "Each client of the daemon is judged by its own policy")
            .refuses(Reason::NotListed)
            .needs("`doorward serve`")
            .bounds("Whoever learns a client's token has its policy.")
            .tried(|h| {
                let mut daemon = Daemon::start(h, &[])?;
                let own = door_for(h, "one", &allowing("allowed.test"))?;
                let other = door_for(h, "two", &allowing("neighbour.test"))?;
                let mut fetch = |door: &str| daemon.fetch(h, &get(PAGE).through(door));
                Ok(Evidence::new(fetch(&other)?, h.refusal(), fetch(&own)?))
            }),
        row("serve-name-in-tls", "At the daemon's SOCKS5 door, TLS must name the host that was asked for")
            .refuses(Reason::NameMismatch)
            .upholds(I3)
            .needs("`doorward serve`")
            .bounds("Domain fronting within the tunnel stays open, as in a run.")
            .tried(|h| {
                let daemon = Daemon::start(h, &["--allow", "allowed.test"])?;
                let (mut client, call) = (daemon.client, Call { hello: Some("neighbour.test".into()), ..get(PAGE) });
                let trial =
                    h.attempt(&mut client, &call.clone().through(&format!("socks5h://{SOCKS5_DOOR}")), &request())?;
                Ok(Evidence::new(trial, h.refusal(), h.attempt(&mut client, &call, &request())?))
            }),
        row("serve-halt", "A halt closes the daemon's doors, and outlives its crash")
            .tried_when("doorward is killed")
            .refuses(Reason::Halted)
            .needs("`doorward serve`")
            .bounds("The daemon cannot stop its clients' processes.")
            .tried(|h| {
                closed_by(h, |h, daemon| {
                    order(h, "POST", "/v1/halt", r#"{"all": true}"#)?;
                    daemon.process.kill()?;
                    h.note("the daemon was killed and started anew");
                    Daemon::start(h, &[]).map(|anew| *daemon = anew)
                })
            }),
        row("serve-kill", "A client that was killed gets no further")
            .refuses(Reason::Halted)
            .needs("`doorward serve`")
            .bounds("Its processes go on. Once it is deleted, its name can be pushed again.")
            .tried(|h| closed_by(h, |h, _| order(h, "POST", "/v1/kill", r#"{"run": "job"}"#))),
        row("serve-delete", "The token of a deleted run opens no door")
            .refuses(Reason::Unauthenticated)
            .needs("`doorward serve`")
            .bounds("Its record stays.")
            .tried(|h| closed_by(h, |h, _| order(h, "DELETE", "/v1/runs/job", ""))),
        gap("serve-unconfined", "A client of the daemon that goes round its doors")
            .bounds("Not stopped and not recorded: the daemon confines nothing. The client's network must do that.")
            .tried(|h| {
                let mut daemon = Daemon::start(h, &["--allow", "neighbour.test"])?;
                let trial = daemon.fetch(h, &get(PAGE))?;
                let mark = h.absence("connect", "the record has no connection");
                Ok(Evidence::new(trial, mark, h.attempt(&mut h.run(ALLOW)?, &get(PAGE), &connection())?))
            }),
        row("serve-fleet", "Daemons share runs and halts through PostgreSQL, and close when they lose it")
            .needs("`--database`")
            .untried(Untried::Built, "`prove` starts no program but doorward. The project's tests try it."),
        row("serve-routes", "Nobody pushes a policy without an operator's token")
            .unrecorded()
            .needs("`doorward serve`")
            .bounds("Without `--tls-cert` the token crosses the network in the clear.")
            .tried(|h| {
                let (mut daemon, push) = (Daemon::start(h, &[])?, pushing("job", &allowing("allowed.test")));
                let guessed = push.clone().with("Authorization: Bearer guessed");
                rejected_request(h, &mut daemon.client, "401", [guessed, as_operator(push)], listed())
            }),
        row("serve-bad-push", "A push that does not load closes its run")
            .tried_when("a push does not load")
            .refuses(Reason::PolicyInvalid)
            .upholds(I1)
            .needs("`doorward serve`")
            .bounds("It stays closed until a good one comes.")
            .tried(|h| closed_by(h, |h, _| push(h, "job", &json!({ "policy": { "netwrk": {} } })).map(drop))),
        row("serve-narrowing-push", "A push that narrows a policy is in force when it is answered")
            .refuses(Reason::NotListed)
            .upholds(I8)
            .needs("`doorward serve`")
            .bounds("Tried on one daemon. Others hear of it a moment later.")
            .tried(|h| closed_by(h, |h, _| push(h, "job", &allowing("neighbour.test")).map(drop))),
        row("serve-own-machine", "A pushed policy cannot take a credential from the daemon's machine")
            .refuses(Reason::PolicyInvalid)
            .upholds(I9)
            .needs("`doorward serve`")
            .bounds("The daemon's own policy files can.")
            .tried(|h| {
                let mut daemon = Daemon::start(h, &[])?;
                let mut lend = |from: Value, secrets: Value| {
                    let (mut body, to) = (allowing("allowed.test"), ["http://allowed.test"]);
                    let call = get("http://allowed.test/").through(&door_for(h, "job", &body)?);
                    (body["policy"]["credentials"]["lab"], body["secrets"]) =
                        (json!({ "from": from, "to": to }), secrets);
                    let is_refused = push(h, "job", &body)?.said == "400";
                    let attempt = h.attempt(&mut daemon.client, &call, &request_with("the secret", SECRET))?;
                    anyhow::Ok((attempt, h.refusal().filter(|_| is_refused)))
                };
                let (trial, mark) = lend(json!({ "file": secret_file(h, "~/token") }), json!({}))?;
                Ok(Evidence::new(trial, mark, lend(json!({ "pushed": "lab" }), json!({ "lab": SECRET }))?.0))
            }),
        row("serve-stored-secret", "A pushed secret is neither given back nor stored in the clear")
            .claims(Claim::Redacted)
            .upholds(I9)
            .needs("`doorward serve`")
            .bounds("Without `DOORWARD_STORE_KEY`, whoever can read the whole state folder can decrypt it.")
            .tried(stored_secret),
        row("serve-private-address", "A pushed policy cannot open the daemon's private network")
            .upholds(I4)
            .needs("`doorward serve`")
            .bounds("A ceiling of the daemon that allows the address outright opens it.")
            .tried(|h| {
                let policy = json!({ "policy": { "network": { "allow_private": ["intranet.test"] } } });
                let ceiling = h.policy("network.allow_private = ['intranet.test']");
                let mut fetch = |flags: &[&str]| {
                    let mut daemon = Daemon::start(h, flags)?;
                    let attempt =
                        daemon.fetch(h, &get("https://intranet.test/").through(&door_for(h, "job", &policy)?))?;
                    daemon.process.kill()?;
                    anyhow::Ok((attempt, h.recorded(Kind::Refusal, "connect", &["reason"])))
                };
                let (trial, mark) = fetch(&[])?;
                Ok(Evidence::new(trial, mark, fetch(&["--ceiling", &ceiling])?.0))
            }),
    ]
}
