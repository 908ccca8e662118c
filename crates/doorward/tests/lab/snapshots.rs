//! What users and their scripts see of the real binary, held against files in the checkout.

mod errors;
mod interface;
mod references;

use crate::prove::words::checkout;

const RENEW: &str = "SNAPSHOTS=overwrite scripts/test --test lab snapshots::";

/// `file` is from the root of the checkout.
#[track_caller]
#[expect(clippy::print_stderr, reason = "the harness shows it only if the test fails")]
fn assert_current(file: &str, text: &str) {
    eprintln!("If this change to {file} is meant, `{RENEW}` writes it.");
    let stored = snapbox::Data::read_from(&checkout().join(file), None).raw();
    snapbox::Assert::new().action_env("SNAPSHOTS").eq(text, stored);
}
