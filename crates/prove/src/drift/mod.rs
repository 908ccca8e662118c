//! What differs between a dated snapshot and today.

mod commits;
mod policy_snapshot;
mod report;
mod snapshot;

pub use commits::from_the_root;
pub use policy_snapshot::PolicySnapshot;
pub use report::Report;
pub use snapshot::Snapshot;
