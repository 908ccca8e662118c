//! Puts a decision to a person, and waits for the answer.

pub(crate) mod consult;
pub(crate) mod describe;
