//! The one policy that a run is judged by: its layers and bundles joined, under its ceilings.

mod ceiling;
mod compile;
mod git;
mod judge;
mod models;
mod policy;
mod restrictions;
mod secrets;
mod show;

pub use git::PushDecision;
pub use models::ModelTarget;
pub use policy::{Ceiling, Context, MACHINE_LABELS, Policy, Resolve};
pub use secrets::{Issuers, SecretActions, SecretKind, WriteHost};
