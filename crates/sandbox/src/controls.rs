//! What each rung gives on this kernel, beside what a run would have on the best rung of the newest.

use crate::{Rung, sys};

const PLANNED: &[(&str, &str)] = &[
    ("network", "namespace"),
    ("files", "mounts"),
    ("protected-files", "mounts"),
    ("temporary-files", "mounts"),
    ("processes", "namespace"),
    ("system-calls", "seccomp"),
    ("unix-sockets", "landlock"),
    ("signals", "landlock"),
];

#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    /// 0 without Landlock.
    pub landlock_abi: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Control {
    pub name: &'static str,
    pub planned: &'static str,
    pub achieved: &'static str,
    /// What the achieved level leaves open, where it gives less.
    pub gap: Option<&'static str>,
}

impl Kernel {
    /// The variable that caps the Landlock ABI, to see how doorward behaves on an older kernel.
    pub const ABI_CAP: &str = "DOORWARD_LANDLOCK_ABI";

    pub fn landlock_cap() -> Option<u32> {
        std::env::var(Self::ABI_CAP).ok()?.parse().ok()
    }

    pub fn probe() -> Self {
        Self { landlock_abi: sys::landlock_abi().min(Self::landlock_cap().unwrap_or(u32::MAX)) }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn sees_truncation(self) -> bool {
        self.landlock_abi >= 3
    }

    pub(crate) fn scopes_signals(self) -> bool {
        self.landlock_abi >= 6
    }

    /// Landlock's right to reach a socket is a file right, and any of those forbids later mounts.
    pub(crate) fn scopes_sockets(self, nested_sandboxes: bool) -> bool {
        self.landlock_abi >= 9 && !nested_sandboxes
    }

    pub fn controls(self, rung: Rung, nested_sandboxes: bool) -> Vec<Control> {
        let control = |&(name, planned): &(&'static str, &'static str)| {
            let (achieved, gap) = self.level(rung, name, nested_sandboxes).unwrap_or((planned, ""));
            Control { name, planned, achieved, gap: Some(gap).filter(|gap| !gap.is_empty()) }
        };
        PLANNED.iter().map(control).collect()
    }

    /// The level and its gap, where that is not the planned one.
    fn level(self, rung: Rung, control: &str, nested_sandboxes: bool) -> Option<(&'static str, &'static str)> {
        Some(match (rung, control) {
            (Rung::Netns, "unix-sockets") if !self.scopes_sockets(nested_sandboxes) => (
                "masked",
                "a socket opened during the run is reachable for up to a second, and one bound by a relative name stays so",
            ),
            (Rung::Netns, "signals") if !self.scopes_signals() => {
                ("process-group", "`kill 0` fails where the command shares a terminal with a script or a pipeline")
            }
            (Rung::Netns, _) => return None,

            (Rung::Seccomp, "network" | "unix-sockets") => ("seccomp", ""),
            (Rung::Seccomp, "files") => {
                ("landlock", "`chmod` and `touch` work everywhere, and hidden names can be listed")
            }
            (Rung::Seccomp, "protected-files") => {
                ("reported", "hooks and settings in the project are only put back at exit")
            }
            (Rung::Seccomp, "temporary-files") => ("tmpdir", "/tmp is closed, and /dev/shm is the machine's"),
            (Rung::Seccomp, "processes") => ("visible", "other processes can be seen"),
            (Rung::Seccomp, "signals") if !self.scopes_signals() => ("none", "your other processes can be signalled"),
            (Rung::Seccomp, _) => return None,

            (Rung::Seatbelt, "network") => {
                ("proxy", "programs get out only by the proxy variables, or unrecorded through `trustd`")
            }
            (Rung::Seatbelt, "temporary-files") => ("tmpdir", "/tmp is closed"),
            (Rung::Seatbelt, "processes") => ("process-group", "a process that leaves its group outlives the run"),
            (Rung::Seatbelt, _) => ("seatbelt", ""),

            (Rung::None, _) => ("none", "nothing enforces it"),
        })
    }
}
