//! Changes what one live run may spend on models.

use config::Places;
use policy::SpendLimit;

use super::runs::{Changed, RemoteError};
use crate::{Peer, Request};

/// It changes no file, and holds over every layer of the policy but its ceilings.
pub fn set_budget(places: &Places, run: &str, limit: SpendLimit) -> Result<Changed, RemoteError> {
    let peer = Peer::find(places, run)?.map_err(|ended| RemoteError::BudgetTooLate(ended.0))?;
    let run = &peer.run;
    let status = peer.ask(&Request::Budget { limit }).map_err(|error| RemoteError::Run(run.clone(), error))?.status.own;
    let is_bounded = limit.or(status.budget) != status.budget;
    Ok(Changed {
        result: format!("run {run} may spend {} (generation {})", status.budget, status.generation),
        notes: Vec::from_iter(is_bounded.then(|| "a ceiling allows no more".into())),
    })
}
