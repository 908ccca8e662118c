//! What scripts may rely on, one promise a line. A renewal adds lines, and never takes one away.

use std::collections::BTreeSet;

use policy::Reason;
use prove::LabUser;
use serde_json::Value;

use super::assert_current;
use super::references::keys;
use crate::help::Help;
use crate::manual::{MCP_CALL, question};
use crate::prove::words::checkout;
use crate::{keyed, lab};

type Promises = BTreeSet<String>;

fn broken<'a>(stored: &'a str, today: &Promises) -> Vec<&'a str> {
    stored.lines().filter(|promise| !today.contains(*promise)).collect()
}

#[track_caller]
fn assert_kept(subject: &str, today: &Promises) {
    let file = format!("crates/doorward/tests/snapshots/{subject}.txt");
    let stored = std::fs::read_to_string(checkout().join(&file)).unwrap();
    let broken = broken(&stored, today);
    assert!(
        broken.is_empty(),
        "Users' scripts may rely on these, which are gone or have changed:\n    {}\n\
         Bring them back. If the break is meant, delete those lines from {file}, and say why in the commit.",
        broken.join("\n    ")
    );
    assert_current(&file, &String::from_iter(today.iter().map(|promise| format!("{promise}\n"))));
}

#[test]
fn a_renamed_or_retyped_field_is_a_broken_promise_and_a_new_one_is_not() {
    let of = |json: &str| Promises::from_iter(fields("ps: ", &serde_json::from_str(json).unwrap()));
    let stored = Vec::from_iter(of(r#"[{"run": "a", "generation": 1}]"#)).join("\n");
    assert_eq!(broken(&stored, &of(r#"[{"run": "b", "generation": 2, "more": true}]"#)), [""; 0]);
    assert_eq!(
        broken(&stored, &of(r#"[{"id": "a", "generation": "1"}]"#)),
        ["ps: [].generation number", "ps: [].run string"]
    );
}

#[test]
fn commands_and_flags() {
    let mut today = Promises::new();
    for help in Help::all() {
        // What a value is called is no promise.
        let flags =
            help.flags().map(|flag| flag.split_once(' ').map_or(flag.into(), |(flag, _)| format!("{flag} VALUE")));
        today.extend(
            flags.filter(|flag| !["-h", "--help"].contains(&flag.as_str())).map(|flag| format!("{} {flag}", help.path)),
        );
        today.insert(help.path);
    }
    assert_kept("commands", &today);
}

#[test]
fn exit_statuses() {
    lab(|_, user| {
        user.write("narrow.toml", "limits.duration = '1ms'");
        user.write("wide.toml", "network.allow = ['allowed.test']");
        user.write("holds.toml", "policy = 'wide.toml'\nexpect.allow = ['allowed.test']");
        user.write("fails.toml", "policy = 'wide.toml'\nexpect.deny = ['allowed.test']");
        user.write("sse.json", r#"{"mcpServers": {"old": {"type": "sse", "url": "https://allowed.test/"}}}"#);
        user.outside("doorward run -- true; doorward log --json > sealed.jsonl");
        user.outside("head -3 sealed.jsonl > open.jsonl; sed 3d sealed.jsonl > cut.jsonl; rm -r $DOORWARD_HOME");
        let today = [
            "run -- sh -c 'exit 7'",
            "run -- sh -c 'kill -TERM $$'",
            "run --policy narrow.toml -- sleep 100",
            "run --policy missing.toml -- true",
            "run --unknown -- true",
            "run -- ./wide.toml",
            "run -- missing",
            "check --allow allowed.test allowed.test",
            "check allowed.test",
            "check --ask allowed.test",
            "check --unknown",
            "policy validate wide.toml",
            "policy validate holds.toml",
            "policy diff wide.toml narrow.toml",
            "policy diff narrow.toml wide.toml",
            "policy test holds.toml",
            "policy test fails.toml",
            "verify sealed.jsonl",
            "verify cut.jsonl",
            "verify open.jsonl",
            "verify missing.jsonl",
            "mcp wrap sse.json",
            "mcp --name files --policy missing.toml -- true",
            "doctor",
            "--version",
            "drift",
        ]
        .map(|words| match user.doorward(words).status {
            signal @ ..0 => format!("doorward {words}: signal {}", -signal),
            status => format!("doorward {words}: {status}"),
        });
        assert_kept("statuses", &today.into());
    });
}

/// The way to each value, and its type. What a user or the machine names is not looked into.
fn fields(path: &str, value: &Value) -> Vec<String> {
    let is_opaque = [".labels", ".document", ".planned", ".achieved", "$.models", ".programs"]
        .iter()
        .any(|key| path.ends_with(key));
    let (kind, below) = match value {
        Value::Object(_) if is_opaque => ("object", Vec::new()),
        Value::Object(all) => {
            ("object", all.iter().flat_map(|(key, it)| fields(&format!("{path}.{key}"), it)).collect())
        }
        Value::Array(all) => ("array", all.iter().flat_map(|it| fields(&format!("{path}[]"), it)).collect()),
        Value::String(_) => ("string", Vec::new()),
        Value::Number(_) => ("number", Vec::new()),
        Value::Bool(_) => ("boolean", Vec::new()),
        Value::Null => ("null", Vec::new()),
    };
    [format!("{path} {kind}")].into_iter().chain(below).collect()
}

fn printed(user: &LabUser, name: &str, words: &str) -> Vec<String> {
    let done = user.doorward(&format!("{name} {words}"));
    fields(&format!("{name}: $"), &serde_json::from_str(&done.out).map_err(|_| &done).unwrap())
}

#[test]
fn json_fields() {
    lab(|lab, user| {
        let flags = keyed(user, "[[when]]\nlabels.user = '*'\nnetwork.ask = ['GET denied.test/**']");
        let mut live = user.shell(&format!("--name job {flags}"));
        assert_eq!([live.probe("https://allowed.test/"), live.probe("https://v6.test/")], ["200", "403 not-listed"]);
        live.send("curl -s 'http://denied.test/a?b'; echo '<done>'");
        let id = question(user);
        user.write("other.toml", "network.allow = ['v6.test']");
        let mut today = Promises::new();
        for (name, words) in [
            ("approvals", "--json"),
            ("status", "--json job"),
            ("ps", "--json"),
            ("check", "--json --allow allowed.test allowed.test"),
            ("check", "--json allowed.test"),
            ("policy diff", "--json ~/policy.toml other.toml"),
            ("policy show", "--json --allow allowed.test"),
        ] {
            today.extend(printed(user, name, words));
        }
        user.ok(&format!("approve {id}"));
        live.until("<done>");
        today.extend(fields("STATUS.json: $", &serde_json::from_str(&live.ask("cat $DOORWARD_STATUS")).unwrap()));
        user.outside("doorward halt --run job; doorward kill job; doorward evidence seal job -o job.zip");
        live.finish();
        user.write("server.py", include_str!("../../fixtures/format-1/user/project/server.py"));
        user.outside(&format!("{MCP_CALL} | doorward mcp --name notes -- python3 server.py"));
        user.write("asks.toml", "tools.ask = ['asked/search']");
        let waiting = user.outside(&format!(
            "( {MCP_CALL}; for _ in $(seq 600); do doorward approvals --json > asked
               grep -q search asked && break; sleep 0.1; done ) | doorward mcp --name asked --policy asks.toml -- python3 server.py > /dev/null
             cat asked"
        ));
        today.extend(fields("approvals, of a tool: $", &serde_json::from_str(&waiting).unwrap()));
        for line in user.outside("doorward log job --json; doorward log notes --json").lines() {
            let line: Value = serde_json::from_str(line).unwrap();
            today.extend(fields(&format!("log, {}: $", line["kind"].as_str().unwrap()), &line));
        }
        user.set("DOORWARD_EXPORT_URL", "https://neighbour.test/store");
        for (name, words) in [("verify", "--json"), ("verify", "--json job.zip"), ("evidence export", "job.zip")] {
            today.extend(printed(user, name, words));
        }
        today.extend(user.ok("log --csv").lines().next().map(|head| format!("log --csv: {head}")));
        user.outside("doorward log job --json | sed 3d > cut.jsonl; doorward log prune --keep 1");
        today.extend([printed(user, "verify", "--json cut.jsonl"), printed(user, "verify", "--json")].concat());
        crate::models::serve_models(lab);
        let policy = format!("{}record.transcript = true\nlimits = {{ cost = 1, tokens = 9 }}", crate::models::POLICY);
        let mut live = user.shell(&user.policy(&policy));
        live.probe(&crate::models::call());
        today.extend(
            ["status", "usage", "transcript", "report"].into_iter().flat_map(|name| printed(user, name, "--json")),
        );
        today.extend(fields("log, model: $", &user.records("model")[0]));
        today.extend(user.ok("usage --csv").lines().next().map(|head| format!("usage --csv: {head}")));
        live.finish();
        user.outside("git init -q; git commit -q --allow-empty -m first");
        user.inside("", "touch new; git commit -q --allow-empty -m second");
        today.extend(["diff", "home"].into_iter().flat_map(|name| printed(user, name, "--json")));
        // Which of these are null depends on the machine.
        let by_machine = [printed(user, "doctor", "--json"), printed(user, "prove", "--json --row network.lookups")];
        today.extend(by_machine.concat().iter().map(|field| field.rsplit_once(' ').unwrap().0.to_owned()));
        assert_kept("json", &today);
    });
}

#[test]
fn policy_keys_bundles_and_reasons() {
    lab(|_, user| {
        let schema: Value = serde_json::from_str(&user.ok("policy schema")).unwrap();
        let mut today = Promises::from_iter(Reason::ALL.iter().map(|reason| format!("reason {reason}")));
        today.extend(user.ok("bundles").lines().map(|line| format!("bundle {}", line.split(' ').next().unwrap())));
        // A `[[when]]` has the same keys as the top.
        for (key, schema) in
            keys("", &schema).into_iter().filter(|(key, _)| !key.starts_with(".when[].") || key.ends_with("labels"))
        {
            let words = [&schema["enum"], &schema["items"]["enum"]].into_iter().filter_map(Value::as_array).flatten();
            today.extend(words.map(|word| format!("key {} = {word}", &key[1..])).chain([format!("key {}", &key[1..])]));
        }
        assert_kept("policy", &today);
    });
}

/// The way to each field that an OpenAPI node describes, with its type and its words.
fn described(api: &Value, path: &str, node: &Value, found: &mut Promises) {
    let same =
        [node["$ref"].as_str().map(|to| api.pointer(&to[1..]).unwrap()), node.get("schema")].into_iter().flatten();
    let parts = ["allOf", "anyOf"].into_iter().flat_map(|key| node[key].as_array().into_iter().flatten());
    same.chain(parts).for_each(|node| described(api, path, node, found));
    for (kind, content) in node["content"].as_object().into_iter().flatten() {
        found.insert(format!("{path} as {kind}"));
        described(api, path, content, found);
    }
    for (key, field) in node["properties"].as_object().into_iter().flatten() {
        let is_required = node["required"].as_array().is_some_and(|required| required.contains(&key.as_str().into()));
        described(api, &format!("{path}.{key}{}", if is_required { "" } else { "?" }), field, found);
    }
    node.get("items").inspect(|items| described(api, &format!("{path}[]"), items, found));
    found.extend(node.get("type").map(|kind| format!("{path} {}", kind.to_string().replace('"', ""))));
    found.extend(
        node["enum"].as_array().into_iter().flatten().chain(node.get("const")).map(|word| format!("{path} = {word}")),
    );
}

/// The daemon's own tests hold it to this description.
#[test]
fn routes() {
    let api: Value = serde_saphyr::from_str(include_str!("../../../../daemon/openapi.yaml")).unwrap();
    let mut today = Promises::new();
    described(&api, "any failure: $", &api["components"]["schemas"]["Failure"], &mut today);
    for (path, methods) in api["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters") {
            let route = format!("{path} {}", method.to_uppercase());
            described(&api, &format!("{route} takes: $"), &operation["requestBody"], &mut today);
            for (status, response) in operation["responses"].as_object().unwrap() {
                today.insert(format!("{route} {status}"));
                if status.starts_with('2') {
                    described(&api, &format!("{route} {status}: $"), response, &mut today);
                }
            }
        }
    }
    assert_kept("routes", &today);
}
