//! Compares what two policies mean. Where it cannot decide, it says "wider".

mod difference;
mod git;
mod models;
mod names;
mod network;
mod policies;
mod sections;
mod tools;

pub use difference::{Change, Difference};
pub use policies::{compare, compare_documents, compare_network, lifted};
