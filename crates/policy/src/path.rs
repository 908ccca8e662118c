//! URL paths: the ways in which servers read one, and the patterns that match them.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fmt::Write;
use std::sync::Arc;

use crate::UserError;

/// A path with more readings than this is too odd to judge, and is refused.
const MAX_READINGS: usize = 64;

/// Escapes that change a path's structure when decoded, so servers disagree about them.
const STRUCTURAL: &[u8] = b"/\\.%;?#*\0";

/// Every way in which a server could read `path`, or `None` if there are too many.
pub(crate) fn readings(path: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut found = vec![unescape(path, |byte| !STRUCTURAL.contains(&byte))];
    let plain =
        !path.iter().any(|byte| b"%\\;#".contains(byte)) && !path.windows(2).any(|pair| pair == b"//" || pair == b"/.");
    if plain {
        return Some(found);
    }
    let mut next = 0;
    while let Some(path) = found.get(next).cloned() {
        for reading in
            [decoded, backslashes_as_slashes, without_parameters, without_tail, slashes_merged, dots_resolved]
        {
            let reading = reading(&path);
            if !found.contains(&reading) {
                found.push(reading);
            }
        }
        if found.len() > MAX_READINGS {
            return None;
        }
        next += 1;
    }
    Some(found)
}

/// Decodes the escapes of the bytes that `wanted` picks, and writes the others in upper case.
fn unescape(path: &[u8], wanted: impl Fn(u8) -> bool) -> Vec<u8> {
    let mut out = Vec::with_capacity(path.len());
    let mut rest = path;
    while let Some((&first, tail)) = rest.split_first() {
        let mut byte = [0];
        match tail.split_at_checked(2) {
            Some((digits, after)) if first == b'%' && hex::decode_to_slice(digits, &mut byte).is_ok() => {
                match wanted(byte[0]) {
                    true => out.push(byte[0]),
                    false => out.extend([b'%', digits[0].to_ascii_uppercase(), digits[1].to_ascii_uppercase()]),
                }
                rest = after;
            }
            _ => {
                out.push(first);
                rest = tail;
            }
        }
    }
    out
}

fn decoded(path: &[u8]) -> Vec<u8> {
    unescape(path, |_| true)
}

fn backslashes_as_slashes(path: &[u8]) -> Vec<u8> {
    path.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect()
}

/// Servlet containers drop `;parameters` from each segment, so `..;` climbs.
fn without_parameters(path: &[u8]) -> Vec<u8> {
    segments(path).map(|segment| before(segment, b";")).collect::<Vec<_>>().join(&b'/')
}

/// A proxy that decodes before it forwards turns `%3F` into the start of a query.
fn without_tail(path: &[u8]) -> Vec<u8> {
    before(path, b"?#\0").to_vec()
}

fn slashes_merged(path: &[u8]) -> Vec<u8> {
    let mut out = path.to_vec();
    out.dedup_by(|a, b| *a == b'/' && *b == b'/');
    out
}

fn dots_resolved(path: &[u8]) -> Vec<u8> {
    let mut kept: Vec<&[u8]> = Vec::new();
    let mut ends_in_dots = false;
    for segment in segments(path) {
        ends_in_dots = matches!(segment, b"." | b"..");
        if !ends_in_dots {
            kept.push(segment);
        } else if segment == b".." && kept.len() > 1 {
            kept.pop();
        }
    }
    if ends_in_dots {
        kept.push(b"");
    }
    kept.join(&b'/')
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
}

fn before<'a>(bytes: &'a [u8], stops: &[u8]) -> &'a [u8] {
    bytes.split(|byte| stops.contains(byte)).next().unwrap_or_default()
}

/// Writes a path so that it is one word of ASCII.
pub(crate) fn escaped(path: &[u8]) -> String {
    path.iter().fold(String::new(), |mut out, &byte| {
        let _ = match byte.is_ascii_graphic() {
            true => out.write_char(byte.into()),
            false => write!(out, "%{byte:02X}"),
        };
        out
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Step {
    Byte(u8),
    /// `*`
    WithinSegment,
    /// `**`
    Anything,
    /// The next two steps, a slash and `**`, may both be left out: `/a/**` matches `/a`.
    Optional,
    Matched,
}

/// A path with `*` and `**`, as a small automaton: matching never backtracks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{text}")]
pub(crate) struct PathPattern {
    /// Both are shared, since a policy's layers and its index each have a copy of every rule.
    text: Arc<str>,
    /// One run of steps for each reading of the pattern, each ended by `Matched`.
    steps: Arc<[Step]>,
}

/// The steps that a path read so far can be at, in order.
type Positions = Vec<usize>;

impl PathPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, UserError> {
        let error = |hint: &str| UserError::new(format!("the path `{text}` cannot be matched"), hint);
        let readings = readings(text.as_bytes()).filter(|readings| escaped(&readings[0]).len() <= 2048);
        let readings = readings.ok_or_else(|| error("write a shorter path, with fewer escapes"))?;
        // The digest and every copy of the rule go by its normal form, which must mean the same.
        if unescape(escaped(&readings[0]).as_bytes(), |byte| !STRUCTURAL.contains(&byte)) != readings[0] {
            return Err(error("write a zero byte as `%00`, and a `%` that begins no escape as `%25`"));
        }
        if readings.iter().any(|reading| dots_resolved(reading) != *reading) {
            return Err(error("write it without `.` and `..` segments"));
        }
        if text.contains("***") {
            return Err(error("`*` matches within a segment and `**` across segments; there is no `***`"));
        }
        if readings[0].windows(3).any(|escape| escape == b"%2A") {
            return Err(error("write `*` in place of `%2A`"));
        }
        Ok(Self {
            text: escaped(&readings[0]).into(),
            steps: readings.iter().flat_map(|reading| compile(reading)).collect(),
        })
    }

    /// A label's pattern, in which `*` is any text, as one for the label's value after `/-`.
    pub(crate) fn of_label(pattern: &str) -> Self {
        let steps = b"/-"
            .iter()
            .chain(pattern.as_bytes())
            .map(|&byte| if byte == b'*' { Step::Anything } else { Step::Byte(byte) });
        Self { text: pattern.into(), steps: steps.chain([Step::Matched]).collect() }
    }

    pub(crate) fn matches(&self, reading: &[u8]) -> bool {
        let (mut at, mut next) = (self.start(), Positions::new());
        for &byte in reading {
            if at.is_empty() || at.iter().any(|&step| self.steps[step..].starts_with(&[Step::Anything, Step::Matched]))
            {
                break;
            }
            self.advance(&at, byte, &mut next);
            std::mem::swap(&mut at, &mut next);
        }
        self.accepts(&at)
    }

    /// The whole segments with which every match begins, without a final slash.
    pub(crate) fn folder(&self) -> Vec<u8> {
        let literal = self.steps.iter().map_while(|step| match step {
            Step::Byte(byte) if !b"%\\;".contains(byte) => Some(*byte),
            _ => None,
        });
        let mut folder: Vec<u8> = literal.collect();
        let whole = matches!(self.steps[folder.len()], Step::Optional | Step::Matched);
        if !whole {
            folder.truncate(folder.iter().rposition(|&byte| byte == b'/').unwrap_or(0));
        }
        // What follows an empty segment moves when slashes are merged.
        folder.truncate(folder.windows(2).position(|pair| pair == b"//").unwrap_or(folder.len()));
        folder.strip_suffix(b"/").unwrap_or(&folder).to_vec()
    }

    fn start(&self) -> Positions {
        let mut at = Positions::new();
        for step in (0..self.steps.len()).filter(|&step| step == 0 || self.steps[step - 1] == Step::Matched) {
            self.enter(step, &mut at);
        }
        at
    }

    fn enter(&self, step: usize, at: &mut Positions) {
        let Err(place) = at.binary_search(&step) else { return };
        at.insert(place, step);
        match self.steps[step] {
            Step::WithinSegment | Step::Anything => self.enter(step + 1, at),
            Step::Optional => [1, 3].into_iter().for_each(|skip| self.enter(step + skip, at)),
            Step::Byte(_) | Step::Matched => {}
        }
    }

    fn advance(&self, from: &Positions, byte: u8, to: &mut Positions) {
        to.clear();
        for &step in from {
            match self.steps[step] {
                Step::Byte(wanted) if wanted == byte => self.enter(step + 1, to),
                Step::WithinSegment if byte != b'/' => self.enter(step, to),
                Step::Anything => self.enter(step, to),
                _ => {}
            }
        }
    }

    fn accepts(&self, at: &Positions) -> bool {
        at.iter().any(|&step| self.steps[step] == Step::Matched)
    }
}

fn compile(mut rest: &[u8]) -> Vec<Step> {
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (found, length): (&[Step], _) = match rest {
            [b'/', b'*', b'*'] | [b'/', b'*', b'*', b'/', ..] => {
                (&[Step::Optional, Step::Byte(b'/'), Step::Anything], 3)
            }
            [b'*', b'*', ..] => (&[Step::Anything], 2),
            [b'*', ..] => (&[Step::WithinSegment], 1),
            _ => (&[Step::Byte(rest[0])], 1),
        };
        steps.extend(found);
        rest = &rest[length..];
    }
    steps.push(Step::Matched);
    steps
}

/// One path for each way in which `patterns` can match together, with which of them match it.
/// `None` if the patterns are too tangled to explore.
pub(crate) fn kinds_of_path(patterns: &[&PathPattern]) -> Option<Vec<(Vec<u8>, Vec<bool>)>> {
    const MAX_STATES: usize = 200_000;
    // Only the patterns that can still match are carried along.
    type State = Vec<(usize, Positions)>;
    let advance = |state: &State, byte: u8| -> State {
        let step = |(which, from): &(usize, Positions)| {
            let mut to = Positions::new();
            patterns[*which].advance(from, byte, &mut to);
            (!to.is_empty()).then_some((*which, to))
        };
        state.iter().filter_map(step).collect()
    };
    let start = advance(&patterns.iter().map(|pattern| pattern.start()).enumerate().collect(), b'/');
    let mut queue = VecDeque::from([(vec![b'/'], start)]);
    // A path that ends in dots reads in two ways, so it is an example only for want of a better.
    let is_dotted = |path: &[u8]| segments(path).any(|segment| matches!(segment, b"." | b".."));
    let (mut seen, mut signatures, mut kinds) = (HashSet::new(), HashSet::new(), Vec::new());
    while let Some((path, state)) = queue.pop_front() {
        let matching: Vec<usize> =
            state.iter().filter(|(which, at)| patterns[*which].accepts(at)).map(|(which, _)| *which).collect();
        if !signatures.contains(&(false, matching.clone())) && signatures.insert((is_dotted(&path), matching.clone())) {
            let mut matched = vec![false; patterns.len()];
            matching.iter().for_each(|&which| matched[which] = true);
            kinds.push((path.clone(), matched));
        }
        let wanted = state.iter().flat_map(|(which, at)| at.iter().map(|&step| patterns[*which].steps[step]));
        let mut bytes: BTreeSet<u8> =
            wanted.filter_map(|step| if let Step::Byte(byte) = step { Some(byte) } else { None }).collect();
        // One byte that no pattern waits for stands for all such bytes.
        let other =
            (b'x'..=b'z').chain(b'a'..b'x').chain(b'0'..=b'9').chain(0x80..=0xff).find(|byte| !bytes.contains(byte))?;
        bytes.insert(b'/');
        for byte in std::iter::once(other).chain(bytes) {
            let next = advance(&state, byte);
            // An empty segment reads in two ways, so it would be a poor example.
            let longer = [&path[..], &[byte]].concat();
            if !longer.ends_with(b"//") && seen.insert((byte == b'/', is_dotted(&longer), next.clone())) {
                queue.push_back((longer, next));
            }
        }
        if seen.len() > MAX_STATES {
            return None;
        }
    }
    Some(kinds)
}
