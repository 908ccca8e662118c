//! The MCP guard as a part of a run: its server's process, its client's streams, and both of their ends.

mod declared;
mod session;
pub mod streams;

pub use declared::Declared;
pub use session::{Front, Target, remarks, start};
