//! Decisions about calls to models.

mod admit;
pub(crate) mod call;
mod judge;
pub(crate) mod keys;
