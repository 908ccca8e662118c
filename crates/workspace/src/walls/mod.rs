//! The walls of a run: what it finds at each path, and what it may change.

mod child;
mod closed;
mod git_settings;
mod hints;
mod home;
mod java_keystore;
mod mounts;
mod nss;
mod plan;
mod project;
mod runs_later;
mod secrets;
mod sqlite_file;
mod state;
mod system_files;
mod trust_stores;
mod wildcards;
mod without_mounts;

pub use state::Walls;
pub use trust_stores::MachineStores;
