//! What a rung is told to build. Every path is absolute, with no link before its last part.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Rung;

/// The run's own folder on the netns rung.
pub(crate) const RUN_FOLDER: &str = "/dev/doorward";
/// On the netns rung: what is mounted in here is for the keeper, and the run cannot enter it.
pub const KEEPER_FOLDER: &str = "/dev/.keeper";
/// The socket in that folder through which a run makes requests of its supervisor.
pub(crate) const SOCKET: &str = "run.sock";

/// How the name of that folder begins on the other rungs.
pub(crate) const OWN_FOLDER: &str = "doorward-run-";

/// `None` outside a run. Without namespaces only a variable tells. MCP clients give their servers few, but always `PATH`.
pub fn folder_of_this_run() -> Option<PathBuf> {
    let named = std::env::var_os("DOORWARD_STATUS").and_then(|status| Some(PathBuf::from(status).parent()?.to_owned()));
    let on_path = || {
        let is_a_runs =
            |folder: &PathBuf| folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(OWN_FOLDER));
        std::env::split_paths(&std::env::var_os("PATH")?).filter(is_a_runs).last()
    };
    Some(PathBuf::from(RUN_FOLDER))
        .filter(|folder| folder.exists())
        .or_else(|| named.or_else(on_path).filter(|it| it.join(SOCKET).exists()))
}

/// A run's rung and its own folders.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunLayout {
    pub rung: Rung,
    /// Where the run finds the files that the supervisor keeps for it.
    pub folder: PathBuf,
    /// That of the outermost run, in which a child's lies. A child's variables name files in it.
    pub(crate) outermost_folder: PathBuf,
    /// The run's own place for temporary files.
    pub tmp: PathBuf,
}

impl Default for RunLayout {
    fn default() -> Self {
        Self { rung: Rung::Netns, folder: RUN_FOLDER.into(), outermost_folder: RUN_FOLDER.into(), tmp: "/tmp".into() }
    }
}

/// What to start within the walls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    /// The ports of the machine's loopback at which the run's doors listen, where it shares that.
    pub door_ports: Vec<u16>,
}

impl Launch {
    /// For [`folder_of_this_run`]. The folder holds no program, and the run cannot write there.
    pub(crate) fn naming(mut self, layout: &RunLayout) -> Self {
        let path = self.environment.iter_mut().rfind(|(name, value)| name == "PATH" && !value.is_empty());
        if let Some((_, path)) = path.filter(|_| layout.rung != Rung::Netns) {
            path.extend([":".as_ref(), layout.folder.as_os_str()]);
        }
        self
    }
}

/// The walls. They are known before the door and the record are, and are built meanwhile.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MountPlan {
    /// The command's working folder.
    #[serde(with = "any_path")]
    pub folder: PathBuf,
    /// Exceptions to "everything is readable and nothing writable". A deeper path wins over its
    /// parents, and on one path the later entry wins.
    pub mounts: Vec<Mount>,
    /// What is not there now, and is hidden if it appears. Unlike a mount, it costs the start nothing.
    pub awaited: Vec<OsString>,
    /// For a child run: its parent's mounts, which exist already and only need to be watched.
    pub inherited: Option<Vec<Mount>>,
    /// Lets the command make namespaces and mounts of its own.
    pub nested_sandboxes: bool,
    /// Whether the supervisor is told of each program. `None` is yes, where that can be done.
    pub reports_programs: Option<bool>,
    /// The folder of the cgroup that has the run's limits.
    pub cgroup: Option<std::ffi::OsString>,
}

impl MountPlan {
    /// Each once, in its order: a child's inherited mounts hold its own already.
    pub(crate) fn effective_mounts(&self) -> &[Mount] {
        self.inherited.as_ref().unwrap_or(&self.mounts)
    }

    pub(crate) fn all_mounts(&self) -> impl Iterator<Item = &Mount> {
        self.inherited.iter().flatten().chain(&self.mounts)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub access: Access,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// An empty folder of the run's own.
    Private,
    /// What the machine has at another path. Only a rung with mounts is given this.
    Mapped {
        #[serde(with = "any_path")]
        source: PathBuf,
        writable: bool,
    },
    /// The machine's own, to write.
    Write,
    /// The machine's own, to read, within something hidden or private.
    Show,
    /// One of the machine's Unix sockets, to connect to.
    Socket,
    /// Stays as writable as it was, but cannot be renamed or removed.
    Pinned,
    /// Can be neither changed nor renamed, even after it was replaced from outside.
    ReadOnly,
    /// The run reads and writes what is at this other path of its own, even after the original was replaced from outside.
    Copy(#[serde(with = "any_path")] PathBuf),
    /// Cannot be read, even if it appears or is replaced during the run. A file is either
    /// refused to everyone or, `as_empty`, reads as an empty one.
    Hidden { as_empty: bool },
    /// Reads as the file of this name in the run's own folder.
    Replaced(String),
}

impl Access {
    pub fn protects(&self) -> bool {
        matches!(self, Self::ReadOnly | Self::Copy(_) | Self::Hidden { .. } | Self::Replaced(_))
    }
}

/// Serde refuses a path that is not UTF-8, but takes it as an `OsString`.
pub(crate) mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Serialize};

    pub(crate) fn serialize<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
