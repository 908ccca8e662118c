//! The form of a line, which a record and the ledger of runs share: how it is linked, signed and appended.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use ring::digest::{SHA256, digest};
use serde::Serialize;

use crate::{Key, PublicKey};

/// No reader takes a longer line, so none is written.
pub(crate) const MAX_LINE: usize = 64 << 20;
/// Keeps a line's signature from standing for anything else that the key signs.
const CONTEXT: &[u8] = b"doorward/1\n";
const SIGNATURE: &[u8] = br#","signature":""#;

/// The SHA-256 of a line without its newline, in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link([u8; 64]);

impl Link {
    pub(crate) const FIRST: Self = Self([b'0'; 64]);

    pub(crate) fn to(line: &[u8]) -> Self {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        let mut text = [0; 64];
        for (pair, byte) in text.chunks_exact_mut(2).zip(digest(&SHA256, line).as_ref()) {
            (pair[0], pair[1]) = (DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]);
        }
        Self(text)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        text.as_bytes().try_into().ok().map(Self)
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    pub(crate) fn is(&self, text: &str) -> bool {
        self.0 == text.as_bytes()
    }
}

/// The end of a file of lines.
pub(crate) struct Chain {
    pub file: File,
    pub length: u64,
    /// That of the next line.
    pub seq: u64,
    pub prev: Link,
    /// Half a line may stand beyond `length`.
    is_torn: bool,
    line: Vec<u8>,
}

fn time() -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH))
}

/// The time as records give it: RFC 3339, UTC.
pub fn now() -> String {
    time().to_string()
}

impl Chain {
    pub(crate) fn at(file: File, length: u64, seq: u64, prev: Link) -> Self {
        Self { file, length, seq, prev, is_torn: false, line: Vec::new() }
    }

    /// Adds a line with the fields of `body`, and returns its `seq`. The line is in the file, whole, or
    /// not there at all.
    pub(crate) fn append(
        &mut self,
        run: &str,
        body: &impl Serialize,
        key: Option<&Key>,
        sync: bool,
    ) -> io::Result<u64> {
        self.compose(run, body, key)?;
        if self.is_torn {
            self.file.set_len(self.length)?;
            self.is_torn = false;
        }
        let written = self.file.write_all_at(&self.line, self.length);
        if let Err(error) = written.and_then(|()| if sync { self.file.sync_data() } else { Ok(()) }) {
            // A full disk may have taken half of the line.
            self.is_torn = self.file.set_len(self.length).is_err();
            return Err(error);
        }
        self.length += self.line.len() as u64;
        self.prev = Link::to(self.last_line());
        self.seq += 1;
        Ok(self.seq - 1)
    }

    /// After an `append` that succeeded, its line without the newline.
    pub(crate) fn last_line(&self) -> &[u8] {
        self.line.strip_suffix(b"\n").unwrap_or_default()
    }

    fn compose(&mut self, run: &str, body: &impl Serialize, key: Option<&Key>) -> io::Result<()> {
        let line = &mut self.line;
        line.clear();
        // A large policy must not hold its memory for the rest of the run.
        line.shrink_to(4096);
        write!(line, r#"{{"seq":{},"time":"{}","run":"#, self.seq, time())?;
        serde_json::to_writer(&mut *line, run)?;
        // The body's braces give way to the fields before and after it.
        let brace = line.len();
        serde_json::to_writer(&mut *line, body)?;
        line[brace] = b',';
        line.pop();
        for part in [br#","prev":""#, &self.prev.0[..], b"\""] {
            line.extend_from_slice(part);
        }
        if let Some(key) = key {
            write!(line, r#","key":"{}""#, key.public())?;
            let signature = hex::encode(key.sign(&[CONTEXT, line].concat()));
            line.extend_from_slice(&[SIGNATURE, signature.as_bytes(), b"\""].concat());
        }
        line.extend_from_slice(b"}\n");
        if line.len() > MAX_LINE { Err(io::Error::other("the line would be longer than 64 MiB")) } else { Ok(()) }
    }
}

/// Whether `line` ends with `key`'s signature of all that stands before it.
pub(crate) fn is_signed(line: &[u8], key: &PublicKey) -> bool {
    let check = || {
        let (before, digits) = line.strip_suffix(b"\"}")?.split_last_chunk::<128>()?;
        // One signature has one spelling, or the last line of a record could be changed.
        let signature = hex::decode(digits).ok().filter(|_| !digits.iter().any(u8::is_ascii_uppercase))?;
        Some(key.has_signed(&[CONTEXT, before.strip_suffix(SIGNATURE)?].concat(), &signature))
    };
    check().unwrap_or(false)
}
