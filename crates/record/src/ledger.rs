//! The ledger of runs: a chain of signed lines that says which records there must be, and how each
//! begins and ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::chain::{Chain, Link, is_signed};
use crate::{Delivery, Key, PublicKey};

const MAX_ENTRY: u64 = 1 << 20;

pub(crate) struct LedgerOfRuns {
    pub path: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Entry {
    /// `head` is the hash of the record's first checkpoint.
    Started {
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        head: String,
    },
    /// `head` is the hash of the seal.
    Sealed { lines: u64, head: String },
    /// `was` is what `verify` said of the record just before.
    Pruned { was: String },
    /// The daemon's run that this chain belongs to was sealed on another node, by the chain `seal`.
    Ended { seal: String },
    /// Among the ledger's first `lines`, those with this line's key have been checked, and their signatures hold.
    Checked { lines: u64 },
    /// What happened after the seal, and so cannot be in the record.
    Delivery(Delivery),
    #[serde(other)]
    Unknown,
}

/// A line of the ledger. Its signature is checked only when it is needed.
#[derive(Clone, Debug, Deserialize)]
pub struct Signed {
    seq: u64,
    pub(crate) time: String,
    pub run: String,
    #[serde(flatten)]
    pub entry: Entry,
    prev: String,
    pub(crate) key: PublicKey,
    #[serde(skip)]
    pub(crate) line: Vec<u8>,
}

/// What the ledger says about some runs.
#[derive(Default)]
pub struct Listing {
    pub(crate) runs: BTreeMap<String, Vec<Signed>>,
    /// The first line, from 1, at which its chain does not hold.
    pub(crate) broken_at: Option<u64>,
    /// The last line at which it does not.
    pub(crate) last_break: u64,
    pub(crate) lines: u64,
    prev: Option<Link>,
    /// The latest `checked` line that holds: its key, and how many lines it vouches for.
    checked: OnceLock<Option<(PublicKey, u64)>>,
    checks: Vec<Signed>,
}

impl LedgerOfRuns {
    pub(crate) fn of(state: &Path) -> Self {
        Self { path: state.join("ledger.jsonl") }
    }

    /// Its end, which nobody else can read or add to until that is dropped.
    pub(crate) fn lock(&self) -> io::Result<Chain> {
        let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(&self.path)?;
        file.lock()?;
        let size = file.metadata()?.len();
        for window in [2048, 2 * MAX_ENTRY] {
            let start = size.saturating_sub(window);
            let mut tail = vec![0; (size - start) as usize];
            file.read_exact_at(&mut tail, start)?;
            let mut newlines = memchr::memrchr_iter(b'\n', &tail);
            let (end, before) = (newlines.next(), newlines.next());
            if before.is_none() && start > 0 {
                continue;
            }
            let length = end.map_or(0, |end| start + end as u64 + 1);
            if length < size {
                // A power cut left half a line, which never counted.
                file.set_len(length)?;
            }
            let last = end.map(|end| &tail[before.map_or(0, |before| before + 1)..end]);
            // A damaged line is for `verify` to report. It must not keep runs from being listed.
            let seq = last.and_then(|last| crate::LineKeys::of(last).seq).map_or(0, |seq| seq.saturating_add(1));
            return Ok(Chain::at(file, length, seq, last.map_or(Link::FIRST, Link::to)));
        }
        Err(io::Error::other(format!("{} does not end with a line of a ledger", self.path.display())))
    }

    pub(crate) fn append(&self, run: &str, entry: &Entry, key: &Key, sync: bool) -> io::Result<()> {
        let mut end = self.lock()?;
        end.append(run, entry, Some(key), false)?;
        end.file.unlock()?;
        if sync { end.file.sync_data() } else { Ok(()) }
    }

    /// Gives `each` every whole line, as of the moment at which `meanwhile` ran.
    pub(crate) fn read<T>(&self, meanwhile: impl Fn() -> T, mut each: impl FnMut(&[u8])) -> io::Result<T> {
        // If there is no ledger afterwards, there was none before.
        let early = (!self.path.exists()).then(&meanwhile);
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(early.unwrap_or_else(meanwhile)),
            file => file?,
        };
        file.lock_shared()?;
        let (size, found) = (file.metadata()?.len(), meanwhile());
        file.unlock()?;
        let (mut reader, mut line) = (BufReader::new(file.take(size)), Vec::new());
        while (&mut reader).take(MAX_ENTRY).read_until(b'\n', &mut line)? > 0 {
            if line.len() as u64 == MAX_ENTRY || line.ends_with(b"\n") {
                each(&line[..line.len() - 1]);
            }
            line.clear();
        }
        Ok(found)
    }
}

impl Signed {
    /// From 1.
    pub(crate) fn number(&self) -> u64 {
        self.seq + 1
    }

    fn is_genuine(&self) -> bool {
        is_signed(&self.line, &self.key)
    }
}

impl Listing {
    /// Takes the ledger's next line, and keeps it if it is `wanted`.
    pub fn add(&mut self, line: &[u8], wanted: impl Fn(&Signed) -> bool) {
        let (signed, prev) = (serde_json::from_slice::<Signed>(line).ok(), self.prev.replace(Link::to(line)));
        // An id names a folder, which `prune` removes.
        let signed = signed.filter(|signed| !signed.run.is_empty() && !signed.run.contains(['/', '.', '\0']));
        let follows = |signed: &Signed| prev.unwrap_or(Link::FIRST).is(&signed.prev);
        self.lines += 1;
        if !signed.as_ref().is_some_and(follows) {
            self.broken_at.get_or_insert(self.lines);
            self.last_break = self.lines;
        }
        let is_check = |signed: &Signed| matches!(signed.entry, Entry::Checked { .. });
        if let Some(signed) = signed.filter(|signed| is_check(signed) || wanted(signed)) {
            let signed = Signed { seq: self.lines - 1, line: line.to_vec(), ..signed };
            if is_check(&signed) { &mut self.checks } else { self.runs.entry(signed.run.clone()).or_default() }
                .push(signed);
        }
    }

    /// Whether the line's signature holds. A later line with the same key can vouch for it, through the chain.
    pub(crate) fn is_genuine(&self, signed: &Signed) -> bool {
        let checked = self.checked.get_or_init(|| {
            let check = self.checks.last().filter(|check| check.is_genuine())?;
            let Entry::Checked { lines } = check.entry else { return None };
            Some((check.key, lines.min(check.seq)))
        });
        checked.is_some_and(|(key, lines)| key == signed.key && (self.last_break..=lines).contains(&signed.number()))
            || signed.is_genuine()
    }

    pub fn about(&self, run: &str) -> &[Signed] {
        self.runs.get(run).map_or(&[], Vec::as_slice)
    }
}
