//! Who runs doorward, and where, by the system's word and not the environment's.

use rustix::process;

use crate::sys;

pub struct User {
    pub id: u32,
    /// The id, if the system knows no name for it.
    pub name: String,
    /// A line for `/etc/passwd`.
    pub entry: Option<String>,
    /// The home that the password file names, which need not be `HOME`.
    pub home: Option<std::path::PathBuf>,
    /// The machine's host name.
    pub machine: String,
}

impl User {
    pub fn current() -> Self {
        let (id, group, account) = (process::getuid().as_raw(), process::getgid().as_raw(), sys::account());
        Self {
            id,
            name: account.as_ref().map_or_else(|| id.to_string(), |[name, ..]| name.clone()),
            home: account.as_ref().map(|[_, home, _]| home.into()),
            entry: account.map(|[name, home, shell]| format!("{name}:x:{id}:{group}::{home}:{shell}")),
            machine: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        }
    }
}
