//! Carries a request out.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use config::HaltChange;
use enforce::{KillOrder, Reply};
use policy::{List, Reason, Rule, SpendLimit};

use super::protocol::{LiveStatus, Request, Response};
use crate::{ControlError, Controller};

/// Where a run's state is kept: in files and memory, or in a database that several nodes share. Each call returns
/// once its change is in force, by way of the run's controller.
pub trait StateStore {
    /// Returns whether `unstored` changed the halts in memory.
    fn read_halts(&self, unstored: Option<&HaltChange>) -> Result<bool, ControlError>;
    fn refresh(&self) -> Result<(), ControlError>;
    fn grant(&self, list: List, rule: &Rule, lasts: Option<Duration>) -> Result<(), ControlError>;
    /// Fails if the run was not given that rule.
    fn withdraw(&self, list: List, rule: &Rule) -> Result<(), ControlError>;
    /// Makes it last that an approval was taken back.
    fn store_end_of_approval(&self, _id: &str) -> Result<(), ControlError> {
        Ok(())
    }
    fn set_budget(&self, limit: SpendLimit) -> Result<(), ControlError>;
    /// Returns the policy file that was edited, if one was.
    fn answer(&self, id: &str, reply: Reply, by: &str, via: &str) -> Result<Option<PathBuf>, ControlError>;
    /// Makes it last that the run is ended, where it could otherwise go on elsewhere or later.
    fn store_end(&self, cause: &str) -> Result<(), ControlError>;
    fn hear_heartbeat(&self) -> Result<(), ControlError>;
    /// Adds what the controller does not know.
    fn complete(&self, status: &mut LiveStatus);
}

pub fn answer(run: &Arc<Controller>, store: &dyn StateStore, request: Request) -> Result<Response, ControlError> {
    let (mut response, user) = (Response::default(), || sandbox::User::current().name);
    // The outermost run comes first, and its children have its names too.
    let named = |name: Option<String>| {
        let is_meant = |controller: &Arc<Controller>| name.as_ref().is_none_or(|name| controller.names.contains(name));
        run.family().into_iter().find(is_meant).ok_or(ControlError::Ended)
    };
    match request {
        Request::Status => {}
        Request::Halts { unstored } => response.unstored_changed = store.read_halts(unstored.as_ref())?,
        Request::Refresh => store.refresh()?,
        Request::Grant { list, rule, lasts } => {
            store.grant(list, &Rule::parse(&rule, list, &mut Vec::new())?, lasts)?
        }
        Request::Withdraw { list, rule } => store.withdraw(list, &Rule::parse(&rule, list, &mut Vec::new())?)?,
        Request::EndApproval { id } => {
            let held = run.family().iter().any(|controller| controller.enforcer.end_approval(&id));
            store.store_end_of_approval(&id)?;
            held.then_some(()).ok_or(ControlError::NoSuchApproval)?;
        }
        Request::Runs | Request::EndedRuns | Request::For { .. } => return Err(ControlError::NoDaemon),
        Request::Exec => return Err(ControlError::NoProcesses),
        Request::Budget { limit } => store.set_budget(limit)?,
        Request::Answer { id, reply, via } => {
            response.edited = store.answer(&id, reply, &user(), &via)?.map(|file| file.display().to_string())
        }
        Request::Kill { child, via } => {
            let (target, cause) = (named(child)?, format!("killed by {}, from the {via}", user()));
            store.store_end(&cause)?;
            target.kill(&KillOrder::all_steps(cause, Reason::Halted))?;
        }
        Request::Stop { child } => {
            let (target, cause) = (named(child)?, format!("{} asked it to end", user()));
            store.store_end(&cause)?;
            target.stop_gently(&cause);
        }
        Request::Heartbeat => store.hear_heartbeat()?,
    }
    let mut statuses = run.family().into_iter().map(|controller| controller.enforcer.log.status());
    response.status = LiveStatus {
        own: statuses.next().unwrap_or_default(),
        children: statuses.collect(),
        token: None,
        grants: run.live_grants(),
        approvals: run.enforcer.questions().iter().map(|question| question.pending()).collect(),
    };
    store.complete(&mut response.status);
    Ok(response)
}
