//! A journey: a scripted list of calls, each with its expected outcome.

mod runner;
mod script;

pub use runner::JourneyRunner;
pub use script::Journey;
