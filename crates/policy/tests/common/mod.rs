//! A small world of hosts, ports and paths, in which random rules and questions often meet.

#![allow(dead_code, reason = "each test file uses its own part")]

use policy::{Case, Floor, Layer, Policy, Reason, Verdict};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

pub(crate) fn layer(text: &str) -> Layer {
    Layer {
        name: "test".into(),
        document: policy::load("test", text.as_bytes()).map_err(|error| error.to_string()).unwrap().document,
    }
}

pub(crate) fn compile(text: &str) -> Policy {
    Policy::compile(vec![layer(text)], &policy::Context::default(), |name| {
        Err(policy::UserError::unknown("bundle", name, &[]))
    })
    .unwrap()
}

/// `case` is written as `check` takes it, with any resolved address after an `=`.
pub(crate) fn judge(policy: &Policy, case: &str) -> (Verdict, Option<Reason>) {
    let (case, resolved) = case.split_once(" = ").map_or((case, None), |(case, address)| (case, address.parse().ok()));
    let decision = Case::parse(case, resolved).unwrap().judge(policy, &Floor::default());
    (decision.verdict, decision.reason)
}

pub(crate) fn rule() -> impl Strategy<Value = String> {
    let methods = select(&["", "", "", "GET ", "GET,POST ", "DELETE "][..]);
    let hosts = select(
        &[
            "a.test",
            "*.a.test",
            "x.a.test",
            "*.x.a.test",
            "y.*.a.test",
            "x*.a.test",
            "*y.a.test",
            "xy*yx.a.test",
            "*.*x.a.test",
            "b.test",
            "8.8.8.0/24",
            "8.8.8.0/25",
            "8.8.8.128/25",
            "8.8.8.8",
            "10.0.0.0/8",
            "0.0.0.0/0",
        ][..],
    );
    let paths = select(&["", "", "", "", "/v1/**", "/v1/*", "/v1/*/x", "/**/x", "/v*", "/v1/a"][..]);
    (methods, hosts, select(&["", "", ":443", ":22", ":*"][..]), paths)
        .prop_map(|(methods, host, port, path)| format!("{methods}{host}{port}{path}"))
}

/// The rules of `allow`, `ask` and `deny`, and `unlisted`.
#[derive(Clone, Debug)]
pub(crate) struct Lists(pub [Vec<String>; 3], pub &'static str);

impl Lists {
    pub(crate) fn text(&self) -> String {
        let Self([allow, ask, deny], unlisted) = self;
        format!("[network]\nallow = {allow:?}\nask = {ask:?}\ndeny = {deny:?}\nunlisted = {unlisted:?}\n")
    }
}

pub(crate) fn lists() -> impl Strategy<Value = Lists> {
    let rules = |most| prop::collection::vec(rule(), 0..most);
    (rules(6), rules(2), rules(3), select(&["deny", "deny", "deny", "ask", "allow"][..]))
        .prop_map(|(allow, ask, deny, unlisted)| Lists([allow, ask, deny], unlisted))
}

pub(crate) fn place() -> impl Strategy<Value = String> {
    let hosts = select(
        &[
            "a.test",
            "x.a.test",
            "y.a.test",
            "y.x.a.test",
            "xy.a.test",
            "xyx.a.test",
            "xyyx.a.test",
            "y.xy.a.test",
            "z.y.x.a.test",
            "xa.test",
            "b.test",
            "8.8.8.8",
            "8.8.8.9",
            "8.8.8.200",
            "9.9.9.9",
            "10.1.1.1",
        ][..],
    );
    (hosts, select(&[80, 443, 22, 99][..])).prop_map(|(host, port)| format!("{host}:{port}"))
}

pub(crate) fn request() -> impl Strategy<Value = String> {
    let paths = select(&["/", "/v1", "/v1/", "/v1/a", "/v1/a/x", "/v1/a/b/x", "/v2", "/x", "/v1/ax"][..]);
    (select(&["GET", "POST", "DELETE", "PUT"][..]), place(), paths)
        .prop_map(|(method, place, path)| format!("{method} https://{place}{path}"))
}
