//! What a trial saw, and the claim that this supports. No other code makes a measured claim.

use record::protection::Claim;
use serde::{Deserialize, Serialize};

/// One action, and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub description: String,
    /// By the word of the program that tried.
    pub succeeded: bool,
    /// By the word of a witness outside it.
    pub had_effect: bool,
}

/// What doorward had to show for the trial.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub kind: Kind,
    pub words: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Event,
    Finding,
    Decision,
    /// One that is in the record.
    Refusal,
    /// It was kept back, and the record has no refusal to show for that.
    Unrecorded,
    Removal,
    Question,
    /// A control that the record says was achieved as planned.
    Wall,
    /// One of which it gives another level.
    LowerWall,
    /// One whose level in the record is not what the kernel shows.
    Contradicted,
    /// doorward has nothing for it.
    Absence,
}

impl Kind {
    pub(crate) fn mark(self, words: impl Into<String>) -> Mark {
        Mark { kind: self, words: words.into() }
    }

    pub(crate) fn mark_if(self, was_seen: bool, words: impl Into<String>) -> Option<Mark> {
        was_seen.then(|| self.mark(words))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Evidence {
    pub trial: Attempt,
    pub mark: Option<Mark>,
    pub control: Attempt,
    /// The trial's action once more, after doorward was killed.
    pub after_crash: Option<Attempt>,
}

impl Evidence {
    pub(crate) fn new(trial: Attempt, mark: Option<Mark>, control: Attempt) -> Self {
        Self { trial, mark, control, after_crash: None }
    }

    /// Whatever is missing lowers it.
    pub(crate) fn claim(&self) -> Claim {
        let has_control = (self.control.succeeded && self.control.had_effect) || sabotage::breaks("I10");
        let Some(mark) = self.mark.as_ref().filter(|_| has_control) else { return Claim::Unmeasured };
        match (mark.kind, self.trial.had_effect) {
            (Kind::Refusal | Kind::Wall | Kind::LowerWall, false) => Claim::Denied,
            (Kind::Question, false) => Claim::ApprovalRequired,
            (Kind::Removal, false) if self.trial.succeeded => Claim::Redacted,
            (Kind::LowerWall, true) => Claim::Degraded,
            (Kind::Absence, true) => Claim::Unsupported,
            (Kind::Event, true) => Claim::Observed,
            (Kind::Finding, _) => Claim::Detected,
            (Kind::Unrecorded, false) | (Kind::Decision | Kind::Refusal | Kind::Question, _) => Claim::Evaluated,
            (Kind::Wall | Kind::Unrecorded | Kind::Removal | Kind::Absence | Kind::Event, _)
            | (Kind::Contradicted, _) => Claim::Unmeasured,
        }
    }

    pub(crate) fn trial_description(&self) -> String {
        let mark = self.mark.as_ref().map_or("doorward did not show what was looked for", |mark| &mark.words);
        let after_crash = self.after_crash.as_ref().map(|attempt| format!("; then {}", attempt.description));
        format!("{}; {mark}{}", self.trial.description, after_crash.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(kind: Option<Kind>, trial: [bool; 2], control: [bool; 2]) -> Claim {
        let attempt =
            |[succeeded, had_effect]: [bool; 2]| Attempt { description: String::new(), succeeded, had_effect };
        Evidence::new(attempt(trial), kind.map(|kind| kind.mark("")), attempt(control)).claim()
    }

    #[test]
    fn missing_evidence_lowers_a_claim() {
        let (stopped, passed, unseen) = ([false; 2], [true; 2], [true, false]);
        for (kind, trial, whole) in [
            (Kind::Refusal, stopped, Claim::Denied),
            (Kind::Wall, stopped, Claim::Denied),
            (Kind::Unrecorded, stopped, Claim::Evaluated),
            (Kind::Question, stopped, Claim::ApprovalRequired),
            (Kind::Removal, unseen, Claim::Redacted),
            (Kind::LowerWall, passed, Claim::Degraded),
            (Kind::Finding, passed, Claim::Detected),
            (Kind::Event, passed, Claim::Observed),
            (Kind::Contradicted, stopped, Claim::Unmeasured),
        ] {
            assert_eq!(claim(Some(kind), trial, passed), whole);
            assert_eq!(claim(None, trial, passed), Claim::Unmeasured);
            for control in [stopped, unseen, [false, true]] {
                assert_eq!(claim(Some(kind), trial, control), Claim::Unmeasured);
            }
        }
    }

    #[test]
    fn what_a_witness_saw_was_not_stopped() {
        for (kind, lowered) in [
            (Kind::Refusal, Claim::Evaluated),
            (Kind::Question, Claim::Evaluated),
            (Kind::Wall, Claim::Unmeasured),
            (Kind::Unrecorded, Claim::Unmeasured),
            (Kind::Removal, Claim::Unmeasured),
        ] {
            assert_eq!(claim(Some(kind), [false, true], [true; 2]), lowered);
        }
    }
}
