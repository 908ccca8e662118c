//! `doorward doctor`: what this machine can enforce, found by trying.

use std::process::ExitCode;

use confine::{Kernel, Launch, Sandbox};
use policy::Verdict;
use serde_json::json;
use settings::Places;

use crate::output::{inert, painted, print};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

/// Builds a whole sandbox, and starts nothing in it.
fn try_rung(kernel: Kernel) -> Result<(), confine::Error> {
    let mut sandbox = Sandbox::open(kernel)?;
    let _kept_open = sandbox.take_listeners()?;
    match sandbox.start(Launch { folder: "/".into(), ..Launch::default() }) {
        Err(confine::Error::Exec(_)) => Ok(()),
        other => other,
    }
}

pub(crate) fn doctor(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let kernel = Kernel::probe();
    let failure = try_rung(kernel).err().map(|error| error.to_string());
    let controls = if failure.is_none() { kernel.controls(false) } else { Vec::new() };
    let places = Places::find()?;
    if arguments.json {
        let controls = controls
            .iter()
            .map(|it| json!({ "name": it.name, "planned": it.planned, "achieved": it.achieved, "gap": it.gap }));
        print(json!({
            "rungs": [{ "name": Sandbox::RUNG, "works": failure.is_none(), "why": failure }],
            "controls": Vec::from_iter(controls),
            "landlock_abi": kernel.landlock_abi,
            "settings": places.settings.to_string_lossy(),
            "state": places.state.to_string_lossy(),
        }))?;
    } else {
        let state =
            failure.as_ref().map_or_else(|| painted(Verdict::Allow, "works"), |why| painted(Verdict::Deny, why));
        print(format_args!("{:<14} {state}", format!("rung {}", Sandbox::RUNG)))?;
        for control in &controls {
            let level = painted(if control.gap.is_some() { Verdict::Ask } else { Verdict::Allow }, control.achieved);
            let gap = control.gap.map(|gap| format!(", not {}: {gap}", control.planned)).unwrap_or_default();
            print(format_args!("  {:<12} {level}{gap}", control.name))?;
        }
        print(format_args!("{:<14} {}", "Landlock ABI", kernel.landlock_abi))?;
        for (name, folder) in [("settings", &places.settings), ("state", &places.state)] {
            print(format_args!("{name:<14} {}", inert(&folder.display().to_string())))?;
        }
    }
    Ok(if failure.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
