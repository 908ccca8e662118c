//! Learns which hosts a package manager's bundle means: the registry that this user's tool is set up for. One policy
//! then serves a team with different mirrors.

mod learn;
mod package_managers;
mod query;
mod urls;

pub use learn::RegistryLookup;
pub(crate) use learn::learn;
