//! What a run sees of this machine: the plan of its walls, the files that stand in for the machine's, and its
//! environment.

#![forbid(unsafe_code)]

mod dotenv;
mod embedded_secrets;
mod environment;
mod folder;
mod git;
mod home;
mod locks;
mod project_folders;
mod remotes;
mod temporary;
mod view;
mod walls;

pub use dotenv::dotenv_secrets;
pub use environment::Environment;
pub use home::in_use::HomeInUse;
pub use home::logins::LoginRefresh;
pub use home::store::Home;
pub use project_folders::project_folders;
pub use remotes::remote_urls;
pub use view::View;
pub use walls::{Walls, is_tracked, names_in_hosts_file};
