//! Appends to a record. A line is in the file, whole, when `append` returns, or not there at all.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use ring::digest::{SHA256, digest};
use serde::Serialize;

use crate::Event;

#[derive(Debug)]
pub struct Writer {
    file: File,
    run: String,
    length: u64,
    seq: u64,
    prev: [u8; 64],
    line: Vec<u8>,
}

#[derive(Serialize)]
struct Envelope<'a> {
    seq: u64,
    time: &'a str,
    run: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    child: Option<&'a str>,
    #[serde(flatten)]
    event: &'a Event<'a>,
    prev: &'a str,
}

/// The time as records give it: RFC 3339, UTC.
pub fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}

impl Writer {
    pub(crate) fn new(file: File, run: String) -> Self {
        Self { file, run, length: 0, seq: 0, prev: [b'0'; 64], line: Vec::new() }
    }

    pub fn run(&self) -> &str {
        &self.run
    }

    /// Returns the line's `seq`. `child` is the child run that it is about.
    pub fn append(&mut self, child: Option<&str>, event: &Event<'_>) -> io::Result<u64> {
        let seq = self.seq;
        let prev = str::from_utf8(&self.prev).map_err(io::Error::other)?;
        self.line.clear();
        serde_json::to_writer(&mut self.line, &Envelope { seq, time: &now(), run: &self.run, child, event, prev })?;
        let hash = digest(&SHA256, &self.line);
        self.line.push(b'\n');
        if let Err(error) = self.file.write_all_at(&self.line, self.length) {
            // A full disk may have taken half of the line.
            self.file.set_len(self.length)?;
            return Err(error);
        }
        self.length += self.line.len() as u64;
        self.seq += 1;
        hex::encode_to_slice(hash, &mut self.prev).map_err(io::Error::other)?;
        Ok(seq)
    }
}
