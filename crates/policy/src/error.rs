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
        let nearest = known
            .iter()
            .map(|candidate| (strsim::damerau_levenshtein(&lower, &candidate.to_lowercase()), candidate))
            .min()
            .filter(|(distance, candidate)| *distance <= candidate.len().div_ceil(3));
        let hint = match nearest {
            Some((_, candidate)) => format!("did you mean `{candidate}`?"),
            None => format!("choose from `{}`", known.join("`, `")),
        };
        Self::new(format!("unknown {kind} `{word}`"), hint)
    }
}
