//! What closes a run's door, whatever its policy allows.

use policy::Reason;

#[derive(Default)]
pub(crate) struct Blocks {
    /// The kill switch, or the end of the run's time. Nothing lifts it.
    pub for_good: Option<(Reason, String)>,
    pub halt: Option<String>,
    pub posture: Option<String>,
    /// A daemon that has lost its database would not learn of a halt.
    pub outage: Option<String>,
}

impl Blocks {
    /// The one that refusals name.
    pub(crate) fn first(&self) -> Option<(Reason, String)> {
        let with = |reason, cause: &Option<String>| cause.clone().map(|cause| (reason, cause));
        self.for_good
            .clone()
            .or_else(|| with(Reason::Halted, &self.halt))
            .or_else(|| with(Reason::PostureFailed, &self.posture))
            .or_else(|| with(Reason::RecordUnavailable, &self.outage))
    }
}
