//! The machine's processes, as `/proc` lists them.

use std::collections::HashMap;
use std::io::Read;

use rustix::process::{WaitOptions, wait};

use crate::Process;

const MAX_LISTED: usize = 256;
const MAX_COMMAND_LINE: u64 = 8192;

impl Process {
    /// The one that has this thread, if it is still there.
    pub fn with_thread(id: i32) -> Option<Self> {
        let (own, threads) = Self::with_threads(id)?;
        if threads == 1 {
            return Some(own);
        }
        // The thread's name comes first, and could hold anything but a line end.
        let status = std::fs::read(format!("/proc/{id}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let first = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()?;
        if first == id { Some(own) } else { Self::with_threads(first).map(|(process, _)| process) }
    }

    /// With their number.
    fn with_threads(id: i32) -> Option<(Self, u32)> {
        let mut stat = [0; 1024];
        let length = std::fs::File::open(format!("/proc/{id}/stat")).ok()?.read(&mut stat).ok()?;
        // Its name comes before, and may hold anything.
        let mut fields = str::from_utf8(stat[..length].rsplit(|&byte| byte == b')').next()?).ok()?.split(' ');
        let (parent, group, threads) =
            (fields.nth(2)?.parse().ok()?, fields.next()?.parse().ok()?, fields.nth(14)?.parse().ok()?);
        Some((Self { id, parent, group, began: fields.nth(1)?.parse().ok()? }, threads))
    }
}

/// The process that has the socket open: the first among `likely`, or else a descendant of this one.
pub(super) fn holder_of(socket: u64, likely: &[i32]) -> Option<i32> {
    let name = std::path::PathBuf::from(format!("socket:[{socket}]"));
    let holds = |process: &i32| {
        let open = Vec::from_iter(std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten());
        open.iter().rev().any(|fd| std::fs::read_link(fd.path()).is_ok_and(|target| target == name))
    };
    likely.iter().copied().find(holds).or_else(|| descendants().into_iter().rev().find(holds))
}

/// The command lines of this process's descendants, but for its own copies. It may reap a child.
pub(crate) fn running_descendants() -> Vec<String> {
    // Usually it has no child, and then /proc need not be read.
    if wait(WaitOptions::NOHANG).is_err() {
        return Vec::new();
    }
    let read = |process: i32, name: &str| {
        let mut bytes = Vec::new();
        std::fs::File::open(format!("/proc/{process}/{name}"))
            .ok()?
            .take(MAX_COMMAND_LINE)
            .read_to_end(&mut bytes)
            .ok()?;
        Some(String::from_utf8_lossy(&bytes).replace('\0', " ").trim().to_owned())
    };
    let command_line = |process| match read(process, "cmdline")? {
        // It is empty for one that has ended, and for a moment in `exec`.
        line if line.is_empty() => {
            read(process, "comm").filter(|_| read(process, "maps").is_some_and(|it| !it.is_empty()))
        }
        line => Some(line),
    };
    let own = command_line(std::process::id() as i32);
    descendants()
        .into_iter()
        .filter_map(command_line)
        .filter(|line| Some(line) != own.as_ref())
        .take(MAX_LISTED)
        .collect()
}

/// Those of this process, parents before their children.
pub(super) fn descendants() -> Vec<i32> {
    let parent_of = |process| Process::with_threads(process).map(|(process, _)| process.parent);
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    all().for_each(|process| children.entry(parent_of(process).unwrap_or(0)).or_default().push(process));
    let (mut found, mut place) = (children.remove(&(std::process::id() as i32)).unwrap_or_default(), 0);
    while let Some(process) = found.get(place) {
        found.extend(children.remove(process).unwrap_or_default());
        place += 1;
    }
    found
}

pub(super) fn all() -> impl Iterator<Item = i32> {
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
