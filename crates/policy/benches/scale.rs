//! How loading, deciding and comparing grow with the number of rules.

#![expect(clippy::unwrap_used, reason = "in a benchmark, a panic is the report")]

use std::hint::black_box;
use std::io::Write;
use std::time::Instant;

use policy::{Case, Context, Floor, Layer, Policy, compare};

/// Names, wildcards, blocks and paths in equal parts.
fn text(rules: std::ops::Range<usize>) -> String {
    let rule = |n: usize| match n % 4 {
        0 => format!("host{n}.example.com"),
        1 => format!("*.team{n}.example.org:8443"),
        2 => format!("{}.{}.{}.0/24:22", 20 + n / 65_536, n / 256 % 256, n % 256),
        _ => format!("GET,HEAD api{}.example.net/v1/thing{n}/**", n % 40),
    };
    format!("network.allow = {:#?}", Vec::from_iter(rules.map(rule)))
}

fn load(text: &str) -> Policy {
    let layer = Layer { name: "bench".into(), document: policy::load("bench", text.as_bytes()).unwrap().document };
    let policy = Policy::compile(vec![layer], &Context::default(), |_| unreachable!()).unwrap();
    black_box(policy.digest());
    policy
}

/// The median of five rounds.
fn seconds<T>(mut work: impl FnMut() -> T) -> f64 {
    let mut rounds = [(); 5].map(|()| {
        let began = Instant::now();
        let _kept = black_box(work());
        began.elapsed().as_secs_f64()
    });
    rounds.sort_by(f64::total_cmp);
    rounds[2]
}

fn main() -> std::io::Result<()> {
    let (out, many) = (&mut std::io::stdout(), text(0..100_000));
    writeln!(out, "load 100,000 rules: {:.3} s", seconds(|| load(&many)))?;

    let cases = [
        "host4.example.com",
        "a.b.team5.example.org:8443",
        "20.0.6.9:22",
        "GET api7.example.net/v1/thing7/x",
        "other.example.com",
    ];
    let (cases, floor) = (cases.map(|case| Case::parse(case, None).unwrap()), Floor::default());
    let [few, many] = [load(&text(0..10)), load(&many)].map(|policy| {
        seconds(|| cases.iter().cycle().take(100_000).for_each(|case| _ = black_box(case.judge(&policy, &floor)))) * 1e4
    });
    writeln!(out, "decide: {few:.0} ns with 10 rules, {many:.0} ns with 100,000, ratio {:.2}", many / few)?;

    let (old, new) = (load(&text(0..1000)), load(&text(500..1500)));
    writeln!(out, "compare two policies of 1,000 rules: {:.3} s", seconds(|| compare(&old, &new, &Context::default())))
}
