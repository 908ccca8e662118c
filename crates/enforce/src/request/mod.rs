//! Decisions about HTTP requests.

mod decide;
pub(crate) mod pass;
