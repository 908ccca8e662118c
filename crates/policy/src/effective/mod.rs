//! The one policy that a run is judged by: its layers and bundles joined, under its ceilings.

mod ceiling;
mod compile;
mod context;
mod implied;
mod judge;
mod mcp;
mod policy;
mod restrictions;
mod secrets;
mod show;
mod write_hosts;

pub use context::{Context, MACHINE_LABELS, Resolve};
pub use policy::{Ceiling, Policy};
pub use secrets::{SecretActions, SecretKind};
pub use write_hosts::WriteHost;
