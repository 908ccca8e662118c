//! `doorward home`

use std::process::ExitCode;

use anyhow::Context;
use serde_json::json;
use workspace::Home;

use crate::context::places_outside;
use crate::output::{inert, print, say};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Arguments {
    /// Print the homes as JSON
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Remove this project's homes, with their caches and all that runs saved there
    Clear {
        /// Those of every project
        #[arg(long)]
        all: bool,
    },
}

fn owner_of(home: &Home) -> String {
    let server = home.server.as_ref().map(|name| format!(" (MCP server {name})")).unwrap_or_default();
    inert(&format!("{}{server}", home.project.display()))
}

pub(crate) fn home(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let places = places_outside()?;
    let mut homes = Home::all(&places);
    if let Some(Command::Clear { all }) = arguments.command {
        homes.retain(|home| all || home.project == places.project);
        return clear(&homes);
    }
    let mut rows = Vec::new();
    for home in &homes {
        let measured = home.bytes().and_then(|bytes| Ok((bytes, home.last_used()?)));
        let (bytes, used) = measured.with_context(|| format!("cannot read {}", home.path().display()))?;
        rows.push((home, bytes, humantime::format_rfc3339_seconds(used).to_string()));
    }
    if arguments.json {
        let row = |(home, bytes, used): &(&Home, u64, String)| {
            let (project, path) = (home.project.to_string_lossy(), home.path().to_string_lossy().into_owned());
            json!({ "project": project, "server": home.server, "path": path, "bytes": bytes, "last_used": used })
        };
        print(json!(Vec::from_iter(rows.iter().map(row))))?;
        return Ok(ExitCode::SUCCESS);
    }
    print(format_args!("{:>10}  {:<10}  PROJECT AND HOME", "SIZE", "LAST USED"))?;
    for (home, bytes, used) in rows {
        let (size, path) = (indicatif::HumanBytes(bytes).to_string(), inert(&home.path().to_string_lossy()));
        print(format_args!("{size:>10}  {used:.10}  {}\n{:24}{path}", owner_of(home), ""))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn clear(homes: &[Home]) -> anyhow::Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    if homes.is_empty() {
        say("there is no home to clear");
    }
    for home in homes {
        if home.clear().with_context(|| format!("cannot remove {}", home.path().display()))? {
            say(format_args!("cleared the home of {}", owner_of(home)));
        } else {
            say(format_args!(
                "a live run uses the home of {}, so it stays\n    hint: `doorward ps` lists the runs",
                owner_of(home)
            ));
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
