//! `doorward lab`, which only `prove` and the tests call.

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::time::Duration;

use prove::subcommands::{self, NO_LAB, NoLab};
use sandbox::Rung;

use crate::flags::parse_rung;
use crate::output::say;

#[derive(clap::Args)]
pub(crate) struct LabArguments {
    #[command(subcommand)]
    role: Role,
}

#[derive(clap::Subcommand)]
enum Role {
    /// Run a command in a lab's new namespaces
    Enter {
        /// End it after this long
        #[arg(long)]
        seconds: u64,
        program: OsString,
        arguments: Vec<OsString>,
    },
    /// In those: say which rungs work
    Survey,
    /// In those: run one row's trial
    Trial {
        id: String,
        #[arg(value_parser = parse_rung)]
        rung: Rung,
    },
    /// Try each action that comes on standard input
    Probe,
    /// Be an MCP server
    ToolServer,
}

pub(crate) fn lab(arguments: &LabArguments) -> anyhow::Result<ExitCode> {
    let result = match &arguments.role {
        Role::Enter { seconds, program, arguments } => {
            subcommands::enter(Command::new(program).args(arguments), Duration::from_secs(*seconds))
                .map(|exit| exit.pass_on())
        }
        Role::Survey => subcommands::survey(),
        Role::Trial { id, rung } => subcommands::trial(id, *rung),
        Role::Probe => subcommands::probe(),
        Role::ToolServer => subcommands::serve_tools(),
    };
    match result {
        Err(error) if error.is::<NoLab>() => {
            say(format_args!("{error:#}"));
            Ok(NO_LAB.into())
        }
        result => result.map(|()| ExitCode::SUCCESS),
    }
}
