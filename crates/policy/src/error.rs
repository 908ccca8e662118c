//! An error in what a user wrote, with a hint on how to fix it.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserError {
    pub what: String,
    pub hint: String,
}

impl UserError {
    pub fn new(what: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { what: what.into(), hint: hint.into() }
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

impl fmt::Display for UserError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n    hint: {}", self.what, self.hint)
    }
}

impl std::error::Error for UserError {}
