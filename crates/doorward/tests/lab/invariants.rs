//! Each invariant is enforced by what `docs/invariants.md` names, and its trial can fail.

use ::record::protection::Invariant;

use crate::lab;
use crate::prove::words::{checkout, files};

const CODE: usize = 3;
const TRIAL: usize = 4;
const TESTS: usize = 5;

/// What stands in backquotes in one cell of an invariant's line.
fn named(invariant: Invariant, cell: usize) -> Vec<&'static str> {
    let mut lines = include_str!("../../../../docs/invariants.md").lines();
    let line = lines.find(|line| line.starts_with(&format!("| {invariant} |"))).unwrap();
    let names = Vec::from_iter(line.split('|').nth(cell).unwrap().split('`').skip(1).step_by(2));
    assert!(!names.is_empty(), "{line}");
    names
}

#[test]
fn the_code_and_the_tests_that_the_manual_names_exist() {
    let sources = files(&checkout().join("crates"), "rs");
    for &invariant in Invariant::ALL {
        for name in named(invariant, CODE) {
            let (file, function) = name.split_once(": ").unwrap();
            let text = std::fs::read_to_string(checkout().join("crates").join(file)).unwrap_or_default();
            assert!(
                ['(', '<'].iter().any(|next| text.contains(&format!("fn {function}{next}"))),
                "{invariant}: {name}"
            );
        }
        for name in named(invariant, TESTS) {
            let is_test =
                |text: &str| text.split("#[test]").skip(1).any(|rest| rest.trim().starts_with(&format!("fn {name}(")));
            assert!(sources.iter().any(|(_, text)| is_test(text)), "{invariant}: {name}");
        }
    }
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build cannot be sabotaged")]
fn with_its_protection_taken_away_each_invariants_trial_goes_red() {
    lab(|_, user| {
        for &invariant in Invariant::ALL {
            let flags = String::from_iter(named(invariant, TRIAL).iter().map(|row| format!(" --row {row}")));
            // The control is the sabotage of another invariant, whose trial this one's must not heed.
            user.set("DOORWARD_SABOTAGE", if invariant == Invariant::I8 { "I2" } else { "I8" });
            let whole = crate::prove::manifest(user, 0, &flags);
            assert!(whole.rows.iter().all(|row| row.invariant == Some(invariant) && row.rung.is_some()));

            user.set("DOORWARD_SABOTAGE", invariant.word());
            for row in crate::prove::manifest(user, 1, &flags).rows {
                // It fails for what it saw, and not because something broke.
                assert!(
                    row.has_failed() && row.trial.contains(" saw ") || row.trial.contains("graded Denied"),
                    "{row:#?}"
                );
                assert!(row.control.contains(" saw "), "{row:#?}");
            }
        }
        let done = user.doorward("prove --invariant I10 --area platform");
        assert!(done.status == 1 && done.out.contains("FAILED") && done.out.contains("should be Detected"), "{done:?}");
    });
}
