//! What a push over git's smart HTTP asks for and holds, and how it is refused in git's own words.

mod commands;
mod forges;
mod pack;
#[cfg(test)]
mod tests;

pub use commands::{Commands, MAX_COMMANDS, Malformed};
pub use forges::{lfs_only_downloads, quick_action};
pub use pack::{PackReader, Piece};
