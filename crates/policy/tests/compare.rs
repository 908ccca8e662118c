//! `compare`, held against the judge.

#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod common;

use common::{Lists, compile, judge, lists, request, rule, seeded};
use policy::{Policy, Verdict, compare_network};
use proptest::prelude::*;

/// An example, as the tests' `judge` takes it.
fn verdict(policy: &Policy, example: &str) -> Verdict {
    let resolved = example.strip_prefix("--resolved ").and_then(|rest| rest.split_once(' '));
    judge(policy, &resolved.map_or(example.to_owned(), |(address, target)| format!("{target} = {address}"))).0
}

/// Two policies that differ in little, since unrelated ones nearly always differ both ways.
fn neighbours() -> impl Strategy<Value = (Lists, Lists)> {
    (lists(), 0..3usize, rule(), any::<bool>()).prop_map(|(old, list, rule, replace)| {
        let mut new = old.clone();
        new.0[list].pop_if(|_| replace);
        new.0[list].push(rule);
        (old, new)
    })
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn every_example_is_true_and_no_widening_is_missed((old, new) in neighbours(), requests in prop::collection::vec(request(), 150)) {
        let (old, new) = (compile(&old.text()), compile(&new.text()));
        let difference = compare_network(&old, &new);
        for (changes, wide, narrow) in [(&difference.wider, &new, &old), (&difference.narrower, &old, &new)] {
            for change in changes.iter().filter(|change| !change.detail.contains("inspected")) {
                prop_assert!(verdict(wide, &change.example) < verdict(narrow, &change.example), "{:?}", change);
            }
            for request in &requests {
                for case in ["", " = 8.8.8.8", " = 10.0.0.1"].iter().filter(|tail| tail.is_empty() || request.contains("test")).map(|tail| format!("{request}{tail}")) {
                    prop_assert!(judge(wide, &case).0 >= judge(narrow, &case).0 || !changes.is_empty(), "{}", case);
                }
            }
        }
    }

    #[test]
    fn a_ceiling_never_widens(own in lists(), ceiling in lists()) {
        let ceiling = policy::Ceiling::compile(common::layer(&ceiling.text()), &Default::default(), |_| unreachable!()).unwrap();
        let context = policy::Context { ceilings: vec![ceiling.into()], ..Default::default() };
        let bounded = Policy::compile(vec![common::layer(&own.text())], &context, |_| unreachable!()).unwrap();
        prop_assert_eq!(compare_network(&compile(&own.text()), &bounded).wider, vec![]);
    }
}
