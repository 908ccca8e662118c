//! Decisions about HTTP requests.

mod decide;
pub(crate) mod head;
pub(crate) mod pass;
