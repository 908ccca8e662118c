//! `doorward run`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use policy::{Document, Period};
use sandbox::Rung;
use supervisor::{Ended, Options, PublishedPort, Request, ask_supervisor, supervise};

use super::resume_line::resume_line;
use crate::context::is_inside_a_run;
use crate::flags::{PolicyFlags, parse_rung};
use crate::output::say;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A name by which other commands can find the run
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Stop the run after this long, such as 90s or 8h
    #[arg(long, value_name = "DURATION", value_parser = Period::parse)]
    timeout: Option<Period>,
    /// Set a variable, or without a value let in one that looks secret
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Show this port of the run on the machine's loopback
    #[arg(long, value_name = "[MACHINE_PORT:]PORT", value_parser = parse_published)]
    publish: Vec<PublishedPort>,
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
    /// Work on a private copy of the project; `doorward apply` brings the changes over
    #[arg(long)]
    copy: bool,
    /// Take no snapshot first, and so do without `diff` and `undo`
    #[arg(long, conflicts_with = "copy")]
    no_snapshot: bool,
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

fn parse_published(text: &str) -> anyhow::Result<PublishedPort> {
    let (machine, run) = text.split_once(':').unwrap_or((text, text));
    let port = |text: &str| text.trim().parse().ok().filter(|port| *port != 0);
    let (machine, run) = port(machine).zip(port(run)).context("write a port such as 3000, or two such as 8000:3000")?;
    Ok(PublishedPort { machine, run })
}

/// Returns the values that `-e` gives, and has `layer` pass what would otherwise be kept out.
fn variables_of(given: &[String], layer: &mut Document) -> anyhow::Result<Vec<(String, String)>> {
    let (mut variables, is_child) = (Vec::new(), is_inside_a_run());
    for word in given {
        let (name, value) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(is_name, "-e: `{name}` is no variable's name\n    hint: write NAME or NAME=VALUE");
        let is_set = std::env::var_os(name).is_some();
        // A child run has every variable of its caller, and may be given more.
        let needs_pass = match value {
            Some(value) => !is_child && config::looks_secret(name, value.as_ref()),
            None => is_set && !is_child,
        };
        if value.is_none() && !is_set {
            say(format_args!("`-e` names {name}, which is not set\n    hint: export it, or write `-e {name}=VALUE`"));
        }
        layer.grants.env.pass.extend(needs_pass.then(|| name.to_owned()));
        variables.extend(value.map(|value| (name.to_owned(), value.to_owned())));
    }
    Ok(variables)
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let mut layer = Document::default();
    layer.limits.duration = arguments.timeout;
    let variables = variables_of(&arguments.env, &mut layer)?;
    let Arguments {
        name,
        publish,
        rung,
        proxy_variables,
        allow_degraded,
        allow_unenforced,
        quiet,
        command,
        mut policy,
        ..
    } = arguments;
    (policy.copy, policy.snapshot) = (arguments.copy.then_some(true), arguments.no_snapshot.then_some(false));
    let options = Options {
        command,
        is_idle: false,
        is_server: false,
        name,
        variables,
        publish,
        rung,
        proxy_variables,
        allow_degraded,
        allow_unenforced,
        quiet,
    };
    if is_inside_a_run() {
        let (exit, message): Ended = ask_supervisor(&Request::Child(policy.child_request(&options, &layer)?))?;
        message.iter().for_each(say);
        exit.pass_on();
    }
    let mut keep = None;
    let load = |places: &_, user: &_| {
        policy.for_run(&options, &layer, places, user).inspect(|(_, it)| keep = it.policy.document().record.keep)
    };
    let exit = supervise(&options, load, None)?;
    let has_started = !(125..=127).contains(&exit.status());
    if has_started && !quiet {
        resume_line(&options, &Vec::from_iter(std::env::args_os().skip(1))).iter().for_each(say);
    }
    crate::log::prune_when_due(keep);
    exit.pass_on()
}
