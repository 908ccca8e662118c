//! Scans a stream in constant memory. It holds back only what may be the beginning of a secret.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use policy::{OnFound, SecretActions};

use crate::scan::json::LOOK_BACK;
use crate::scan::scanner::{PATTERN_REACH, REDACT_ALL, Scanner};

/// A beginning shorter than this is far more likely the end of an ordinary message.
const MIN_SUSPECT_PREFIX: usize = 4;

pub struct StreamScanner {
    scanner: Arc<Scanner>,
    actions: SecretActions,
    window: Vec<u8>,
    /// What lies before this place in the window has been passed on.
    passed: usize,
    /// No secret begins before this place.
    cleared: usize,
    /// How many bytes at the end match the beginning of a known secret or shape.
    unfinished: usize,
}

impl StreamScanner {
    /// Overwrites every secret.
    pub fn new(scanner: Arc<Scanner>) -> Self {
        Self::with_actions(scanner, REDACT_ALL)
    }

    /// Overwrites those that `actions` do more than report.
    pub fn with_actions(scanner: Arc<Scanner>, actions: SecretActions) -> Self {
        Self { scanner, actions, window: Vec::new(), passed: 0, cleared: 0, unfinished: 0 }
    }

    /// Returns what may be passed on now, with secrets overwritten. Their detectors join `found`.
    /// A first chunk that is given as a `Vec` is not copied.
    pub fn push<'a>(&mut self, chunk: impl Into<Cow<'a, [u8]>>, found: &mut Vec<(Arc<str>, OnFound)>) -> Vec<u8> {
        match self.window.is_empty() {
            true => self.window = chunk.into().into_owned(),
            false => self.window.extend_from_slice(&chunk.into()),
        }
        self.scan(false, found)
    }

    /// Gives up all that is held. If it turns out to begin a secret, the rest is still caught.
    pub fn flush(&mut self, found: &mut Vec<(Arc<str>, OnFound)>) -> Vec<u8> {
        self.scan(true, found)
    }

    /// Gives up all that is held, and makes ready for an unrelated stream.
    pub fn finish(&mut self, found: &mut Vec<(Arc<str>, OnFound)>) -> Vec<u8> {
        let rest = self.flush(found);
        *self = Self::with_actions(self.scanner.clone(), self.actions);
        rest
    }

    /// How long to wait for more before a `flush`, lest a conversation stall on the held bytes.
    pub fn timeout(&self) -> Option<Duration> {
        match self.unfinished {
            _ if self.passed == self.window.len() => None,
            ..MIN_SUSPECT_PREFIX => Some(Duration::from_millis(20)),
            _ if self.scanner.masks => None,
            _ => Some(Duration::from_secs(5)),
        }
    }

    fn scan(&mut self, is_final: bool, found: &mut Vec<(Arc<str>, OnFound)>) -> Vec<u8> {
        let (secrets, unfinished_from) = self.scanner.search(&self.window, self.cleared, is_final, self.actions);
        for secret in secrets {
            if secret.action != OnFound::Report {
                secret.overwrite(&mut self.window);
            }
            found.push((secret.detector.clone(), secret.action));
        }
        let length = self.window.len();
        let reach = if self.scanner.patterns.is_empty() { 0 } else { PATTERN_REACH };
        let cleared = unfinished_from.min(length.saturating_sub(reach)).max(self.cleared);
        let passed = if is_final { length } else { cleared.max(self.passed) };
        let done = cleared.saturating_sub(LOOK_BACK);
        let kept = self.window[done..].to_vec();
        let mut out = std::mem::replace(&mut self.window, kept);
        out.truncate(passed);
        out.drain(..self.passed);
        (self.passed, self.cleared, self.unfinished) = (passed - done, cleared - done, length - unfinished_from);
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scan::known::Known;
    use crate::scan::shapes::SHAPES;

    fn scan(scanner: &Arc<Scanner>, pieces: &[&[u8]]) -> (Vec<u8>, Vec<(Arc<str>, OnFound)>) {
        let (mut stream, mut found) = (StreamScanner::new(scanner.clone()), Vec::new());
        let mut out: Vec<u8> = pieces.iter().flat_map(|piece| stream.push(*piece, &mut found)).collect();
        out.extend(stream.finish(&mut found));
        (out, found)
    }

    #[test]
    fn every_shape_is_redacted_whole_wherever_the_stream_is_cut() {
        let scanner = Scanner::of_shapes();
        for (shape, prefix) in SHAPES.iter().flat_map(|shape| shape.prefixes.iter().map(move |prefix| (shape, prefix)))
        {
            let key = |length| format!("\"{prefix}{}\"", "7".repeat(length)).into_bytes();
            let text = key(shape.min_length);
            for (first, second) in (0..text.len()).map(|cut| text.split_at(cut)) {
                let redacted = format!("\"{}\"", "*".repeat(text.len() - 2)).into_bytes();
                assert_eq!(
                    scan(&scanner, &[first, second]),
                    (redacted, vec![(shape.name.into(), OnFound::Redact)]),
                    "{prefix}"
                );
            }
            assert!(!scanner.finds(&key(12)), "{prefix}");
        }
    }

    #[test]
    fn a_beginning_that_was_let_go_does_not_hide_the_rest() {
        let known = [Known::credential("lab", &"dummy-secret".into(), "stand-in-abc")];
        let (mut stream, mut found) = (StreamScanner::new(Arc::new(Scanner::outgoing(&known, Vec::new()))), Vec::new());
        assert_eq!(stream.push(&b"a du"[..], &mut found), b"a ");
        assert_eq!((stream.timeout().is_some(), stream.flush(&mut found)), (true, b"du".to_vec()));
        assert_eq!((stream.push(&b"mmy-secret!"[..], &mut found), found.len()), (b"**********!".to_vec(), 1));
    }

    #[test]
    fn ordinary_text_passes_unchanged_and_little_of_it_is_kept() {
        let (mut stream, mut found) = (StreamScanner::new(Scanner::of_shapes()), Vec::new());
        let text = include_str!("scanner.rs").repeat(20);
        let mut out = Vec::new();
        for piece in text.as_bytes().chunks(97) {
            out.extend(stream.push(piece, &mut found));
            assert!(stream.window.len() < 40);
        }
        out.extend(stream.finish(&mut found));
        assert!(out == text.as_bytes() && found.is_empty());
    }
}
