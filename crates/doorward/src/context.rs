//! Whether a command runs inside a run, where it may do less.

use config::Places;
use policy::UserError;

/// How the record says that a person gave an order.
pub(crate) const VIA: &str = "command line";

pub(crate) fn is_inside_a_run() -> bool {
    sandbox::folder_of_this_run().is_some()
}

/// Fails inside a run, with `what` a run cannot do.
pub(crate) fn only_outside(what: &str, hint: &str) -> Result<(), UserError> {
    if is_inside_a_run() { Err(UserError::new(what, hint)) } else { Ok(()) }
}

pub(crate) fn records_are_outside() -> Result<(), UserError> {
    only_outside("a run cannot read the records", "`doorward status` says how this one stands")
}

/// For a command that changes a policy or a run, which only the person outside may.
pub(crate) fn places_outside() -> anyhow::Result<Places> {
    only_outside(
        "a run cannot change its own policy, or any other's",
        "tell the person who started it what you need, and why",
    )?;
    Ok(Places::find()?)
}
