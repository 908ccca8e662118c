//! What differs between a dated snapshot and today.

mod commits;
mod meaning;
mod report;
mod snapshot;

pub use commits::from_the_root;
pub use meaning::Meaning;
pub use report::Report;
pub use snapshot::Snapshot;
