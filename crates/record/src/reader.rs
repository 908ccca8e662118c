//! Reads a record line by line, while it may still be growing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use crate::chain::MAX_LINE;
use crate::{Line, open_regular};

pub struct Reader {
    file: BufReader<File>,
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_at(path, 0)
    }

    /// Begins `offset` bytes into the file.
    pub fn open_at(path: &Path, offset: u64) -> io::Result<Self> {
        let mut file = open_regular(path)?;
        file.seek(io::SeekFrom::Start(offset))?;
        Ok(Self { file: BufReader::new(file) })
    }

    /// The next whole line. After `None`, a later call finds what was written meanwhile.
    pub fn next_line(&mut self) -> io::Result<Option<Line>> {
        let mut bytes = Vec::new();
        let length = (&mut self.file).take(MAX_LINE as u64).read_until(b'\n', &mut bytes)?;
        if bytes.pop() == Some(b'\n') {
            return Ok(Some(Line { bytes }));
        }
        if length == MAX_LINE {
            return Err(io::Error::other("a line is longer than 64 MiB"));
        }
        self.file.seek(io::SeekFrom::Current(-(length as i64)))?;
        Ok(None)
    }

    /// Whether the run's supervisor is alive: it holds a lock on the file.
    pub fn is_live(&self) -> bool {
        let file = self.file.get_ref();
        file.try_lock_shared().map(|()| file.unlock()).is_err()
    }
}

/// Gives `each` the whole lines among the first `bytes` of a record.
pub(crate) fn each_line(record: &Path, bytes: u64, mut each: impl FnMut(&Line) -> io::Result<()>) -> io::Result<()> {
    let (mut reader, mut read) = (Reader::open(record)?, 0);
    while read < bytes
        && let Some(line) = reader.next_line()?
    {
        read += line.bytes.len() as u64 + 1;
        each(&line)?;
    }
    Ok(())
}

/// `None` if there is none, or the file cannot be read.
pub(crate) fn first_line(path: &Path) -> Option<Line> {
    Reader::open(path).ok()?.next_line().ok()?
}
