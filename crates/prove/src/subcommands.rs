//! The subcommands of `doorward lab`.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, bail};
use record::protection::{Claim, RungReport};
use sandbox::{Exit, Rung};
use serde::{Deserialize, Serialize};

use crate::capability::Proof;
use crate::harness::Harness;
use crate::harness::isolation::Isolation;
use crate::programs::answer::print;
use crate::programs::probe::Action;
pub use crate::programs::probe::probe;
pub use crate::programs::tool_server::serve_tools;
use crate::{Lab, trials};

/// The exit status of a subcommand that fails with `NoLab`.
pub const NO_LAB: u8 = 125;

/// This machine cannot build a lab.
#[derive(Debug, derive_more::Display)]
#[display("no lab can be built here")]
pub struct NoLab;

/// Runs a command in a lab's new namespaces.
pub fn enter(command: &mut Command, timeout: Duration) -> anyhow::Result<Exit> {
    sandbox::lab::enter(command, timeout).context(NoLab)
}

fn harness(rung: Rung) -> anyhow::Result<Harness> {
    Ok(Harness::new(Lab::build(&std::env::current_exe()?, false).context(NoLab)?, rung))
}

/// What `doctor` says in a lab.
#[derive(Serialize, Deserialize)]
pub(crate) struct Survey {
    pub rungs: Vec<RungReport>,
    pub landlock_abi: u64,
}

/// Prints what `doctor` finds in the lab, with each level held against a run on its rung.
pub fn survey() -> anyhow::Result<()> {
    let harness = harness(Rung::Netns)?;
    let answer = harness.execute(&["doctor", "--json"], "")?;
    let mut survey: Survey = serde_json::from_str(&answer.text).context(answer.said)?;
    for rung in survey.rungs.iter_mut().filter(|rung| rung.why.is_none()) {
        let isolation = harness.start::<Action>("", &["--rung", &rung.name]).and_then(|mut run| {
            let observed = Isolation::observe(run.id());
            // The next rung's run cannot share the home with this one.
            run.finish()?;
            observed
        });
        for level in &mut rung.controls {
            level.observed = Some(match &isolation {
                Ok(isolation) => isolation.check(&level.name, &level.achieved).to_string(),
                Err(error) => format!("the level is {}: {error}", Claim::Unmeasured),
            });
        }
    }
    Ok(print(&survey)?)
}

/// Prints the evidence of one row's trial.
pub fn trial(id: &str, rung: Rung) -> anyhow::Result<()> {
    let capability = trials::all().into_iter().find(|capability| capability.id == id);
    let Some((Proof::Trial(trial), reason)) = capability.map(|it| (it.proof, it.reason)) else {
        bail!("`{id}` names no trial");
    };
    let mut harness = harness(rung)?;
    harness.reason = reason;
    Ok(print(&trial(&mut harness)?)?)
}
