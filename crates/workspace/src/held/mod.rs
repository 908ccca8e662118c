//! Held changes: those to files that the user's own programs run or obey unasked.

pub(crate) mod copies;
pub(crate) mod files;
mod git_config;
mod judge;
pub(crate) mod pending;
pub(crate) mod session;
pub(crate) mod settle;
