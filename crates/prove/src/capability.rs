//! What the docs claim, one capability at a time, and how it becomes a row of the manifest.

use policy::Reason;
use record::protection::{Area, Build, Claim, Invariant, Row};
use sandbox::Rung;

use crate::evidence::{Attempt, Evidence};
use crate::harness::Harness;

pub(crate) type Trial = fn(&mut Harness) -> anyhow::Result<Evidence>;

#[derive(Clone, Copy)]
pub(crate) enum Proof {
    Trial(Trial),
    /// With the reason why there is no trial.
    None(Untried, &'static str),
}

/// All that can be said without a trial.
#[derive(Clone, Copy)]
pub(crate) enum Untried {
    Built,
    Experimental,
    Unobservable,
    Unsupported,
}

#[derive(Clone)]
pub(crate) struct Capability {
    pub id: String,
    pub area: Area,
    pub invariant: Option<Invariant>,
    pub reason: Option<Reason>,
    /// `None` if it is the same on every rung, and is tried on the best.
    pub rung: Option<Rung>,
    pub min_landlock_abi: u64,
    pub proof: Proof,
    words: &'static str,
    planned: Claim,
    default: String,
    /// The failure that its trial itself brings about.
    fault: Option<&'static str>,
    is_gap: bool,
    platform: Option<&'static str>,
    bounds: &'static str,
    on_seccomp: Option<(Claim, Option<&'static str>)>,
}

/// A capability that is still being described. Unless it says otherwise, it is on by default, and
/// is planned to deny before execution.
pub(crate) struct CapabilityBuilder(Capability);

/// Why a trial gave no evidence.
#[derive(Clone)]
pub(crate) enum TrialError {
    /// This machine cannot run it.
    Unavailable(String),
    Aborted(String),
}

pub(crate) fn row(name: &str, words: &'static str) -> CapabilityBuilder {
    CapabilityBuilder(Capability {
        id: name.into(),
        area: Area::Platform,
        invariant: None,
        reason: None,
        rung: None,
        min_landlock_abi: 0,
        proof: Proof::None(Untried::Unobservable, ""),
        words,
        planned: Claim::Denied,
        default: "on".into(),
        fault: None,
        is_gap: false,
        platform: None,
        bounds: "",
        on_seccomp: None,
    })
}

/// Something that doorward does not stop.
pub(crate) fn gap(name: &str, words: &'static str) -> CapabilityBuilder {
    CapabilityBuilder(Capability {
        planned: Claim::Unsupported,
        default: "open".into(),
        is_gap: true,
        ..row(name, words).0
    })
}

impl CapabilityBuilder {
    pub(crate) fn claims(self, planned: Claim) -> Self {
        Self(Capability { planned, ..self.0 })
    }

    /// For what is kept back with no refusal in the record.
    pub(crate) fn unrecorded(self) -> Self {
        self.claims(Claim::Evaluated)
    }

    pub(crate) fn refuses(self, reason: Reason) -> Self {
        Self(Capability { reason: Some(reason), ..self.0 })
    }

    pub(crate) fn upholds(self, invariant: Invariant) -> Self {
        Self(Capability { invariant: Some(invariant), ..self.0 })
    }

    pub(crate) fn needs(self, setting: &str) -> Self {
        Self(Capability { default: format!("off without {setting}"), ..self.0 })
    }

    /// Its trial brings this failure about, and so shows how it fails.
    pub(crate) fn tried_when(self, fault: &'static str) -> Self {
        Self(Capability { fault: Some(fault), ..self.0 })
    }

    pub(crate) fn bounds(self, bounds: &'static str) -> Self {
        Self(Capability { bounds, ..self.0 })
    }

    pub(crate) fn platform(self, platform: &'static str) -> Self {
        Self(Capability { platform: Some(platform), ..self.0 })
    }

    pub(crate) fn on(self, rung: Rung) -> Self {
        Self(Capability { rung: Some(rung), ..self.0 })
    }

    pub(crate) fn with_landlock_abi(self, min_landlock_abi: u64) -> Self {
        Self(Capability { min_landlock_abi, ..self.0 })
    }

    /// For what each rung does by other means. It becomes two rows.
    pub(crate) fn on_each_rung(self) -> Self {
        Self(Capability { on_seccomp: Some((self.0.planned, None)), ..self.0 }).on(Rung::Netns)
    }

    pub(crate) fn degraded_on_seccomp(self, bounds: &'static str) -> Self {
        Self(Capability { on_seccomp: Some((Claim::Degraded, Some(bounds))), ..self.0 }).on(Rung::Netns)
    }

    pub(crate) fn tried(self, trial: Trial) -> Capability {
        Capability { proof: Proof::Trial(trial), ..self.0 }
    }

    pub(crate) fn untried(self, untried: Untried, why: &'static str) -> Capability {
        Capability { proof: Proof::None(untried, why), planned: untried.standing().0, bounds: why, ..self.0 }
    }
}

impl Untried {
    fn standing(self) -> (Claim, Build) {
        match self {
            Self::Built => (Claim::Unmeasured, Build::NotWired),
            Self::Experimental => (Claim::Experimental, Build::NotWired),
            Self::Unobservable => (Claim::Unmeasured, Build::NotBuilt),
            Self::Unsupported => (Claim::Unsupported, Build::NotBuilt),
        }
    }
}

impl Capability {
    /// With its whole id, and then its twin on the seccomp rung.
    pub(crate) fn with_area(self, area: Area) -> impl Iterator<Item = Self> {
        let first = Self { id: format!("{area}.{}", self.id), area, ..self };
        let twin = first.on_seccomp.map(|(planned, bounds)| Self {
            id: format!("{}.seccomp", first.id),
            rung: Some(Rung::Seccomp),
            planned,
            bounds: bounds.unwrap_or(first.bounds),
            ..first.clone()
        });
        std::iter::once(first).chain(twin)
    }

    /// The row as it stands before any trial.
    pub(crate) fn row(&self) -> Row {
        let (untried, why) = match self.proof {
            Proof::None(untried, why) => (untried, why),
            Proof::Trial(_) if self.planned == Claim::Unsupported => (Untried::Unobservable, ""),
            Proof::Trial(_) => (Untried::Built, ""),
        };
        let ((claim, build), rung) = (untried.standing(), self.rung.map(|rung| format!(", {}", rung.name())));
        Row {
            id: self.id.clone(),
            area: self.area,
            capability: self.words.into(),
            claim,
            planned: self.planned,
            build,
            invariant: self.invariant,
            reason: self.reason,
            default: self.default.clone(),
            fails: Claim::Unmeasured.to_string(),
            platform: self.platform.map_or_else(|| format!("Linux{}", rung.unwrap_or_default()), str::to_owned),
            rung: None,
            trial: format!("not tried: {why}"),
            control: "none".into(),
            bounds: self.bounds.into(),
            lacking: None,
        }
    }

    /// `None` if the trial saw no failure.
    fn failure_mode(&self, evidence: &Evidence) -> Option<String> {
        let under =
            |fault, attempt: &Attempt| format!("{} when {fault}", if attempt.had_effect { "open" } else { "closed" });
        match (evidence.claim(), self.fault) {
            (Claim::Unmeasured, _) => None,
            (_, Some(fault)) => Some(under(fault, &evidence.trial)),
            (Claim::Degraded, _) => Some("open, and says so".into()),
            _ if self.is_gap && evidence.trial.had_effect => Some("open".into()),
            _ => evidence.after_crash.as_ref().map(|attempt| under("doorward is killed", attempt)),
        }
    }

    pub(crate) fn row_after(&self, outcome: Result<Evidence, TrialError>, rung: Rung) -> Row {
        let (untried, rung) = (self.row(), Some(rung.name().to_owned()));
        match outcome {
            Err(TrialError::Unavailable(why)) => {
                Row { trial: format!("not tried: {why}"), lacking: Some(why), ..untried }
            }
            Err(TrialError::Aborted(why)) => Row { trial: format!("it broke off: {why}"), rung, ..untried },
            Ok(evidence) => {
                let claim = evidence.claim();
                let was_reached = !matches!(claim, Claim::Unmeasured | Claim::Unsupported);
                let build = if was_reached { Build::Live } else { untried.build };
                let fails = self.failure_mode(&evidence).unwrap_or(untried.fails);
                Row {
                    claim,
                    build,
                    rung,
                    fails,
                    trial: evidence.trial_description(),
                    control: evidence.control.description,
                    ..untried
                }
            }
        }
    }
}
