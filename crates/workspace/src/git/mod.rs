//! What doorward reads of a git repository. git is never run with a repository's own configuration.

pub(crate) mod command;
pub(crate) mod config;
pub(crate) mod folders;
pub(crate) mod history;
pub(crate) mod index;
pub(crate) mod keys;
pub(crate) mod refs;
