//! `doorward drift`: what differs from the newest snapshot.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use config::{Places, Sources};
use prove::Selection;
use prove::drift::{PolicySnapshot, Report, Snapshot, from_the_root};

use crate::context::only_outside;
use crate::flags::PolicyFlags;
use crate::output::{inert, print, say};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 no drift, 1 a claim fails, an invariant cannot be measured, or something diverges."
)]
pub(crate) struct Arguments {
    /// The folder of the snapshots; without it, `snapshots` in the state folder
    #[arg(long, value_name = "DIR")]
    snapshots: Option<PathBuf>,
    /// Add a snapshot of today
    #[arg(long)]
    snapshot: bool,
    /// List the commits that touch this path; without it, the paths that the snapshot watched
    #[arg(long, value_name = "PATH")]
    watch: Vec<PathBuf>,
    #[command(flatten)]
    policy: PolicyFlags,
}

/// `inventory` names every command and flag.
pub(crate) fn drift(arguments: &Arguments, inventory: BTreeSet<String>) -> anyhow::Result<ExitCode> {
    only_outside("a run can neither build a lab nor see your policy", "do this outside")?;
    let places = Places::find()?;
    let folder = arguments.snapshots.clone().unwrap_or_else(|| places.state.join("snapshots"));
    let newest = Snapshot::newest_file(&folder)?;
    let then = match newest.as_deref().map(Snapshot::read) {
        None if !arguments.snapshot => {
            bail!("there is no snapshot in {}\n    hint: take the first with `--snapshot`", folder.display())
        }
        Some(Err(damage)) if arguments.snapshot => {
            say(damage.what);
            None
        }
        then => then.transpose()?,
    };
    let mut sources = Sources::default();
    let effective = arguments.policy.effective_with(|given| sources.clone_from(given))?;
    let policy = PolicySnapshot::of(&effective, &sources, &places);
    let watch = match &then {
        Some(then) if arguments.watch.is_empty() => then.watch.clone(),
        _ => from_the_root(&arguments.watch),
    };

    let manifest = super::prove::measure(&Selection::default(), true)?;
    let today = Snapshot::of_today(&manifest, policy, inventory, watch)?;
    let report = Report::new(then.as_ref().unwrap_or(&today), &today, &manifest, &places);
    if !arguments.snapshot {
        report.lines().iter().try_for_each(|line| print(inert(line)))?;
        return Ok(u8::from(report.has_drifted()).into());
    }
    let file = today.add_to(&folder)?;
    if let Some(newest) = newest.filter(|newest| *newest > file) {
        say(format_args!("{} is dated later, so it stays the newest\n    hint: check the clock", newest.display()));
    }
    report.findings().iter().try_for_each(|line| print(inert(line)))?;
    print(inert(&format!("Added {}", file.display())))?;
    if !report.contract_holds() {
        say("the contract was not seen to hold, so this snapshot is no baseline\n    hint: take another where it does");
    }
    Ok(u8::from(!report.contract_holds()).into())
}
