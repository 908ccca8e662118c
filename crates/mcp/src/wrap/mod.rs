//! Rewrites an agent's MCP settings so that its servers go through the guard, and back. Comments,
//! layout and every other setting stay as they are.

mod change;
mod entries;
mod json_file;
mod toml_file;

pub use entries::{Rewritten, unwrap, wrap};
