//! The machine's processes, as `/proc` lists them.

use std::collections::HashMap;
use std::io::Read;

use rustix::process::{WaitOptions, wait};

const MAX_LISTED: usize = 256;
const MAX_COMMAND_LINE: u64 = 8192;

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
    let parent_of = |process: i32| {
        let stat = std::fs::read(format!("/proc/{process}/stat")).ok()?;
        // Its name comes before, and may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        str::from_utf8(after_name).ok()?.split(' ').nth(2)?.parse().ok()
    };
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
