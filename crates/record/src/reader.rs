//! Reads a record line by line, while it may still be growing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::Path;

use serde_json::{Map, Value};

pub struct Reader {
    file: BufReader<File>,
}

pub struct Line {
    /// As stored, without the newline.
    pub bytes: Vec<u8>,
}

impl Line {
    /// Empty if the line is not a JSON object.
    pub fn fields(&self) -> Map<String, Value> {
        serde_json::from_slice(&self.bytes).unwrap_or_default()
    }
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufReader::new(File::open(path)?) })
    }

    /// The next whole line. After `None`, a later call finds what was written meanwhile.
    pub fn next_line(&mut self) -> io::Result<Option<Line>> {
        let mut bytes = Vec::new();
        let length = self.file.read_until(b'\n', &mut bytes)?;
        if bytes.pop() == Some(b'\n') {
            return Ok(Some(Line { bytes }));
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
