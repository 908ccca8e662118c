//! Evidence archives: a zip with a run's record, what was drawn from it, and a signed manifest.

mod check;
mod manifest;
mod report;
mod seal;

pub use check::{Archive, size_of_record};
pub use manifest::measure;
pub use seal::{SealError, seal, seal_chains};
