//! The daemon, as an orchestrator and its clients use it.

mod control;
mod deploy;
mod doors;
mod fleet_data;
mod limits;
mod models;
mod nodes;
mod oidc;
mod operating;
mod pushes;
mod rotation;
mod routes;
mod same_life;
mod secrets;
mod tokens;

use prove::{LabUser, Live, PROBE, eventually};
use serde_json::{Value, json};

pub(crate) use self::nodes::node;

pub(crate) const TOKEN: &str = "dummy-operator-token-0123456789abcdef";
const DOORS: [&str; 2] = ["socks5h", "http"];

pub(crate) struct Daemon {
    caller: Caller,
    process: Live,
}

/// Calls a daemon's routes with one token.
pub(crate) struct Caller {
    pub user: LabUser,
    /// Of SOCKS5. HTTP and the routes have the next two.
    pub port: u16,
}

impl std::ops::Deref for Daemon {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}

/// Python with `tunnel(port, login, target)`, which gives a socket through the HTTP door, or the refusal's reason.
const TUNNEL: &str = r#"
import base64, re, socket
def tunnel(port, login, target="allowed.test:22"):
    peer = socket.create_connection(("127.0.0.1", port), 20)
    header = f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n" if login else ""
    peer.sendall(f"CONNECT {target} HTTP/1.1\r\n{header}\r\n".encode())
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += peer.recv(1) or b"\r\n\r\n"
    return peer if b" 200 " in head else re.search(rb"doorward-refusal: (\S+)", head)[1].decode()
"#;

impl Daemon {
    pub(crate) fn start(user: &LabUser, flags: &str) -> Self {
        Self::start_at(user, 7000, "", flags)
    }

    /// `before` runs in its shell. Its log goes to `~/log-PORT`.
    fn start_at(user: &LabUser, port: u16, before: &str, flags: &str) -> Self {
        let mut user = user.clone();
        user.env.entry("DOORWARD_API_TOKEN".into()).or_insert(TOKEN.into());
        let (http, api) = (port + 1, port + 2);
        let process = user.start(&format!(
            "{before}\nexec doorward serve --socks {port} --http {http} --api {api} {flags} 2>> ~/log-{port}"
        ));
        let mut daemon = Self { caller: Caller { user, port }, process };
        eventually(|| {
            assert!(!daemon.process.has_ended(), "{}", daemon.log());
            daemon.call("GET", "/healthz", &Value::Null).0 == 200
        });
        daemon
    }

    pub(crate) fn process(&self) -> &Live {
        &self.process
    }

    fn signal(&self, name: &str) {
        self.user.outside(&format!("kill -{name} {}", self.process.id()));
    }

    /// Returns its status.
    pub(crate) fn end(mut self, signal: &str) -> i32 {
        self.signal(signal);
        self.process.finish()
    }
}

impl Caller {
    fn with_token(&self, token: &str) -> Self {
        let mut user = self.user.clone();
        user.set("DOORWARD_API_TOKEN", token);
        Self { user, port: self.port }
    }

    /// With a new token. `flags` are those of `token create`, with its name.
    pub(crate) fn acting_as(&self, flags: &str) -> Self {
        self.with_token(&self.user.ok(&format!("token create {flags}")))
    }

    fn token(&self) -> &str {
        &self.user.env["DOORWARD_API_TOKEN"]
    }

    /// Its status, and its error's text.
    #[track_caller]
    pub(crate) fn is_refused(&self, method: &str, path: &str, body: &Value, (wanted, why): (u16, &str)) {
        let (status, answer) = self.call(method, path, body);
        assert!(status == wanted && answer.to_string().contains(why), "{method} {path}: {status} {answer}");
    }

    /// The events behind a cursor, which it moves on.
    fn events(&self, cursor: &mut String, limit: usize) -> Vec<Value> {
        let mut answer = self.get(&format!("'/v1/events?after={cursor}&limit={limit}'"));
        *cursor = answer["next"].as_str().unwrap().into();
        serde_json::from_value(answer["events"].take()).unwrap()
    }

    fn all_events(&self) -> Vec<Value> {
        self.events(&mut String::new(), 10_000)
    }

    fn log(&self) -> String {
        self.user.read(&format!("~/log-{}", self.port)).unwrap_or_default()
    }

    fn curl(&self, path: &str) -> String {
        format!(
            "curl -s -m 60 -H \"Authorization: Bearer $DOORWARD_API_TOKEN\" http://127.0.0.1:{}{path}",
            self.port + 2
        )
    }

    /// The status, and the answer: as a text if it is no JSON. A body that is a text is sent as it is.
    fn call(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let file = format!("~/body-{:?}", std::thread::current().id()).replace(['(', ')'], "");
        self.user.write(&file, body.as_str().map_or_else(|| body.to_string(), str::to_owned));
        let data = if body.is_null() { String::new() } else { format!("--json @- < {file}") };
        let out = self.user.execute(&format!("{} -w '%{{http_code}}' -X {method} {data}", self.curl(path))).out;
        let (text, status) = out.split_at(out.len() - 3);
        (status.parse().unwrap(), serde_json::from_str(text).unwrap_or_else(|_| text.into()))
    }

    #[track_caller]
    pub(crate) fn ok(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, answer) = self.call(method, path, body);
        assert_eq!(status, 200, "{method} {path}: {answer}\n{}", self.log());
        answer
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.ok("GET", path, &Value::Null)
    }

    #[track_caller]
    fn delete(&self, name: &str) -> Value {
        self.ok("DELETE", &format!("/v1/runs/{name}"), &Value::Null)
    }

    #[track_caller]
    pub(crate) fn push(&self, name: &str, body: &Value) -> Value {
        self.ok("PUT", &format!("/v1/runs/{name}"), body)
    }

    /// Pushes, and returns the run's `NAME:TOKEN`.
    #[track_caller]
    pub(crate) fn login(&self, name: &str, body: &Value) -> String {
        format!("{name}:{}", self.push(name, body)["token"].as_str().unwrap())
    }

    pub(crate) fn proxy(&self, door: &str, login: &str) -> String {
        let at = if login.is_empty() { "" } else { "@" };
        format!("-x {door}://{login}{at}127.0.0.1:{}", self.port + u16::from(door == "http"))
    }

    /// Such as `200` or `403 not-listed`, through the HTTP door.
    pub(crate) fn probe(&self, login: &str, url: &str) -> String {
        self.user.execute(&format!("{PROBE} {} {url}", self.proxy("http", login))).out
    }

    /// What becomes of a plain request to `allowed.test`.
    pub(crate) fn outcome(&self, login: &str) -> String {
        self.probe(login, "http://allowed.test/")
    }

    /// A tunnel to the lab's banner, which says `echoed` or `cut` for each line that it is sent.
    fn hold_tunnel(&self, login: &str) -> Tunnel {
        self.user.write(
            "~/hold.py",
            format!(
                r#"{TUNNEL}
import sys
peer = tunnel(int(sys.argv[1]), sys.argv[2]); peer.recv(99); print("open;", flush=True)
for line in sys.stdin:
    try: peer.sendall(b"x"); print("echoed;" if peer.recv(1) else "cut;", flush=True)
    except OSError: print("cut;", flush=True)"#
            ),
        );
        let mut live = self.user.start(&format!("exec python3 ~/hold.py {} '{login}'", self.port + 1));
        assert_eq!(live.until(";"), "open");
        Tunnel(live)
    }

    /// The lines of one kind in all chains of a run.
    fn lines(&self, name: &str, kind: &str) -> Vec<Value> {
        let text = self.user.outside(&format!("{} -f", self.curl(&format!("/v1/runs/{name}/record"))));
        text.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|line| line["kind"] == kind)
            .collect()
    }

    fn last_refusal(&self, name: &str) -> Value {
        let refusals = self.get(&format!("/v1/runs/{name}"))["refusals"].clone();
        refusals.as_array().unwrap().last().cloned().unwrap_or_default()
    }
}

struct Tunnel(Live);

impl Tunnel {
    fn is_open(&mut self) -> bool {
        self.0.send("");
        self.0.until(";") == "echoed"
    }
}

fn allowing(rules: &[&str]) -> Value {
    json!({ "policy": { "version": 1, "network": { "allow": rules } } })
}

pub(crate) fn labelled(labels: Value) -> Value {
    json!({ "policy": allowing(&["allowed.test", "allowed.test:22"])["policy"], "labels": labels })
}

/// A push that gives `secret` to requests for `allowed.test`.
fn lending(secret: &str) -> Value {
    let credential = json!({ "from": { "pushed": "key" }, "to": ["allowed.test"], "placeholder": "LAB_TOKEN" });
    let policy = json!({ "network": { "allow": ["allowed.test"] }, "credentials": { "lab": credential } });
    json!({ "policy": policy, "secrets": { "key": secret } })
}

/// The `Authorization` with which a client's request reaches the origin, trusting the certificate in `~/ca.pem`.
fn authorization_seen(lab: &prove::Lab, daemon: &Daemon, login: &str) -> String {
    lab.forget();
    daemon
        .user
        .outside(&format!("curl -sSf --cacert ~/ca.pem {} https://allowed.test/", daemon.proxy("socks5h", login)));
    lab.requests()[0].header("authorization").unwrap_or_default()
}

fn save_authority(daemon: &Daemon) {
    daemon.user.outside(&format!("{} -f > ~/ca.pem", daemon.curl("/v1/ca.pem")));
}
