//! The narrow socket that a run can reach. It answers questions and starts child runs, and changes
//! nothing about the run itself.

use std::net::IpAddr;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use anyhow::Context;
use confine::{Exit, Line};
use policy::Case;
use serde::{Deserialize, Serialize};

use super::child::{Binding, Household, Wanted};
use crate::check::Checked;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Check {
        case: String,
        resolved: Option<IpAddr>,
        binding: Binding,
    },
    Show {
        json: bool,
        binding: Binding,
    },
    /// With the caller's standard streams.
    Child(Wanted),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Checked(Checked),
    Shown(String),
    /// With anything that the caller should say.
    Ended(Exit, Option<String>),
    Failed(String),
}

pub(crate) fn ask_supervisor(request: &Request) -> anyhow::Result<Reply> {
    let line =
        Line::to_supervisor().context("this is not inside a run")?.context("cannot reach the run's supervisor")?;
    let reply = match request {
        Request::Child(_) => line.follow(request),
        Request::Check { .. } | Request::Show { .. } => line.send(request, false).and_then(|()| Ok(line.receive()?.0)),
    };
    match reply.context("the run's supervisor did not answer")? {
        Reply::Failed(why) => anyhow::bail!(why),
        reply => Ok(reply),
    }
}

pub(super) fn serve(listener: &UnixListener, household: Arc<Household>) {
    confine::serve_each(listener, move |client| {
        let line = Line::from(client);
        let reply = match line.receive() {
            Ok((Request::Check { case, resolved, binding }, _)) => {
                check(&household, &case, resolved, &binding).map(Reply::Checked)
            }
            Ok((Request::Show { json, binding }, _)) => household.policy_under(&binding).map(|narrowed| {
                Reply::Shown(crate::policy_commands::shown(
                    narrowed.as_ref().unwrap_or(&household.member.warden.generation().policy),
                    json,
                ))
            }),
            Ok((Request::Child(wanted), streams)) => household.run_child(wanted, streams, &line),
            Err(error) => Err(error.into()),
        };
        // If the caller has gone, there is nobody to tell.
        let _ = line.send(&reply.unwrap_or_else(|error| Reply::Failed(format!("{error:#}"))), false);
    });
}

fn check(household: &Household, case: &str, resolved: Option<IpAddr>, binding: &Binding) -> anyhow::Result<Checked> {
    let (case, warden) = (Case::parse(case, resolved)?, &household.member.warden);
    let (generation, narrowed) = (warden.generation(), household.policy_under(binding)?);
    let policy = narrowed.as_ref().unwrap_or(&generation.policy);
    let decision = warden
        .closure(&generation)
        .map_or_else(|| warden::this_machines_floor().map(|floor| case.judge(policy, &floor)), Ok)?;
    Ok(Checked::new(&case, &decision, generation.digest()))
}
