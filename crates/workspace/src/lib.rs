//! A run's files: its home, the plan of its walls, its environment, the snapshots of its project, and held changes.

#![forbid(unsafe_code)]

mod changes;
mod dotenv;
mod embedded_secrets;
mod environment;
mod folder;
mod git;
mod held;
mod held_list;
mod home;
mod hosts_file;
mod locks;
mod objects;
mod project_folders;
mod remotes;
mod snapshot;
mod stored;
mod temporary;
mod tree;
mod view;
mod walls;

pub use changes::diff::{ChangeKind, ChangedFile, ChangedRef, Diff, Summary};
pub use changes::entry::listed;
pub use changes::finished::{ChangeState, ChangesError, RunChanges, Selection, Style, by_names};
pub use changes::prune::Snapshots;
pub use changes::restore::Report;
pub use changes::tracking::{Outcome, Tracking, close_abandoned_runs};
pub use dotenv::dotenv_secrets;
pub use environment::Environment;
pub use git::index::is_tracked;
pub use home::in_use::HomeInUse;
pub use home::logins::LoginRefresh;
pub use home::sign_in::SignIn;
pub use home::store::Home;
pub use home::user_keys::UserKeys;
pub use hosts_file::names_in_hosts_file;
pub use project_folders::project_folders;
pub use remotes::{Remote, remotes};
pub use view::View;
pub use walls::{MachineStores, Walls};
