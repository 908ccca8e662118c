//! One local run, from its start to its seal. [`supervise`] confines a command, opens its doors, keeps its policy
//! in step with its files, and starts its child runs.

#![forbid(unsafe_code)]

mod agent_readme;
mod bell;
mod binding;
mod changes;
mod child;
mod command_words;
mod companion;
mod control_socket;
mod descriptors;
mod diagnostics;
mod doors;
mod exec;
mod exit;
mod failure_hints;
pub mod guard;
mod home;
mod local_state;
mod messages;
mod options;
mod policy_files;
mod prepare;
mod recording;
mod resources;
mod run;
mod run_socket;
mod selected_rung;
mod status_endpoint;
mod summary;
mod supervisor_error;
mod user_keys;
mod watchdog;

pub use binding::{Binding, ChildRequest};
pub use companion::{Companion, RunContext, Work};
pub use diagnostics::start_diagnostics;
pub use exec::exec_in_run;
pub use exit::Ended;
pub use messages::{confirm, say};
pub use options::{IDLE, Options, PublishedPort};
pub use run::supervise;
pub use run_socket::{Request, ServerRequest, ask_supervisor};
