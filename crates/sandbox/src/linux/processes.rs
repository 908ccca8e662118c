//! The machine's processes, as `/proc` lists them.

use std::collections::HashMap;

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
