//! Rewrites an agent's MCP settings so that its servers go through the guard, and back. Comments,
//! layout and every other setting stay as they are.

mod change;
mod entries;
mod json_file;
mod local;
mod remote;
mod toml_file;
mod values;

pub use change::NeedsSignIn;
pub use entries::{Rewritten, Wrapping, unwrap, wrap};
pub use remote::Probed;
