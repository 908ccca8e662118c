//! The list of commands, with their help.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::commands::{
    approvals, bundles, change, check, console, doctor, drift, evidence, exec, mcp, policy, prove, run, serve, status,
};
use crate::{log, verify};

/// A sandbox for AI agents, with one door to the world: closed by default, judged and recorded.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a command that can reach only what the policy allows
    #[command(after_help = "Exit status: the command's own, or 124 doorward stopped it, 125 doorward refused or \
        failed, 126 not executable, 127 not found.")]
    Run(run::Arguments),
    /// Run one more command inside a live run, such as a shell
    #[command(after_help = "Exit status: as for `run`, and 124 if the run ended first.")]
    Exec(exec::Arguments),
    /// Say what the policy decides about a URL or host, without reaching it
    Check(check::Arguments),
    /// Write a first doorward.toml for this project
    Init,
    /// Allow a host in this project's policy, or in one live run
    Allow {
        #[command(flatten)]
        rule: change::RuleArguments,
        /// The host may have a private address
        #[arg(long)]
        private: bool,
    },
    /// Refuse a host in this project's policy, or in one live run
    Deny(change::RuleArguments),
    /// Add a bundle to this project's policy
    Use(change::BundleArguments),
    /// Close the door of some runs, now and for those that start later
    Halt(change::Selector),
    /// Lift a halt
    Resume(change::Selector),
    /// Take a bundle's hosts and credential from every run
    Revoke {
        /// As `doorward bundles` or a policy names it
        bundle: String,
    },
    /// Give a revoked bundle back
    Restore {
        /// As it was revoked
        bundle: String,
    },
    /// Show what waits for a person; on a terminal, follow it and answer by keys
    Approvals {
        /// Print the open questions as JSON
        #[arg(long)]
        json: bool,
    },
    /// Say yes to a question
    Approve(approvals::Approve),
    /// Say no to a question
    Reject {
        /// As `doorward approvals` shows it, or its start
        id: String,
    },
    /// End a run at once: close its door, kill its processes and seal its evidence
    Kill {
        /// An id, the start of one, a name, or `last`
        run: String,
    },
    /// Ask a run to end, and kill it three seconds later; inside a run, that run
    Stop {
        /// An id, the start of one, a name, or `last`
        run: Option<String>,
    },
    /// Tell a run that its outside monitor is alive
    Heartbeat {
        /// An id, the start of one, a name, or `last`
        run: String,
    },
    /// List the live runs
    Ps {
        /// Also those that have ended, with their projects and exit statuses
        #[arg(long, short)]
        all: bool,
        /// Print their statuses as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a run's state, policy and latest refusals
    Status(status::Arguments),
    /// Watch, answer and stop runs in a browser
    Console(console::Arguments),
    /// Validate, compare, learn and import policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// List the bundles, or show one
    Bundles(bundles::Arguments),
    /// Show what a run changed in the project, as a patch
    Diff(crate::commands::changes::Diff),
    /// Put back what was in the project when a run began
    Undo(crate::commands::changes::Undo),
    /// Take a run's version: a copy's changes, held changes, or what was undone
    Apply(crate::commands::changes::Apply),
    /// List the runs' own home folders, or clear them
    Home(crate::commands::home::Arguments),
    /// Say on one screen what a run did, and what needs you
    Report(crate::commands::report::Arguments),
    /// Print what a run did, in order, or search all records
    Log(log::Arguments),
    /// Say what runs have spent on models, and how many bytes they sent and received
    Usage(crate::commands::usage::Arguments),
    /// Raise or lower what a live run may spend on models
    Budget(crate::commands::usage::BudgetArguments),
    /// Print what a run said to models, and what they answered
    Transcript(crate::commands::transcript::Arguments),
    /// Say whether records or an evidence archive are as they were signed
    Verify(verify::Arguments),
    /// Seal a run into an archive, export one, or print the public key
    #[command(subcommand)]
    Evidence(evidence::Command),
    /// Stand between an MCP client and a server: judge, pin and record every call
    Mcp(Box<mcp::Arguments>),
    /// Be the door of containers, machines and fleets, with a policy for each client
    Serve(Box<serve::Arguments>),
    /// Make, list and revoke the tokens of a daemon's routes
    #[command(subcommand)]
    Token(crate::commands::token::Command),
    /// Say what this machine can enforce
    Doctor(doctor::Arguments),
    /// Try each protection in a sealed lab on this machine, and print what was observed
    Prove(prove::Arguments),
    /// Say what differs from the newest snapshot of the protections and the policy
    Drift(drift::Arguments),
    /// Print the script that completes doorward's commands in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    Man {
        /// It is made if it is missing
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

/// What starts without the other commands' flags being built: `run`, since every agent waits for it, and
/// `lab`, which only `prove` calls and no help names.
#[derive(Parser)]
pub(crate) enum Direct {
    Run(Box<run::Arguments>),
    Lab(prove::LabArguments),
}
