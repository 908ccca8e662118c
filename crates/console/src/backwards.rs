//! Reads a file's lines from its end.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::tally::BUDGET;

const BLOCK: u64 = 64 << 10;

/// Gives `each` the whole lines that end before a place, the last first, while it wants more and the
/// budget lasts. Returns where it stopped, unless that is the start.
pub(crate) fn backwards(
    path: &Path,
    before: Option<u64>,
    mut each: impl FnMut(&[u8]) -> bool,
) -> io::Result<Option<u64>> {
    let file = record::open_regular(path)?;
    let began = file.metadata()?.len().min(before.unwrap_or(u64::MAX));
    let (mut end, mut size) = (began, BLOCK);
    while end > 0 && began - end < BUDGET {
        let start = end.saturating_sub(size);
        let mut block = vec![0; (end - start) as usize];
        file.read_exact_at(&mut block, start)?;
        // What follows the last newline is still being written, and the first line may begin in the block before.
        let mut ends = memchr::memrchr_iter(b'\n', &block).map(|newline| newline + 1).chain((start == 0).then_some(0));
        let (mut line_end, mut has_line) = (ends.next().unwrap_or_default(), false);
        for line_start in ends {
            let wants_more = each(&block[line_start..line_end]);
            (line_end, has_line) = (line_start, true);
            if !wants_more {
                return Ok(Some(start + line_start as u64).filter(|place| *place > 0));
            }
        }
        match has_line {
            true => (end, size) = (start + line_end as u64, BLOCK),
            // A line that is longer than the budget is passed over.
            false if start == 0 || size >= BUDGET => end = start,
            false => size *= 4,
        }
    }
    Ok((end > 0).then_some(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_backwards_in_steps_gives_each_whole_line_once() {
        let lengths = (0..400).map(|number| number * 37 % 900).chain([3 * BLOCK as usize, 0, BLOCK as usize - 1, 5]);
        let lines = Vec::from_iter(lengths.map(|length| "x".repeat(length) + "\n"));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, lines.concat() + "half a li").unwrap();
        let (mut found, mut before) = (Vec::new(), Some(u64::MAX));
        while before.is_some() {
            let each = |line: &[u8]| {
                found.insert(0, String::from_utf8_lossy(line).into_owned());
                found.len() % 150 != 0
            };
            before = backwards(file.path(), before, each).unwrap();
        }
        assert!(found == lines);
    }
}
