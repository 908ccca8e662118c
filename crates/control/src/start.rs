//! The start of a run: its record, its status and its first policy.

use std::sync::Arc;

use config::RunScope;
use enforce::{Enforcer, Generation, LogSubscriber, Proxies, RunLog, Status};
use export::Recorder;
use policy::UserError;
use record::{Key, RunEnd, RunStart};

/// A run whose door can be opened. Its [`Controller`](crate::Controller) comes next.
pub struct Started {
    pub enforcer: Arc<Enforcer>,
    pub recorder: Arc<Recorder>,
}

/// `start.state` is what the run's rung gives. Without an id it gets a new one, and without a key the state folder's.
pub fn start(
    mut start: RunStart,
    identity: (Option<String>, Option<Arc<Key>>),
    (first, proxies): (Generation, Proxies),
    run_scope: &RunScope,
    subscriber: LogSubscriber,
) -> Result<Started, UserError> {
    let (scanner, confinement) = (first.scanner(), start.state);
    start.command = enforce::masked_command(&scanner, &start.command);
    (start.labels, start.state) = (scanner.masked_labels(&start.labels), confinement.in_mode(first.policy.mode()));
    let (recorder, log) = Recorder::begin(run_scope, &first.policy, identity, &start, |run, writer| {
        RunLog::new(writer, Status::at_start(run, &start), confinement, subscriber)
    })?;
    match Enforcer::new(log, first, proxies, run_scope) {
        Ok(enforcer) => Ok(Started { enforcer, recorder: recorder.into() }),
        Err(error) => {
            // The reason for the failure matters more than what the seal has to say.
            recorder.end(RunEnd { status: record::FAILED.into(), ..RunEnd::default() });
            Err(error)
        }
    }
}
