//! The answer to a question, and the rule that gave it.

use super::index::Entry;
use crate::{List, Origin, Reason, Verdict};

#[derive(Clone, Copy, Debug)]
pub struct Decision<'a> {
    pub verdict: Verdict,
    /// Set for every `Deny`.
    pub reason: Option<Reason>,
    /// The rule that decided. `None` if `unlisted` or the floor did.
    pub entry: Option<&'a Entry>,
    /// The ceiling that decided, if one did.
    pub ceiling: Option<&'a str>,
    /// False where a dry run lets through what the verdict would stop.
    pub enforced: bool,
    /// Each request on the connection must be judged too.
    pub inspect: bool,
    /// Whether a trusted bundle vouches for what comes back.
    pub origin: Origin,
}

impl Decision<'_> {
    pub fn refusal(reason: Reason) -> Self {
        Self {
            verdict: Verdict::Deny,
            reason: Some(reason),
            entry: None,
            ceiling: None,
            enforced: true,
            inspect: false,
            origin: Origin::Untrusted,
        }
    }

    /// The rule or the ceiling that decided, and where that stands.
    pub fn grounds(&self) -> Option<String> {
        match (self.entry, self.ceiling) {
            (Some(entry), Some(ceiling)) => Some(format!("the rule `{}` of the ceiling {ceiling}", entry.rule)),
            (None, Some(ceiling)) => Some(format!("the ceiling {ceiling}")),
            (Some(entry), None) if self.verdict == Verdict::Deny && entry.list != List::Deny => {
                Some(format!("the revoked {}", entry.source))
            }
            (entry, None) => entry.map(|entry| format!("the rule `{}` ({})", entry.rule, entry.source)),
        }
    }

    /// Whether it goes ahead without anybody being asked.
    pub fn passes(&self) -> bool {
        self.verdict == Verdict::Allow || !self.enforced
    }

    /// Whether it is stopped, with nobody to ask.
    pub(crate) fn refuses(&self) -> bool {
        self.verdict == Verdict::Deny && self.enforced
    }

    /// Of two equally strict decisions this one stands, unless only the other can name its rule.
    pub fn or_stricter(self, other: Self) -> Self {
        let strictness = |it: &Self| (!it.passes(), it.verdict, !it.passes() && it.entry.is_some(), it.origin);
        if strictness(&other) > strictness(&self) { other } else { self }
    }
}
