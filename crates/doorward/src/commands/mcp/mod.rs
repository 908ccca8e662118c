//! `doorward mcp`: the guard between an MCP client and a server, and the commands around it.

mod guard;
mod journey;
mod login;
mod pin;
mod probe;
mod wrap;

use std::path::PathBuf;
use std::process::ExitCode;

use crate::context::is_inside_a_run;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
    #[command(flatten)]
    guard: guard::Arguments,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Show how a server has changed since it was pinned, and accept that
    Pin {
        /// The `--name` of its guard
        #[arg(value_parser = policy::server_name)]
        name: String,
        /// Also write its pins to the project's doorward.lock
        #[arg(long)]
        lock: bool,
    },
    /// Make the servers in an agent's MCP settings go through the guard
    #[command(after_help = "Exit status: 0 done, 1 a server was left as it is.")]
    Wrap {
        /// The MCP settings of Claude Code, Claude Desktop, Cursor, VS Code, Codex or Gemini CLI
        file: PathBuf,
    },
    /// Undo `wrap`
    Unwrap {
        /// The settings that were wrapped
        file: PathBuf,
    },
    /// Sign in to a server at a URL with OAuth, so that its guard has a token
    Login(Box<login::Arguments>),
    /// Forget a server's tokens
    Logout {
        /// The `--name` of its guard
        #[arg(value_parser = policy::server_name)]
        name: String,
    },
    /// Make a file's calls to real servers, and say whether each goes as expected
    #[command(after_help = "Exit status: 0 every call went as expected, 1 one did not.")]
    Journey(Box<journey::Arguments>),
}

pub(crate) fn mcp(arguments: Arguments) -> anyhow::Result<ExitCode> {
    match arguments.subcommand {
        Some(Subcommand::Pin { name, lock }) => pin::pin(&name, lock),
        Some(Subcommand::Wrap { file }) => wrap::wrap(&file),
        Some(Subcommand::Unwrap { file }) => wrap::unwrap(&file),
        Some(Subcommand::Login(arguments)) => login::login(*arguments),
        Some(Subcommand::Logout { name }) => login::logout(&name),
        Some(Subcommand::Journey(arguments)) => journey::journey(*arguments),
        None if is_inside_a_run() => guard::pipe(arguments.guard),
        None => guard::guard(arguments.guard),
    }
}
