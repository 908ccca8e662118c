//! What a person does to live runs from another process: the command line and the console. Each call returns once
//! its change is in force.

mod approvals;
mod budget;
mod halts;
mod rules;
mod runs;
mod tracked;

pub use approvals::{answer, pending, pending_in};
pub use budget::set_budget;
pub use enforce::{Pending, Reply};
pub use halts::{Selection, set_halt, set_revoked};
pub use rules::{add_bundle, add_rule, change_run, machine_labels, outcome_of, remove_bundle, remove_rule};
pub use runs::{Changed, RemoteError, ask_all_runs, child_named, kill};
