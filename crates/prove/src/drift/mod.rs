//! What differs between a dated snapshot and today.

mod commits;
mod report;
mod snapshot;

pub use commits::from_the_root;
pub use report::Report;
pub use snapshot::{PolicySnapshot, Snapshot};
