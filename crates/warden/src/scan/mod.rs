//! Finds secrets, and overwrites them with as many bytes, so that no length or framing changes.
//!
//! The search must also tell where a secret *may* be beginning at the end of a chunk, which no
//! multi-pattern library does. So it is a table of four-byte beginnings and a probe at each hit.

mod known;
mod shapes;
mod sieve;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

pub(crate) use known::{Known, stand_in};
use known::{SHORTEST_SECRET, spellings};
use regex::bytes::Regex;
use secrecy::{ExposeSecret, SecretString};
use shapes::{SHAPES, Shape};
pub use sieve::Sieve;

const REDACTED: u8 = b'*';
const WORDS: usize = 1 << 12;

pub struct Scanner {
    /// Sorted by first byte; among equals, the one to prefer comes first.
    leads: Vec<Lead>,
    /// One bit for the hash of each lead's first four bytes.
    beginnings: Box<[u64; WORDS]>,
    patterns: Vec<(Arc<str>, Regex)>,
    /// They look like keys on purpose.
    stand_ins: Vec<String>,
    /// It guards the run from a secret, so it must never let a part of one go.
    masks: bool,
}

/// Bytes with which a secret begins.
struct Lead {
    bytes: Vec<u8>,
    detector: Arc<str>,
    kind: Kind,
}

enum Kind {
    /// The lead is the whole secret. Without a replacement it is redacted.
    Whole {
        replacement: Option<Vec<u8>>,
    },
    Prefix(&'static Shape),
}

enum Probe {
    Nothing,
    /// More bytes could make it a secret, or a longer one.
    Unfinished,
    Secret(usize),
}

struct Found<'a> {
    range: Range<usize>,
    detector: &'a Arc<str>,
    replacement: Option<&'a [u8]>,
}

impl Found<'_> {
    fn overwrite(&self, text: &mut [u8]) {
        let filler = self.replacement.unwrap_or(&[REDACTED]).iter().cycle();
        text[self.range.clone()].iter_mut().zip(filler).for_each(|(byte, filler)| *byte = *filler);
    }
}

fn bit_of(beginning: &[u8; 4]) -> (usize, u64) {
    let hash = u32::from_le_bytes(*beginning).wrapping_mul(0x9e37_79b1) >> 14;
    (hash as usize / 64, 1 << (hash % 64))
}

impl Lead {
    /// Every four bytes with which a match can begin.
    fn beginnings(&self) -> Vec<[u8; 4]> {
        match (&self.kind, &self.bytes[..]) {
            (Kind::Prefix(shape), &[a, b, c]) => {
                (0..=u8::MAX).filter(|&byte| (shape.body)(byte)).map(|byte| [a, b, c, byte]).collect()
            }
            (Kind::Prefix(_), &[a, b, c, d, ..]) => vec![[a, b, c, d]],
            // Whole, or broken by the end of a line.
            (_, &[a, b, c, d, ..]) => {
                vec![
                    [a, b, c, d],
                    [a, b, c, b'\n'],
                    [a, b, c, b'\r'],
                    [a, b, b'\n', c],
                    [a, b, b'\r', b'\n'],
                    [a, b'\n', b, c],
                    [a, b'\r', b'\n', b],
                ]
            }
            _ => Vec::new(),
        }
    }
}

impl Scanner {
    /// Knows only the well-known shapes.
    pub fn of_shapes() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Scanner>> = LazyLock::new(|| Scanner::knowing([]).into());
        SHARED.clone()
    }

    /// Knows the shapes, and these values by their names.
    pub fn knowing(secrets: impl IntoIterator<Item = (String, SecretString)>) -> Self {
        Self::outgoing(
            &Vec::from_iter(secrets.into_iter().filter_map(|(name, value)| Known::withheld(&name, value))),
            Vec::new(),
        )
    }

    pub fn masked_labels(&self, labels: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        labels.iter().map(|(key, value)| (key.clone(), self.masked(value).into_owned())).collect()
    }

    pub fn finds(&self, text: &[u8]) -> bool {
        !self.secrets_in(text).is_empty()
    }

    /// Whether `text` holds a secret that is known by its value, and not just by its shape.
    pub(crate) fn finds_known(&self, text: &[u8]) -> bool {
        self.secrets_in(text).iter().any(|found| !SHAPES.iter().any(|shape| shape.name == &**found.detector))
    }

    pub(crate) fn outgoing(known: &[Known], patterns: Vec<(Arc<str>, Regex)>) -> Self {
        let mut leads = Vec::new();
        for known in known.iter().filter(|known| known.secret.expose_secret().len() >= SHORTEST_SECRET) {
            let lead = |spelling: String| Lead {
                bytes: spelling.into(),
                detector: known.detector.clone(),
                kind: Kind::Whole { replacement: None },
            };
            leads.extend(spellings(known.secret.expose_secret()).into_iter().map(lead));
        }
        for shape in SHAPES {
            let detector: Arc<str> = shape.name.into();
            leads.extend(shape.prefixes.iter().map(|prefix| Lead {
                bytes: prefix.as_bytes().into(),
                detector: detector.clone(),
                kind: Kind::Prefix(shape),
            }));
        }
        let stand_ins = known.iter().filter_map(|known| known.stand_in.clone()).collect();
        Self { patterns, stand_ins, masks: false, ..Self::with_leads(leads) }
    }

    pub(crate) fn incoming(known: &[Known]) -> Self {
        let mut leads = Vec::new();
        for (known, stand_in) in known.iter().filter_map(|known| Some((known, known.stand_in.as_ref()?))) {
            let pairs = spellings(known.secret.expose_secret()).into_iter().zip(spellings(stand_in));
            leads.extend(pairs.filter(|(real, _)| real.len() > 3).map(|(real, harmless)| Lead {
                bytes: real.into(),
                detector: known.detector.clone(),
                kind: Kind::Whole { replacement: Some(harmless.into_bytes()).filter(|bytes| !bytes.is_empty()) },
            }));
        }
        Self::with_leads(leads)
    }

    fn with_leads(mut leads: Vec<Lead>) -> Self {
        let length = |lead: &Lead| if matches!(lead.kind, Kind::Whole { .. }) { lead.bytes.len() } else { 0 };
        leads.sort_by_key(|lead| (lead.bytes[0], std::cmp::Reverse(length(lead))));
        leads.dedup_by(|later, first| later.bytes == first.bytes);
        let mut beginnings = Box::new([0; WORDS]);
        for (word, bit) in leads.iter().flat_map(Lead::beginnings).map(|beginning| bit_of(&beginning)) {
            beginnings[word] |= bit;
        }
        Self { leads, beginnings, patterns: Vec::new(), stand_ins: Vec::new(), masks: true }
    }

    /// A copy of `text` with its secrets overwritten, or `None` if it has none.
    pub fn clean(&self, text: &[u8], mut on_found: impl FnMut(&Arc<str>)) -> Option<Vec<u8>> {
        let mut cleaned = None;
        for found in self.secrets_in(text) {
            on_found(found.detector);
            found.overwrite(cleaned.get_or_insert_with(|| text.to_vec()));
        }
        cleaned
    }

    /// `text` as a record or a message may hold it.
    pub fn masked<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.clean(text.as_bytes(), |_| ())
            .map_or(text.into(), |cleaned| String::from_utf8_lossy(&cleaned).into_owned().into())
    }

    fn next_beginning(&self, text: &[u8]) -> Option<usize> {
        let begins = |beginning: &[u8; 4]| {
            let (word, bit) = bit_of(beginning);
            self.beginnings[word] & bit != 0
        };
        // Eight places to a branch: nearly all of a text has no hit.
        let mut clear = 0;
        while let Some(block) = text[clear..].first_chunk::<11>()
            && !block.array_windows().fold(false, |any, beginning| any | begins(beginning))
        {
            clear += 8;
        }
        text[clear..].array_windows().position(begins).map(|offset| clear + offset)
    }

    /// The secrets in a text that is complete.
    fn secrets_in(&self, text: &[u8]) -> Vec<Found<'_>> {
        match self.patterns.is_empty() && self.next_beginning(text).is_none() {
            true => Vec::new(),
            false => self.search(text, 0, true).0,
        }
    }

    /// The secrets that begin at `from` or later, and the first place where one may be beginning.
    /// With `settle`, a secret that runs to the end is taken as it is.
    fn search(&self, text: &[u8], from: usize, settle: bool) -> (Vec<Found<'_>>, usize) {
        let (mut found, mut unfinished) = (Vec::new(), text.len());
        let mut at = from;
        while at < text.len() {
            // The last three bytes are too few for the table, and are probed regardless.
            at = self.next_beginning(&text[at..]).map_or(at.max(text.len().saturating_sub(3)), |offset| at + offset);
            let mut next = at + 1;
            let first = self.leads.partition_point(|lead| lead.bytes[0] < text[at]);
            for lead in self.leads[first..].iter().take_while(|lead| lead.bytes[0] == text[at]) {
                match self.probe(lead, text, at, settle) {
                    Probe::Nothing => {}
                    Probe::Unfinished if !settle => return (self.with_patterns(found, text, from, settle), at),
                    Probe::Unfinished => unfinished = unfinished.min(at),
                    Probe::Secret(length) => {
                        next = at + length;
                        let replacement =
                            if let Kind::Whole { replacement } = &lead.kind { replacement.as_deref() } else { None };
                        found.push(Found { range: at..next, detector: &lead.detector, replacement });
                        break;
                    }
                }
            }
            at = next;
        }
        (self.with_patterns(found, text, from, settle), unfinished)
    }

    fn with_patterns<'a>(
        &'a self,
        mut found: Vec<Found<'a>>,
        text: &[u8],
        from: usize,
        settle: bool,
    ) -> Vec<Found<'a>> {
        for (detector, pattern) in &self.patterns {
            let mut at = from;
            while let Some(hit) = pattern.find_at(text, at).filter(|hit| !hit.is_empty()) {
                at = hit.end();
                let may_grow = !settle && at == text.len() && hit.len() < sieve::PATTERN_REACH;
                let harmless = self.is_stand_in(hit.as_bytes()) || hit.as_bytes().iter().all(|&byte| byte == REDACTED);
                if !may_grow && !harmless {
                    found.push(Found { range: hit.range(), detector, replacement: None });
                }
            }
        }
        found
    }

    fn probe(&self, lead: &Lead, text: &[u8], at: usize, settle: bool) -> Probe {
        if !self.masks && matches!(lead.kind, Kind::Whole { .. }) {
            return probe_across_lines(&lead.bytes, &text[at..]);
        }
        let Some(after) = text[at..].strip_prefix(&lead.bytes[..]) else {
            return if lead.bytes.starts_with(&text[at..]) { Probe::Unfinished } else { Probe::Nothing };
        };
        let Kind::Prefix(shape) = lead.kind else { return Probe::Secret(lead.bytes.len()) };
        // A short prefix also ends ordinary words, as in `task-`, and turns up in base64.
        let weak = lead.bytes.len() <= 4 && !lead.bytes.starts_with(b"gh");
        if weak && continues_a_word(&text[..at]) {
            return Probe::Nothing;
        }
        let length = after.iter().take(shape.most + 1).take_while(|&&byte| (shape.body)(byte)).count();
        let whole = &text[at..][..lead.bytes.len() + length.min(shape.most)];
        let at_the_end = length == after.len() && length <= shape.most;
        match length >= shape.least && !(weak && length > shape.most) {
            true if at_the_end && !settle => Probe::Unfinished,
            true if !self.is_stand_in(whole) => Probe::Secret(whole.len()),
            false if at_the_end => Probe::Unfinished,
            _ => Probe::Nothing,
        }
    }

    fn is_stand_in(&self, text: &[u8]) -> bool {
        self.stand_ins
            .iter()
            .any(|stand_in| text.starts_with(stand_in.as_bytes()) || stand_in.as_bytes().starts_with(text))
    }
}

/// `base64` and `xxd` break their output into lines, and so may break a secret.
fn probe_across_lines(secret: &[u8], text: &[u8]) -> Probe {
    let mut rest = text;
    for wanted in secret {
        if rest.first() != Some(wanted) {
            rest = rest.strip_prefix(b"\r").unwrap_or(rest);
            rest = rest.strip_prefix(b"\n").unwrap_or(rest);
        }
        match rest.split_off_first() {
            Some(byte) if byte == wanted => {}
            Some(_) => return Probe::Nothing,
            None => return Probe::Unfinished,
        }
    }
    Probe::Secret(text.len() - rest.len())
}

/// Whether `before` ends within a word. An escape such as `\n` or `%20` ends one.
fn continues_a_word(before: &[u8]) -> bool {
    match before {
        [.., b'\\', _] | [.., b'%', _, _] => false,
        [.., last] => last.is_ascii_alphanumeric(),
        [] => false,
    }
}
