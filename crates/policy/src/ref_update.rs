//! What a push does to one ref.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One command of a push.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefUpdate {
    pub name: String,
    pub old: String,
    pub new: String,
}

impl RefUpdate {
    /// From a refspec as `git push` takes it, with a branch or `refs/…` as its destination.
    pub(crate) fn parse(text: &str) -> Self {
        let text = text.strip_prefix('+').unwrap_or(text);
        let (source, name) = text.split_once(':').unwrap_or((text, text));
        let new = if source.is_empty() { "0" } else { "1" };
        let name = if name.starts_with("refs/") { name.into() } else { format!("refs/heads/{name}") };
        Self { name, old: String::new(), new: new.into() }
    }

    pub fn is_deletion(&self) -> bool {
        self.new.bytes().all(|digit| digit == b'0')
    }
}

/// As `git push` and `check` take it.
impl fmt::Display for RefUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_deletion() { ":" } else { "" }, self.name)
    }
}
