//! What this kernel can enforce, beside what a run would have on the newest one.

use crate::sys;

/// Caps the Landlock ABI, to see how doorward behaves on an older kernel.
const ABI_CAP: &str = "DOORWARD_LANDLOCK_ABI";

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
    /// What the achieved level leaves open, where it is the lower one.
    pub gap: Option<&'static str>,
}

impl Kernel {
    pub fn probe() -> Self {
        let cap = std::env::var(ABI_CAP).ok().and_then(|cap| cap.parse().ok());
        Self { landlock_abi: sys::landlock_abi().min(cap.unwrap_or(u32::MAX)) }
    }

    pub(crate) fn scopes_signals(self) -> bool {
        self.landlock_abi >= 6
    }

    /// Landlock's right to reach a socket is a file right, and any of those forbids later mounts.
    pub(crate) fn scopes_sockets(self, nested_sandboxes: bool) -> bool {
        self.landlock_abi >= 9 && !nested_sandboxes
    }

    pub fn controls(self, nested_sandboxes: bool) -> Vec<Control> {
        let whole = |name, level| Control { name, planned: level, achieved: level, gap: None };
        let or_else = |control: Control, met: bool, achieved, gap| match met {
            true => control,
            false => Control { achieved, gap: Some(gap), ..control },
        };
        vec![
            whole("network", "namespace"),
            whole("files", "mounts"),
            whole("processes", "namespace"),
            whole("system-calls", "seccomp"),
            or_else(
                whole("unix-sockets", "landlock"),
                self.scopes_sockets(nested_sandboxes),
                "masked",
                "a socket opened during the run is reachable for up to a second, and one bound by a relative name stays so",
            ),
            or_else(
                whole("signals", "landlock"),
                self.scopes_signals(),
                "process-group",
                "`kill 0` fails where the command shares a terminal with a script or a pipeline",
            ),
        ]
    }
}
