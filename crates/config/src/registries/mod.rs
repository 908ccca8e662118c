//! Learns which hosts a package manager's bundle means: the registry that this user's tool is set up for. One policy
//! then serves a team with different mirrors.

mod learn;
mod logins;
mod package_managers;
mod query;
mod urls;

pub use learn::RegistryLookup;
pub(crate) use learn::{drop_grants_of_caches, learn};
pub(crate) use logins::lend;
pub use logins::registry_logins;
