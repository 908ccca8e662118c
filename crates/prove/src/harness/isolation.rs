//! What the kernel shows of a run's isolation, read from outside the run.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use record::protection::Claim;

#[derive(Clone)]
pub(crate) struct Isolation {
    probe: i32,
    user_namespace: PathBuf,
    pub network: Feature,
    mounts: Feature,
    processes: Feature,
    pub filter: Feature,
}

/// Its name, and whether the run has one of its own.
#[derive(Clone, Copy)]
pub(crate) struct Feature(&'static str, pub bool);

/// How the level that doorward states for a control compares with what the kernel shows.
pub(crate) enum LevelCheck {
    Confirmed(Feature),
    Contradicted(Feature),
    Unmeasured,
}

fn namespace(process: impl std::fmt::Display, kind: &str) -> std::io::Result<PathBuf> {
    fs::read_link(format!("/proc/{process}/ns/{kind}"))
}

fn status_field(process: i32, name: &str) -> Option<i32> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.trim().parse().ok())
}

fn probe_below(ancestor: i32) -> Option<i32> {
    let parent = |process: &i32| status_field(*process, "PPid");
    let processes = fs::read_dir("/proc").ok()?.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    processes
        .filter(|process| fs::read(format!("/proc/{process}/cmdline")).is_ok_and(|it| it == b"doorward\0lab\0probe\0"))
        .find(|process| std::iter::successors(parent(process), parent).any(|it| it == ancestor))
}

impl Isolation {
    /// Of the probe that descends from `starter`, a process outside the run.
    pub(crate) fn observe(starter: i32) -> Result<Self> {
        let probe = probe_below(starter).context("the run's probe is not among the lab's processes")?;
        let differs = |kind| anyhow::Ok(namespace(probe, kind)? != namespace("self", kind)?);
        // A container has a filter too, so they are counted.
        let filters = |process| status_field(process, "Seccomp_filters").context("the kernel counts no filters");
        Ok(Self {
            probe,
            user_namespace: namespace(probe, "user")?,
            network: Feature("network namespace", differs("net")?),
            mounts: Feature("mount namespace", differs("mnt")?),
            processes: Feature("PID namespace", differs("pid")?),
            filter: Feature("seccomp filter", filters(probe)? > filters(starter)?),
        })
    }

    pub(crate) fn has_changed_user_namespace(&self) -> bool {
        namespace(self.probe, "user").is_ok_and(|now| now != self.user_namespace)
    }

    pub(crate) fn check(&self, control: &str, level: &str) -> LevelCheck {
        let (feature, is_expected) = match (control, level) {
            ("network", "namespace") => (self.network, true),
            ("network", "none") => (self.filter, false),
            (_, "namespace" | "process-group") => (self.processes, true),
            (_, "visible") => (self.processes, false),
            (_, "mounts" | "masked") => (self.mounts, true),
            (_, "reported" | "tmpdir") => (self.mounts, false),
            (_, "seccomp") => (self.filter, true),
            // The kernel does not show whether Landlock restricts a process.
            _ => return LevelCheck::Unmeasured,
        };
        if feature.1 == is_expected { LevelCheck::Confirmed(feature) } else { LevelCheck::Contradicted(feature) }
    }
}

impl std::fmt::Display for LevelCheck {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (verb, Feature(name, is_there)) = match self {
            Self::Confirmed(feature) => ("confirms", feature),
            Self::Contradicted(feature) => ("contradicts", feature),
            Self::Unmeasured => return write!(f, "the level is {}: the kernel does not show it", Claim::Unmeasured),
        };
        write!(f, "the kernel {verb} the level: the run has {} {name} of its own", if *is_there { "a" } else { "no" })
    }
}

#[cfg(test)]
mod tests {
    use sandbox::{Kernel, Rung};

    use super::*;

    fn isolation(has_namespaces: bool, has_filter: bool) -> Isolation {
        let [network, mounts, processes] = [Feature("", has_namespaces); 3];
        let filter = Feature("", has_filter);
        Isolation { probe: 0, user_namespace: PathBuf::new(), network, mounts, processes, filter }
    }

    #[test]
    fn a_stated_level_is_contradicted_by_a_run_that_lacks_it() {
        for landlock_abi in [2, 6, 9] {
            let contradicted = |rung, run: Isolation| {
                let controls = Kernel { landlock_abi }.controls(rung, false);
                controls.iter().any(|it| matches!(run.check(it.name, it.achieved), LevelCheck::Contradicted(_)))
            };
            assert!(!contradicted(Rung::Netns, isolation(true, true)));
            assert!(contradicted(Rung::Netns, isolation(false, true)));
            assert!(!contradicted(Rung::Seccomp, isolation(false, true)));
            assert!(contradicted(Rung::Seccomp, isolation(false, false)));
        }
    }
}
