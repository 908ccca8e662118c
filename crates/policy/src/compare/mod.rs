//! Compares what two policies mean. Where it cannot decide, it says "wider".

mod difference;
mod network;
mod oversight;
mod policies;
mod sections;
mod tools;
mod values;

pub use difference::{Change, Difference};
pub use policies::{compare, compare_documents, compare_network, lifted};
