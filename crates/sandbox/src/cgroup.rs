//! Limits on a run's memory, processes and processor time, by a cgroup of version 2.

use std::fs;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::sys;

const ROOT: &str = "/sys/fs/cgroup";
/// The run's processes are in this cgroup below the one with the limits, so a cgroup namespace of theirs cannot see those.
const PROCESSES: &str = "run";
const PERIOD_MICROS: u64 = 100_000;
const MOVE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResourceLimits {
    /// In bytes.
    pub memory: Option<u64>,
    /// Threads count too.
    pub processes: Option<u32>,
    pub hundredths_of_a_cpu: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Used {
    pub cpu: Duration,
    /// In bytes: the most that one process had resident.
    pub largest_process: u64,
    /// Of all processes together, with their files in the page cache. Only a cgroup knows it.
    pub peak_memory: Option<u64>,
    pub killed_for_memory: u64,
    pub refused_processes: u64,
    pub was_throttled: bool,
}

pub struct Cgroup {
    pub path: PathBuf,
    folder: OwnedFd,
    /// Nobody else will remove it.
    is_ours: bool,
}

impl Used {
    /// In the keeper, once the run's processes have ended.
    pub(crate) fn by_the_run(cgroup: Option<&Cgroup>) -> Self {
        let ((cpu, largest_process), counted) = (sys::used_by_children(), cgroup.map(Cgroup::used).unwrap_or_default());
        Self { cpu: cpu.max(counted.cpu), largest_process, ..counted }
    }
}

impl ResourceLimits {
    /// Each file's name begins with that of its controller.
    fn files(self) -> Vec<(&'static str, String)> {
        let quota = |hundredths| format!("{} {PERIOD_MICROS}", u64::from(hundredths) * PERIOD_MICROS / 100);
        let files = [
            ("memory.max", self.memory.map(|bytes| bytes.to_string())),
            // The keeper is in there too.
            ("pids.max", self.processes.map(|count| (count.min(1 << 21) + 1).to_string())),
            ("cpu.max", self.hundredths_of_a_cpu.map(quota)),
        ];
        files.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

fn cgroup_of(process: i32) -> io::Result<PathBuf> {
    let listed = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
    let folder = listed.lines().find_map(|line| line.strip_prefix("0::/")).map(|path| Path::new(ROOT).join(path));
    folder
        .filter(|it| it.join("cgroup.controllers").exists())
        .ok_or_else(|| io::Error::other("this machine has no cgroups of version 2"))
}

fn move_into(folder: &Path, process: i32) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("cgroup.procs"), process.to_string())
}

/// Whether this process may arrange its own cgroup: it is writable, and nobody else is in it.
fn is_delegated(own: &Path, ours: [i32; 2]) -> bool {
    let members = fs::read_to_string(own.join("cgroup.procs")).unwrap_or_default();
    let is_the_root = !own.join("cgroup.type").exists();
    rustix::fs::access(own.join("cgroup.subtree_control"), rustix::fs::Access::WRITE_OK).is_ok()
        && (is_the_root || members.lines().all(|id| id.parse().is_ok_and(|id| ours.contains(&id))))
}

/// A cgroup that has processes of its own cannot have limited ones below it, so both move down.
fn make_below(own: &Path, name: &str, [supervisor, keeper]: [i32; 2]) -> io::Result<PathBuf> {
    let (folder, is_the_root) = (own.join(name), !own.join("cgroup.type").exists());
    if !is_the_root {
        move_into(&own.join("supervisor"), supervisor)?;
    }
    move_into(&folder.join(PROCESSES), keeper)?;
    for controller in ["+memory", "+pids", "+cpu"] {
        // One that is needed and missing is named when its limit is written.
        let _ = fs::write(own.join("cgroup.subtree_control"), controller);
    }
    Ok(folder)
}

fn make_scope(name: &str, keeper: i32, limits: ResourceLimits, mut busctl: Command) -> io::Result<PathBuf> {
    let name = format!("{name}.scope");
    let mut properties = vec![format!("PIDs au 1 {keeper}"), "Delegate b true".into()];
    properties.push("CollectMode s inactive-or-failed".into());
    // It writes the files anew whenever it is reloaded, so it must know the limits too.
    properties.extend(
        limits.memory.into_iter().flat_map(|bytes| [format!("MemoryMax t {bytes}"), "MemorySwapMax t 0".into()]),
    );
    properties.extend(limits.processes.map(|count| format!("TasksMax t {}", count.min(1 << 21) + 1)));
    properties.extend(limits.hundredths_of_a_cpu.map(|it| format!("CPUQuotaPerSecUSec t {}", u64::from(it) * 10_000)));
    let call = format!(
        "--{} call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager \
         StartTransientUnit ssa(sv)a(sa(sv)) {name} fail {} {} 0",
        if rustix::process::geteuid().is_root() { "system" } else { "user" },
        properties.len(),
        properties.join(" ")
    );
    let done = busctl.args(call.split(' ')).stdin(Stdio::null()).output()?;
    if !done.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&done.stderr).trim().to_owned()));
    }
    // It answers before the process has moved.
    let asked_at = Instant::now();
    while !cgroup_of(keeper)?.ends_with(&name) {
        if asked_at.elapsed() > MOVE_TIMEOUT {
            return Err(io::Error::other("it did not start the scope"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    let folder = cgroup_of(keeper)?;
    move_into(&folder.join(PROCESSES), keeper).map(|()| folder)
}

impl Cgroup {
    pub(crate) fn make(
        keeper: i32,
        limits: ResourceLimits,
        busctl: impl FnOnce() -> io::Result<Command>,
    ) -> io::Result<Self> {
        let ours = [std::process::id() as i32, keeper];
        let (own, name) = (cgroup_of(ours[0])?, format!("doorward-{keeper}"));
        let is_ours = is_delegated(&own, ours);
        let path = match is_ours {
            true => make_below(&own, &name, ours).context(format_args!("making one in {}", own.display()))?,
            false => busctl()
                .and_then(|busctl| make_scope(&name, keeper, limits, busctl))
                .context("none is delegated to this process, and systemd gave none")?,
        };
        let mut cgroup = Self::open(&path)?;
        cgroup.is_ours = is_ours;
        for (file, value) in limits.files() {
            let lacking = |_| io::Error::other(format!("{} has no {file} to write", path.display()));
            fs::File::options().write(true).open(path.join(file)).map_err(lacking)?;
            fs::write(path.join(file), value).context(format_args!("writing {file}"))?;
        }
        // It is missing on a kernel without swap.
        if limits.memory.is_some() && path.join("memory.swap.max").exists() {
            fs::write(path.join("memory.swap.max"), "0")?;
        }
        Ok(cgroup)
    }

    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let folder = rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { path: path.into(), folder, is_ours: false })
    }

    /// So far.
    pub fn used(&self) -> Used {
        let number = |file: &str, key: &str| {
            let (file, mut text) =
                (rustix::fs::openat(&self.folder, file, OFlags::CLOEXEC, Mode::empty()).ok()?, String::new());
            fs::File::from(file).read_to_string(&mut text).ok()?;
            text.lines().find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok())
        };
        Used {
            cpu: Duration::from_micros(number("cpu.stat", "usage_usec ").unwrap_or(0)),
            largest_process: 0,
            peak_memory: number("memory.peak", ""),
            killed_for_memory: number("memory.events", "oom_kill ").unwrap_or(0),
            refused_processes: number("pids.events", "max ").unwrap_or(0),
            was_throttled: number("cpu.stat", "nr_throttled ") > Some(0),
        }
    }
}

impl Drop for Cgroup {
    /// It fails while a process is left, and then goes with the cgroup above.
    fn drop(&mut self) {
        let _ =
            self.is_ours.then(|| fs::remove_dir(self.path.join(PROCESSES)).and_then(|()| fs::remove_dir(&self.path)));
    }
}
