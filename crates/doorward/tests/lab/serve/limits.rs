//! Limits that hold for a whole run: across nodes, restarts and crashes.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use prove::{ALLOWED, Lab, LabUser, Live, eventually};
use serde_json::{Value, json};

use super::models::{ask, pushing};
use super::{Daemon, TUNNEL, lending, node, save_authority};
use crate::models::{long_call, serve_models};
use crate::record::search::start_postgres;
use crate::{SECRET, lab};

const UPLOAD: u64 = 4_000_000;
/// What a node holds in advance, and loses when it dies.
const SHARE: u64 = UPLOAD / 16;

/// Counts the bytes that reach `allowed.test:9`.
fn serve_sink(lab: &Lab) -> Arc<AtomicU64> {
    let arrived = Arc::new(AtomicU64::new(0));
    let counter = arrived.clone();
    lab.serve(ALLOWED, 9, move |mut peer| {
        let mut buffer = [0; 16_384];
        while let count @ 1.. = peer.read(&mut buffer)? {
            counter.fetch_add(count as u64, Relaxed);
        }
        Ok(())
    });
    arrived
}

fn uploading() -> Value {
    json!({ "policy": { "network": { "allow": ["allowed.test:9"] }, "limits": { "upload": format!("{UPLOAD} B") } } })
}

/// Sends so many bytes to the sink. Returns the reason, if the tunnel is refused.
fn upload(node: &Daemon, login: &str, bytes: u64) -> String {
    let sending = format!("peer = tunnel({}, '{login}', 'allowed.test:9')", node.port + 1);
    let script = format!("{TUNNEL}\n{sending}\nprint(peer) if type(peer) is str else peer.sendall(bytes({bytes}))");
    node.user.write("~/upload.py", script);
    node.user.execute("python3 ~/upload.py").out.trim().into()
}

/// Through each of three nodes, uploads and calls a model until its input ends. It is slow until `~/hurry` exists.
fn start_load(user: &LabUser, uploader: &str, spender: &str) -> Live {
    let script = format!(
        r#"{TUNNEL}
import os, subprocess, sys, threading, time
hurries = lambda: os.path.exists(os.path.expanduser("~/hurry"))
def upload(port):
    for _ in range(20000):
        try:
            with tunnel(port, "{uploader}", "allowed.test:9") as peer: peer.sendall(bytes(100000 if hurries() else 1000))
        except (OSError, TypeError): pass
        time.sleep(0.1)
def spend(port):
    for _ in range(2000):
        subprocess.run(rf"curl -so /dev/null -m 9 --cacert ~/ca.pem -x http://{spender}@127.0.0.1:{{port}} " + sys.argv[1], shell=True)
        time.sleep(0.05 if hurries() else 2)
for port in (7011, 7021, 7031):
    for work in (upload, spend): threading.Thread(target=work, args=(port,), daemon=True).start()
sys.stdin.read(); os._exit(0)"#
    );
    user.write("~/load.py", script);
    user.write("~/call", long_call());
    user.start("exec python3 ~/load.py \"$(cat ~/call)\"")
}

#[test]
fn with_a_node_killed_and_the_database_stopped_limits_hold_and_a_reader_has_every_line_once() {
    lab(|lab, user| {
        serve_models(lab);
        let (arrived, database) = (serve_sink(lab), start_postgres(lab, user));
        let [one, two, three] = [1, 2, 3].map(|number| node(user, number));
        save_authority(&one);
        let uploader = one.login("uploader", &uploading());
        // That is 100 calls.
        let spender = one.login("spender", &pushing("budgets.all = { cost = '$2', per = 'month' }"));
        let mut load = start_load(user, &uploader, &spender);
        let (mut cursor, mut seen) = (String::new(), BTreeMap::<String, Vec<u64>>::new());
        let mut read = |node: &Daemon| {
            let events = node.events(&mut cursor, 97);
            for event in &events {
                seen.entry(event["run"].as_str().unwrap().into()).or_default().push(event["seq"].as_u64().unwrap());
            }
            events.len()
        };
        let mut read_while_it_goes_on = |nodes: [&Daemon; 2]| {
            let before = (arrived.load(Relaxed), lab.requests().len());
            eventually(|| {
                nodes.into_iter().for_each(|node| _ = read(node));
                arrived.load(Relaxed) > before.0 + 20_000 && lab.requests().len() > before.1 + 2
            });
        };

        read_while_it_goes_on([&one, &two]);
        two.end("KILL");
        read_while_it_goes_on([&one, &three]);
        let postgres = format!("{0} $(cat /proc/{0}/task/{0}/children)", database.id());
        user.outside(&format!("kill -STOP {postgres}"));
        user.write("~/hurry", "");
        eventually(|| [&one, &three].iter().all(|node| node.outcome(&spender) == "403 record-unavailable"));
        user.outside(&format!("kill -CONT {postgres}"));
        let two = node(user, 2);
        // In steps, since a busy machine takes long for them all.
        [20, 40, 60, 80].into_iter().for_each(|calls| eventually(|| lab.requests().len() >= calls));
        for node in [&one, &two, &three] {
            eventually(|| node.call("GET", "/healthz", &Value::Null).0 == 200);
            eventually(|| (read(node), ask(node, &spender)).1 == "403 budget-spent");
            eventually(|| (read(node), upload(node, &uploader, 1000)).1 == "limit-reached");
        }
        load.finish();
        let (sent, calls) = (arrived.load(Relaxed), lab.requests().iter().filter(|it| it.method == "POST").count());
        assert!((UPLOAD - 4 * SHARE..=UPLOAD).contains(&sent), "{sent}");
        // The killed node loses a call under way, and its share for two more.
        assert!((96..=101).contains(&calls), "{calls}");

        // Every line that any node wrote is on its own disk.
        one.delete("uploader");
        one.delete("spender");
        let written = || {
            let counts = user.outside("wc -l ~/node-*/runs/*/record.jsonl | grep record");
            let mut written = BTreeMap::new();
            for (count, path) in counts.lines().filter_map(|line| line.trim().split_once(' ')) {
                written.insert(path.rsplit('/').nth(1).unwrap().to_owned(), count.parse::<usize>().unwrap());
            }
            written
        };
        eventually(|| three.all_events().len() == written().values().sum::<usize>());
        while read(&two) > 0 {}
        assert_eq!(BTreeMap::from_iter(seen.iter().map(|(chain, lines)| (chain.clone(), lines.len()))), written());
        assert!(seen.values().all(|lines| lines.windows(2).all(|pair| pair[0] + 1 == pair[1])));
    });
}

#[test]
fn an_upload_limit_outlasts_a_restart_and_a_crash() {
    lab(|lab, user| {
        let (arrived, mut daemon) = (serve_sink(lab), Daemon::start(user, ""));
        let login = daemon.login("job", &uploading());

        for (round, signal) in [(1, "TERM"), (2, "KILL")] {
            upload(&daemon, &login, 1_000_000);
            eventually(|| arrived.load(Relaxed) == round * 1_000_000);
            daemon.end(signal);
            daemon = Daemon::start(user, "");
        }
        upload(&daemon, &login, UPLOAD);
        eventually(|| upload(&daemon, &login, 1000) == "limit-reached");
        daemon.end("TERM");
        eventually(|| (UPLOAD - SHARE..=UPLOAD).contains(&arrived.load(Relaxed)));
    });
}

#[test]
fn untrusted_content_and_a_burst_of_refusals_count_on_every_node_and_after_a_crash() {
    lab(|lab, user| {
        let _database = start_postgres(lab, user);
        for number in [1, 2] {
            let baseline = "kill = { on = ['refusal-burst'], burst = 6, burst_within = '1h' }";
            user.write(&format!("~/node-{number}/policy.toml"), baseline);
        }
        let (one, two) = (node(user, 1), node(user, 2));
        let mut push = lending(SECRET);
        push["policy"]["network"]["allow"] = json!(["allowed.test", "neighbour.test"]);
        push["policy"]["guard"] = json!({ "after_untrusted": "deny" });
        let [reader, control, prober] = ["reader", "control", "prober"].map(|name| one.login(name, &push));
        save_authority(&one);
        let write = |node: &Daemon, login: &str| node.probe(login, "--cacert ~/ca.pem -d x https://allowed.test/");
        assert_eq!(write(&two, &control), "200");
        assert_eq!(one.probe(&reader, "http://neighbour.test/"), "200");
        assert_eq!(write(&two, &reader), "403 untrusted-origin");
        for node in [&one, &two, &one, &two] {
            assert_eq!(node.probe(&prober, "http://denied.test/"), "403 not-listed");
        }
        eventually(|| [&one, &two].iter().all(|node| node.get("/v1/runs/prober")["refusals"][0]["count"] == 4));
        one.end("KILL");
        two.end("KILL");

        let (one, two) = (node(user, 1), node(user, 2));
        assert_eq!([write(&one, &reader), write(&two, &reader)], ["403 untrusted-origin"; 2]);
        assert_eq!([one.probe(&prober, "http://denied.test/"), two.outcome(&prober)], ["403 not-listed", "200"]);
        two.probe(&prober, "http://denied.test/");
        eventually(|| one.get("/v1/runs/prober")["state"] == "killed");
    });
}

#[test]
fn teams_that_push_a_budget_of_one_name_do_not_share_it() {
    lab(|lab, user| {
        serve_models(lab);
        let daemon = Daemon::start(user, "");
        save_authority(&daemon);
        let login = |team: &str, name: &str| {
            let mut push = pushing("budgets.all = { cost = '$0.02', per = 'month' }");
            push["labels"] = json!({ "team": team });
            daemon.acting_as(&format!("{name} --role operator --label team={team}")).login(name, &push)
        };
        let logins = [login("web", "first"), login("web", "second"), login("data", "third")];
        assert_eq!(logins.map(|login| ask(&daemon, &login)), ["200", "403 budget-spent", "200"]);
    });
}

#[test]
fn a_kill_and_a_halt_while_the_database_is_down_hold_when_it_is_back() {
    lab(|lab, user| {
        let mut database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        let logins =
            ["here", "elsewhere", "halted", "control"].map(|name| two.login(name, &super::labelled(json!({}))));
        eventually(|| one.get("/v1/runs").as_array().unwrap().len() == 4);
        assert_eq!([one.outcome(&logins[0]), two.outcome(&logins[1])], ["200"; 2]);
        user.outside(&format!("kill -INT {}", database.id()));
        database.finish();
        eventually(|| one.call("GET", "/healthz", &Value::Null).0 == 503);
        for (route, run) in [("/v1/kill", "here"), ("/v1/kill", "elsewhere"), ("/v1/halt", "halted")] {
            one.is_refused("POST", route, &json!({ "run": run }), (503, "it holds on this node"));
        }
        let _database = start_postgres(lab, user);
        eventually(|| {
            logins.each_ref().map(|login| two.outcome(login)) == ["403 halted", "403 halted", "403 halted", "200"]
        });
    });
}
