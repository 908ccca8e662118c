//! What a run sees of this machine: the plan of its walls, the files that stand in for the machine's, and its
//! environment.

#![forbid(unsafe_code)]

mod embedded_secrets;
mod environment;
mod view;
mod walls;

pub use environment::Environment;
pub use view::View;
pub use walls::{Walls, is_tracked, names_in_hosts_file};
