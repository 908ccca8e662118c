//! `doorward run`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::ensure;
use policy::Document;
use sandbox::Rung;
use supervisor::{Ended, Options, Request, ask_supervisor, supervise};

use crate::context::is_inside_a_run;
use crate::flags::{PolicyFlags, parse_rung};
use crate::output::say;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A name by which other commands can find the run
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Show this port of the run on the machine's loopback
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// Confine this way and no other: netns, seccomp or seatbelt
    #[arg(long, value_parser = parse_rung)]
    rung: Option<Rung>,
    /// Also open SOCKS5 and HTTP doors, and name them in ALL_PROXY, HTTPS_PROXY and HTTP_PROXY
    #[arg(long)]
    proxy_variables: bool,
    /// Go on although the policy asks for more than the rung gives, or undoes the walls
    #[arg(long)]
    allow_degraded: bool,
    /// If no rung works here, run the command with no walls and no credentials
    #[arg(long)]
    allow_unenforced: bool,
    /// Print no notes, and no summary of refusals
    #[arg(long, short)]
    quiet: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
}

fn parse_name(name: &str) -> anyhow::Result<String> {
    ensure!(!name.is_empty(), "give a name, or leave the flag out");
    ensure!(!name.contains(char::is_control), "a name holds no control characters");
    policy::unreserved(name)?;
    Ok(name.to_owned())
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { name, publish, rung, proxy_variables, allow_degraded, allow_unenforced, quiet, command, policy } =
        arguments;
    let options = Options {
        command,
        is_idle: false,
        is_server: false,
        name,
        publish,
        rung,
        proxy_variables,
        allow_degraded,
        allow_unenforced,
        quiet,
    };
    if is_inside_a_run() {
        let (exit, message): Ended = ask_supervisor(&Request::Child(policy.child_request(&options)?))?;
        message.iter().for_each(say);
        exit.pass_on();
    }
    supervise(&options, |places, user| policy.for_run(&options, &Document::default(), places, user), None)?.pass_on()
}
