//! An error in what a user wrote, with a hint on how to fix it.

use std::fmt;
use std::path::Path;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what}\n    hint: {hint}")]
pub struct UserError {
    pub what: String,
    pub hint: String,
}

impl UserError {
    pub fn new(what: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { what: what.into(), hint: hint.into() }
    }

    /// For `map_err`: `action`, such as `write`, failed on a file or a folder.
    pub fn cannot<E: fmt::Display>(action: &str, path: &Path, hint: &str) -> impl FnOnce(E) -> Self {
        move |error| Self::new(format!("cannot {action} {}: {error}", path.display()), hint)
    }

    /// What is wrong and its hint, from a message that has been made text.
    pub fn parts_of(message: &str) -> Option<(&str, &str)> {
        message.split_once("\n    hint: ")
    }

    /// A word that is none of the `known` ones. The hint is the nearest, or else the whole list.
    pub fn unknown(kind: &str, word: &str, known: &[&str]) -> Self {
        let lower = word.trim().to_lowercase();
        // The dashes that all flags share are no likeness.
        let word_alone = lower.trim_start_matches('-');
        let slips = |candidate: &str| {
            let candidate = candidate.trim_start_matches('-').to_lowercase();
            let length = candidate.len().max(word_alone.len());
            let distance = strsim::damerau_levenshtein(word_alone, &candidate);
            let is_its_start = word_alone.len() >= 3 && candidate.starts_with(word_alone);
            (is_its_start || distance <= (length / 4).max(usize::from(length >= 3))).then_some(distance)
        };
        let hint = match known.iter().filter_map(|candidate| Some((slips(candidate)?, candidate))).min() {
            Some((_, candidate)) => format!("did you mean `{candidate}`?"),
            None => format!("choose from `{}`", known.join("`, `")),
        };
        Self::new(format!("unknown {kind} `{word}`"), hint)
    }
}
