//! The command line: parse, wire, print.

#![forbid(unsafe_code)]

mod bundles;
mod check;
mod doctor;
mod flags;
mod init;
mod log;
mod output;
mod policy_commands;
mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Gives an AI agent one door to the world: closed by default, judged and recorded.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  doorward run --allow example.com -- curl https://example.com")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command that can reach only what the policy allows
    Run(run::Arguments),
    /// Say what the policy decides about a URL or host, without reaching it
    Check(check::Arguments),
    /// Write a first doorward.toml for this project
    Init,
    /// Validate, show and trust policies
    #[command(subcommand)]
    Policy(policy_commands::Command),
    /// List the bundles, or show one
    Bundles(bundles::Arguments),
    /// Print a run's record
    Log(log::Arguments),
    /// Say what this machine can enforce
    Doctor(doctor::Arguments),
}

/// `run` passes its command's status on, so its own failures have one that commands rarely use.
const RUN_FAILED: u8 = 125;
const WRONG_INPUT: u8 = 2;

fn main() -> ExitCode {
    let failure = if std::env::args_os().nth(1).is_some_and(|word| word == "run") { RUN_FAILED } else { WRONG_INPUT };
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => {
            // There is nowhere left to say that the message could not be printed.
            let _ = error.print();
            return if error.use_stderr() { failure.into() } else { ExitCode::SUCCESS };
        }
    };
    let outcome = match command {
        Command::Run(arguments) => run::run(arguments),
        Command::Check(arguments) => check::check(&arguments),
        Command::Init => init::init(),
        Command::Policy(command) => command.execute(),
        Command::Bundles(arguments) => bundles::bundles(&arguments),
        Command::Log(arguments) => log::log(&arguments),
        Command::Doctor(arguments) => doctor::doctor(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        output::say(format_args!("{error:#}"));
        failure.into()
    })
}
