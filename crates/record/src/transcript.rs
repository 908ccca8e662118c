//! What a run said to models and what they answered, as JSON Lines beside its record. A message has one line however
//! often it is sent, and a call names its messages by their lines. Each `model` line of the record has the digest of
//! the file so far.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::open_regular;

/// In a run's folder, and in its archive.
pub const FILE: &str = "transcript.jsonl";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    /// `text`, `thinking`, `tool_call`, `tool_result`, `tools` or `other`.
    pub kind: String,
    /// Of the tool that is called.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub text: String,
}

/// Lines of the file, from 0, as ranges with both their ends.
pub type Lines = Vec<[usize; 2]>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub sent: Lines,
    pub answer: Lines,
    /// The provider kept what came before, so all that was sent is new.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continues: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TranscriptLine {
    Message(Message),
    Call(Turn),
}

/// Where a call's own line is, and the SHA-256 of the file's `bytes` up to its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TranscriptHead {
    pub line: usize,
    pub bytes: u64,
    pub sha256: String,
}

pub struct TranscriptWriter {
    path: PathBuf,
    /// It is made by the first call.
    file: Option<File>,
    lines: usize,
    bytes: u64,
    hash: Context,
    /// The line of each message, by its digest.
    stored: HashMap<Vec<u8>, usize>,
}

impl TranscriptWriter {
    pub fn new(folder: &Path) -> Self {
        Self {
            path: folder.join(FILE),
            file: None,
            lines: 0,
            bytes: 0,
            hash: Context::new(&SHA256),
            stored: HashMap::new(),
        }
    }

    /// Stores those that are new, as `masked` gives them.
    pub fn store(&mut self, messages: Vec<Message>, masked: impl Fn(&str) -> String) -> io::Result<Lines> {
        let mut lines = Lines::new();
        for Message { role, kind, name, text } in messages {
            let key = digest(&SHA256, format!("{role} {kind} {} {name}{text}", name.len()).as_bytes());
            let line = match self.stored.get(key.as_ref()) {
                Some(line) => *line,
                None => {
                    let message = Message { role, kind, name: masked(&name), text: masked(&text) };
                    let line = self.append(&TranscriptLine::Message(message))?;
                    self.stored.insert(key.as_ref().into(), line);
                    line
                }
            };
            match lines.last_mut().filter(|[_, last]| last + 1 == line) {
                Some([_, last]) => *last = line,
                None => lines.push([line, line]),
            }
        }
        Ok(lines)
    }

    pub fn end_call(&mut self, turn: Turn) -> io::Result<TranscriptHead> {
        let line = self.append(&TranscriptLine::Call(turn))?;
        Ok(TranscriptHead { line, bytes: self.bytes, sha256: hex::encode(self.hash.clone().finish()) })
    }

    /// What a failed write leaves, the next one writes over.
    fn append(&mut self, line: &TranscriptLine) -> io::Result<usize> {
        let mut bytes = serde_json::to_vec(line)?;
        bytes.push(b'\n');
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::options().write(true).create_new(true).mode(0o600).open(&self.path)?),
        };
        file.write_all_at(&bytes, self.bytes)?;
        // The record must not outlast, in a power cut, what it vouches for.
        if matches!(line, TranscriptLine::Call(_)) {
            file.sync_data()?;
        }
        self.hash.update(&bytes);
        (self.bytes, self.lines) = (self.bytes + bytes.len() as u64, self.lines + 1);
        Ok(self.lines - 1)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TranscriptError {
    #[error("its transcript cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("its transcript is not the one that its record names, so that was changed")]
    Changed,
}

impl TranscriptHead {
    /// Gives `each` the lines that it covers. They are to be believed only if this succeeds.
    pub fn read(&self, folder: &Path, mut each: impl FnMut(&[u8])) -> Result<(), TranscriptError> {
        let mut file = BufReader::new(open_regular(&folder.join(FILE))?.take(self.bytes));
        let (mut hash, mut line) = (Context::new(&SHA256), Vec::new());
        while file.read_until(b'\n', &mut line)? > 0 {
            hash.update(&line);
            each(&line);
            line.clear();
        }
        if hex::encode(hash.finish()) == self.sha256 { Ok(()) } else { Err(TranscriptError::Changed) }
    }
}
