//! What a run did to its project: noted at its start and end, and shown, undone or applied afterwards.

mod copy;
pub(crate) mod diff;
pub(crate) mod entry;
pub(crate) mod finished;
mod patch;
pub(crate) mod prune;
pub(crate) mod restore;
mod restore_git;
#[cfg(test)]
mod tests;
pub(crate) mod tracking;
