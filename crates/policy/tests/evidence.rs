//! `[record]` and `[telemetry]`: where they may send, and what a change of them means.

#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod common;

use common::{compile, layer};
use policy::{Ceiling, Context, Policy, compare};
use serde_json::json;

#[test]
fn a_destination_has_one_spelling_and_no_secret() {
    let document = layer("record.witness = [' SysLog', 'HTTPS://W.Test.:443', 'http://localhost:80/in']").document;
    assert_eq!(json!(document.record.witness), json!(["http://localhost/in", "https://w.test/", "syslog"]));
    assert_eq!(layer(&document.to_toml()).document, document);
    for (text, words) in [
        ("record.witness = ['w.test']", "not a URL"),
        ("record.witness = ['http://w.test/']", "needs TLS"),
        ("record.witness = ['https://me:word@w.test/']", "DOORWARD_WITNESS_URL"),
        ("record.witness = ['https://w.test/?token=1']", "DOORWARD_WITNESS_URL"),
        (r"record.witness = ['https://w.test\.other.test/']", "not a URL"),
        ("telemetry.endpoint = 'http://224.0.0.1'", "nothing may reach"),
        ("telemetry.protocol = 'grpc'", "http/protobuf"),
        ("record.require = ['ancor']", "did you mean `anchor`?"),
        ("record.sync = 'yes'", "`true` or `false`"),
        ("bundles.own.record.seal = true", "unknown key `record`"),
    ] {
        let problems = policy::load("test", text.as_bytes()).err().unwrap().to_string();
        assert!(problems.contains(words), "{text}: {problems}");
    }
}

#[test]
fn less_evidence_is_wider_and_so_is_a_new_destination() {
    let is_wider = |old, new| !compare(&compile(old), &compile(new), &Context::default()).wider.is_empty();
    for (text, adding_widens) in [
        ("record.sync = true", false),
        ("record.seal = true", false),
        ("record.require = ['anchor']", false),
        ("record.witness = ['syslog']", false),
        ("record.witness = ['https://w.test']", true),
        ("record.export = true", true),
        ("telemetry.endpoint = 'http://c.test'", true),
    ] {
        assert_eq!(
            [is_wider("", text), is_wider(text, ""), is_wider(text, text)],
            [adding_widens, true, false],
            "{text}"
        );
    }
}

#[test]
fn a_ceiling_demands_evidence_and_bounds_destinations() {
    let own = "record = { sync = false, witness = ['syslog', 'https://a.test/in'] }\ntelemetry.endpoint = 'http://localhost:4318'";
    let under = |ceilings: &[&str]| {
        let ceiling =
            |text: &&str| Ceiling::compile(layer(text), &Context::default(), |_| unreachable!()).unwrap().into();
        let context = Context { ceilings: ceilings.iter().map(ceiling).collect(), ..Context::default() };
        let policy = Policy::compile(vec![layer(own)], &context, |_| unreachable!()).unwrap();
        let (record, telemetry) = (&policy.document().record, &policy.document().telemetry);
        json!([record.syncs(), record.witness, telemetry.endpoint, policy.cuts().len()])
    };
    let (both, local) = (["https://a.test/in", "syslog"], "http://localhost:4318/");
    assert_eq!(under(&["record.sync = true"]), json!([true, both, local, 0]));
    assert_eq!(under(&["network.deny = ['a.test']"]), json!([false, ["syslog"], local, 1]));
    assert_eq!(under(&["network.allow = ['GET a.test/**']"]), json!([false, ["syslog"], null, 2]));
    assert_eq!(under(&["network.allow = ['POST a.test/in', 'localhost:4318']"]), json!([false, both, local, 0]));
    let (first, second) = ("telemetry.endpoint = 'https://first.test/'", "telemetry.endpoint = 'https://second.test/'");
    assert_eq!(under(&[first, second]), json!([false, both, "https://first.test/", 2]));
}
