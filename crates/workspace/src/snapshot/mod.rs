//! Snapshots of a folder, kept out of every run's reach.

pub(crate) mod area;
mod hard_links;
mod ignored;
pub(crate) mod scan;
