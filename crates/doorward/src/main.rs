//! The command line: parse, call, print.

#![forbid(unsafe_code)]

mod cli;
mod commands;
mod context;
mod database;
mod flags;
mod help;
mod log;
mod output;
mod policy_file;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use policy::List;

use crate::cli::{Cli, Command, Direct};
use crate::commands::{
    approvals, bundles, change, check, console, doctor, drift, exec, init, mcp, prove, run, serve, status, stop,
};
use crate::output::WRONG_INPUT;

fn main() -> ExitCode {
    supervisor::start_diagnostics();
    let has_a_command = std::env::args_os().nth(1).is_some_and(|word| word == "run" || word == "exec");
    let failure = if has_a_command { record::FAILED } else { WRONG_INPUT };
    let outcome = match Direct::try_parse() {
        Ok(Direct::Run(arguments)) => run::run(*arguments),
        Ok(Direct::Lab(arguments)) => prove::lab(&arguments),
        Err(_) => {
            match help::tree(Cli::command()).try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)) {
                Ok(cli) => execute(cli.command),
                Err(error) => help::answer(&error, &help::tree(Cli::command())),
            }
        }
    };
    outcome.unwrap_or_else(|error| {
        output::say(format_args!("{error:#}"));
        failure.into()
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    // A run that was killed may have left held changes in its project.
    if let (false, Ok(places)) = (context::is_inside_a_run(), config::Places::find()) {
        workspace::close_abandoned_runs(&places).iter().for_each(output::say);
    }
    match command {
        Command::Diff(arguments) => commands::changes::diff(&arguments),
        Command::Undo(arguments) => commands::changes::undo(&arguments),
        Command::Apply(arguments) => commands::changes::apply(&arguments),
        Command::Run(arguments) => run::run(arguments),
        Command::Exec(arguments) => exec::exec(arguments),
        Command::Allow { rule, private } => {
            change::change_rule(if private { List::AllowPrivate } else { List::Allow }, &rule)
        }
        Command::Deny(rule) => change::change_rule(List::Deny, &rule),
        Command::Use(arguments) => change::change_bundle(&arguments),
        Command::Halt(selector) => change::set_halt(true, &selector),
        Command::Resume(selector) => change::set_halt(false, &selector),
        Command::Revoke { bundle } => change::set_revoked(true, &bundle),
        Command::Restore { bundle } => change::set_revoked(false, &bundle),
        Command::Approvals { json } => approvals::approvals(json),
        Command::Approve(arguments) => approvals::approve(&arguments),
        Command::Reject { id } => approvals::answer(&id, enforce::Reply::No),
        Command::Kill { run } => stop::kill(&run),
        Command::Stop { run } => stop::stop(run.as_deref()),
        Command::Heartbeat { run } => stop::heartbeat(&run),
        Command::Ps { all, json } => status::ps(all, json),
        Command::Status(arguments) => status::status(&arguments),
        Command::Console(arguments) => console::console(&arguments),
        Command::Check(arguments) => check::check(&arguments),
        Command::Init => init::init(),
        Command::Policy(command) => command.execute(),
        Command::Bundles(arguments) => bundles::bundles(&arguments),
        Command::Home(arguments) => commands::home::home(&arguments),
        Command::Report(arguments) => commands::report::report(&arguments),
        Command::Log(arguments) => log::log(&arguments),
        Command::Usage(arguments) => commands::usage::usage(&arguments),
        Command::Budget(arguments) => commands::usage::budget(&arguments),
        Command::Transcript(arguments) => commands::transcript::transcript(&arguments),
        Command::Verify(arguments) => verify::verify(&arguments),
        Command::Evidence(command) => command.execute(),
        Command::Mcp(arguments) => mcp::mcp(*arguments),
        Command::Serve(arguments) => serve::serve(*arguments),
        Command::Token(command) => command.execute(),
        Command::Doctor(arguments) => doctor::doctor(&arguments),
        Command::Prove(arguments) => prove::prove(&arguments),
        Command::Drift(arguments) => drift::drift(&arguments, help::inventory(&Cli::command())),
        Command::Completions { shell } => help::completions(Cli::command(), shell),
        Command::Man { folder } => help::man(Cli::command(), &folder),
    }
}
