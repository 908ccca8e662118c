//! Whether a command runs inside a run, where it may do less.

use anyhow::bail;
use config::Places;

/// How the record says that a person gave an order.
pub(crate) const VIA: &str = "command line";

pub(crate) fn is_inside_a_run() -> bool {
    sandbox::folder_of_this_run().is_some()
}

/// For a command that changes a policy or a run, which only the person outside may.
pub(crate) fn places_outside() -> anyhow::Result<Places> {
    if is_inside_a_run() {
        bail!(
            "a run cannot change its own policy, or any other's\n    hint: tell the person who started it what you need, and why"
        );
    }
    Ok(Places::find()?)
}
