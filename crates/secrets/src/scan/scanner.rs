//! Finds secrets, and overwrites them with as many bytes, so that no length or framing changes.
//!
//! The search must also tell where a secret *may* be beginning at the end of a chunk, which no
//! multi-pattern library does. So it is a table of four-byte beginnings and a probe at each hit.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use policy::{Issuers, OnFound, SecretActions, SecretKind};
use regex::bytes::Regex;
use secrecy::{ExposeSecret, SecretString};

use crate::scan::beginnings::Beginnings;
use crate::scan::json::{self, REDACTED};
use crate::scan::known::{Known, MIN_SECRET, spellings};
use crate::scan::shapes::{SHAPES, Shape};

/// The longest match of a user's pattern that is found across a chunk's border.
pub(super) const PATTERN_REACH: usize = 1024;
pub(super) const REDACT_ALL: SecretActions = SecretActions::always(OnFound::Redact);

pub struct Scanner {
    /// Sorted by first byte; among equals, the one to prefer comes first.
    needles: Vec<Needle>,
    beginnings: Beginnings,
    pub(super) patterns: Vec<(Arc<str>, Regex)>,
    /// They look like keys on purpose.
    stand_ins: Vec<String>,
    /// It masks what the run receives, so it must never pass on a part of a secret.
    pub(super) masks: bool,
}

/// Bytes with which a secret begins.
struct Needle {
    bytes: Vec<u8>,
    detector: Arc<str>,
    secret_kind: SecretKind,
    issuers: Issuers,
    kind: Kind,
}

enum Kind {
    /// The needle is the whole secret. Without a replacement it is redacted.
    Whole {
        replacement: Option<Vec<u8>>,
    },
    Prefix(&'static Shape),
}

enum Probe {
    Nothing,
    /// More bytes could make it a secret, or a longer one.
    Unfinished,
    Secret(usize, SecretKind),
}

pub(super) struct Found<'a> {
    range: Range<usize>,
    pub detector: &'a Arc<str>,
    replacement: Option<&'a [u8]>,
    pub action: OnFound,
}

impl Found<'_> {
    pub(super) fn overwrite(&self, text: &mut [u8]) {
        let (range, filler) = match self.replacement {
            Some(replacement) => (self.range.clone(), replacement),
            None => (json::between_escapes(text, self.range.clone()), &[REDACTED][..]),
        };
        text[range].iter_mut().zip(filler.iter().cycle()).for_each(|(byte, filler)| *byte = *filler);
    }
}

impl Needle {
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
                    [a, b, c, b'\\'],
                    [a, b, b'\\', b'n'],
                    [a, b'\\', b'n', b],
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
        !self.secrets_in(text, REDACT_ALL).is_empty()
    }

    /// Whether `text` holds a secret that is known by more than its shape, and is neither the project's nor of `issuers`.
    pub fn finds_known(&self, text: &[u8], issuers: Issuers) -> bool {
        self.secrets_in(text, REDACT_ALL.ignoring(SecretKind::Project).towards(issuers))
            .iter()
            .any(|found| !SHAPES.iter().any(|shape| shape.name == &**found.detector))
    }

    pub(crate) fn outgoing(known: &[Known], patterns: Vec<(Arc<str>, Regex)>) -> Self {
        let mut needles = Vec::new();
        for known in known.iter().filter(|known| known.secret.expose_secret().len() >= MIN_SECRET) {
            let value = known.secret.expose_secret();
            let needle = |spelling: String| Needle {
                kind: Kind::Whole { replacement: (spelling == value).then(|| json::filler_for(value)).flatten() },
                bytes: spelling.into(),
                detector: known.detector.clone(),
                secret_kind: known.kind,
                issuers: known.issuers,
            };
            needles.extend(spellings(value).into_iter().map(needle));
        }
        for shape in SHAPES {
            let detector: Arc<str> = shape.name.into();
            needles.extend(shape.prefixes.iter().map(|prefix| Needle {
                bytes: prefix.as_bytes().into(),
                detector: detector.clone(),
                secret_kind: SecretKind::Key,
                issuers: Issuers::NONE,
                kind: Kind::Prefix(shape),
            }));
        }
        let stand_ins = known.iter().filter_map(|known| known.stand_in.clone()).collect();
        Self { patterns, stand_ins, masks: false, ..Self::with_needles(needles) }
    }

    pub(crate) fn incoming(known: &[Known]) -> Self {
        let mut needles = Vec::new();
        for (known, stand_in) in known.iter().filter_map(|known| Some((known, known.stand_in.as_ref()?))) {
            let pairs = spellings(known.secret.expose_secret()).into_iter().zip(spellings(stand_in));
            needles.extend(pairs.filter(|(real, _)| real.len() > 3).map(|(real, harmless)| Needle {
                bytes: real.into(),
                detector: known.detector.clone(),
                secret_kind: known.kind,
                issuers: known.issuers,
                kind: Kind::Whole { replacement: Some(harmless.into_bytes()).filter(|bytes| !bytes.is_empty()) },
            }));
        }
        Self::with_needles(needles)
    }

    fn with_needles(mut needles: Vec<Needle>) -> Self {
        let length = |needle: &Needle| if matches!(needle.kind, Kind::Whole { .. }) { needle.bytes.len() } else { 0 };
        needles.sort_by_key(|needle| {
            let laxness = [SecretKind::Ordinary, SecretKind::Project].map(|kind| needle.secret_kind == kind);
            (needle.bytes[0], std::cmp::Reverse(length(needle)), laxness, needle.issuers != Issuers::NONE)
        });
        needles.dedup_by(|later, first| later.bytes == first.bytes);
        let beginnings = Beginnings::new(needles.iter().flat_map(Needle::beginnings));
        Self { needles, beginnings, patterns: Vec::new(), stand_ins: Vec::new(), masks: true }
    }

    /// A copy of `text` with its secrets overwritten, or `None` if it has none.
    pub fn clean(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.redact(text, REDACT_ALL, |_, _| ())
    }

    /// The same for just the secrets that `actions` redact. `on_found` is called for all that they look for.
    pub fn redact(
        &self,
        text: &[u8],
        actions: SecretActions,
        mut on_found: impl FnMut(&Arc<str>, OnFound),
    ) -> Option<Vec<u8>> {
        let mut cleaned = None;
        for found in self.secrets_in(text, actions) {
            on_found(found.detector, found.action);
            if found.action == OnFound::Redact {
                found.overwrite(cleaned.get_or_insert_with(|| text.to_vec()));
            }
        }
        cleaned
    }

    /// `text` as a record or a message may hold it.
    pub fn masked<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.clean(text.as_bytes()).map_or(text.into(), |cleaned| String::from_utf8_lossy(&cleaned).into_owned().into())
    }

    /// The secrets in a text that is complete.
    fn secrets_in(&self, text: &[u8], actions: SecretActions) -> Vec<Found<'_>> {
        match self.patterns.is_empty() && self.beginnings.find(text).is_none() {
            true => Vec::new(),
            false => self.search(text, 0, true, actions).0,
        }
    }

    /// The secrets that begin at `from` or later, and the first place where one may be beginning.
    /// With `is_final`, a secret that runs to the end is taken as it is.
    pub(super) fn search(
        &self,
        text: &[u8],
        from: usize,
        is_final: bool,
        actions: SecretActions,
    ) -> (Vec<Found<'_>>, usize) {
        let (mut found, mut unfinished) = (Vec::new(), text.len());
        let (mut at, mut key_ends) = (from, from);
        while at < text.len() {
            // The last three bytes are too few for the table, and are probed regardless.
            at = self.beginnings.find(&text[at..]).map_or(at.max(text.len().saturating_sub(3)), |offset| at + offset);
            let mut next = at + 1;
            let first = self.needles.partition_point(|needle| needle.bytes[0] < text[at]);
            for needle in self.needles[first..].iter().take_while(|needle| needle.bytes[0] == text[at]) {
                let is_key = needle.secret_kind == SecretKind::Key;
                if actions.on(needle.secret_kind).is_none()
                    || actions.spares(needle.issuers)
                    || (is_key && at < key_ends)
                {
                    continue;
                }
                match self.probe(needle, text, at, is_final) {
                    Probe::Nothing => {}
                    Probe::Unfinished if !is_final => {
                        return (self.with_patterns(found, text, from, is_final, actions), at);
                    }
                    Probe::Unfinished => unfinished = unfinished.min(at),
                    Probe::Secret(length, kind) => {
                        // A key that is only reported must not hide a known value within it.
                        *if is_key { &mut key_ends } else { &mut next } = at + length;
                        let replacement =
                            if let Kind::Whole { replacement } = &needle.kind { replacement.as_deref() } else { None };
                        let (range, detector) = (at..at + length, &needle.detector);
                        found.extend(actions.on(kind).map(|action| Found { range, detector, replacement, action }));
                        break;
                    }
                }
            }
            at = next;
        }
        (self.with_patterns(found, text, from, is_final, actions), unfinished)
    }

    fn with_patterns<'a>(
        &'a self,
        mut found: Vec<Found<'a>>,
        text: &[u8],
        from: usize,
        is_final: bool,
        actions: SecretActions,
    ) -> Vec<Found<'a>> {
        let Some(action) = actions.on(SecretKind::Key) else { return found };
        for (detector, pattern) in &self.patterns {
            let mut at = from;
            while let Some(hit) = pattern.find_at(text, at).filter(|hit| !hit.is_empty()) {
                at = hit.end();
                let may_grow = !is_final && at == text.len() && hit.len() < PATTERN_REACH;
                let harmless = self.is_stand_in(hit.as_bytes()) || hit.as_bytes().iter().all(|&byte| byte == REDACTED);
                if !may_grow && !harmless {
                    found.push(Found { range: hit.range(), detector, replacement: None, action });
                }
            }
        }
        found
    }

    fn probe(&self, needle: &Needle, text: &[u8], at: usize, is_final: bool) -> Probe {
        if !self.masks && matches!(needle.kind, Kind::Whole { .. }) {
            return probe_across_lines(needle, &text[at..]);
        }
        let Some(after) = text[at..].strip_prefix(&needle.bytes[..]) else {
            return if needle.bytes.starts_with(&text[at..]) { Probe::Unfinished } else { Probe::Nothing };
        };
        let Kind::Prefix(shape) = needle.kind else { return Probe::Secret(needle.bytes.len(), needle.secret_kind) };
        // A short prefix also ends ordinary words, as in `task-`, and turns up in base64.
        let weak = needle.bytes.len() <= 4 && !needle.bytes.starts_with(b"gh");
        if weak && continues_a_word(&text[..at]) {
            return Probe::Nothing;
        }
        let length = after.iter().take(shape.max_length + 1).take_while(|&&byte| (shape.body)(byte)).count();
        let whole = &text[at..][..needle.bytes.len() + length.min(shape.max_length)];
        let at_the_end = length == after.len() && length <= shape.max_length;
        match length >= shape.min_length && !(weak && length > shape.max_length) {
            true if at_the_end && !is_final => Probe::Unfinished,
            true if !self.is_stand_in(whole) => probe_key(shape, whole.len(), &text[at + whole.len()..], is_final),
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

/// In a signed link or form, the date of the signature follows the id of its key.
fn probe_key(shape: &Shape, length: usize, after: &[u8], is_final: bool) -> Probe {
    let dates: &[&[u8]] = if shape.name == "aws-access-key-id" { &[b"/20", b"%2F20"] } else { &[] };
    if dates.iter().any(|date| after.starts_with(date)) {
        Probe::Secret(length, SecretKind::Login)
    } else if !is_final && dates.iter().any(|date| date.starts_with(after)) {
        Probe::Unfinished
    } else {
        Probe::Secret(length, SecretKind::Key)
    }
}

/// `base64` and `xxd` break their output into lines, and so may break a secret. JSON escapes the breaks.
fn probe_across_lines(needle: &Needle, text: &[u8]) -> Probe {
    let mut rest = text;
    for wanted in &needle.bytes {
        if rest.first() != Some(wanted) {
            if rest == b"\\" {
                return Probe::Unfinished;
            }
            rest = rest.strip_prefix(b"\r").unwrap_or(rest);
            rest = rest.strip_prefix(b"\n").or_else(|| rest.strip_prefix(b"\\n")).unwrap_or(rest);
        }
        match rest.split_off_first() {
            Some(byte) if byte == wanted => {}
            Some(_) => return Probe::Nothing,
            None => return Probe::Unfinished,
        }
    }
    Probe::Secret(text.len() - rest.len(), needle.secret_kind)
}

/// Whether `before` ends within a word. An escape such as `\n` or `%20` ends one.
fn continues_a_word(before: &[u8]) -> bool {
    match before {
        [.., b'\\', _] | [.., b'%', _, _] => false,
        [.., last] => last.is_ascii_alphanumeric(),
        [] => false,
    }
}
