//! What doorward reads of a git repository.

pub(crate) mod config;
