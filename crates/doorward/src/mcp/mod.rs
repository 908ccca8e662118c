//! `doorward mcp`: the guard between an MCP client and a server. It is a run, whose command is the
//! server. Where the server is elsewhere, the command only waits, and the run is there for its door,
//! its record and its kill switch.

mod inside;
mod journey;
mod pin;
mod wrap;

use std::ffi::OsString;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use config::{OwnListener, Places, RunScope};
use mcp::{Address, Admission, GuardMode};
use policy::Document;
use sandbox::Rung;
use supervisor::guard::{self, Front, Target, streams};
use supervisor::{Options, RunContext};

use crate::flags::{PolicyFlags, parse_address};
use crate::output::say;
use crate::run;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    other: Option<Other>,
    /// What rules, pins and the record call the server. Alone, it names one under `[servers]`
    #[arg(long, required = true, value_parser = parse_name)]
    name: Option<String>,
    /// Serve Streamable HTTP at this address or port, and not the standard streams
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// The server's URL, for Streamable HTTP
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,
    /// Confine the server this way and no other: netns, seccomp or seatbelt
    #[arg(long, value_parser = run::parse_rung)]
    rung: Option<Rung>,
    /// Go on although the policy asks for more than the rung gives
    #[arg(long)]
    allow_degraded: bool,
    /// The run whose supervisor starts this one for a declared server, and judges its calls
    #[arg(long, hide = true)]
    for_run: Option<String>,
    /// The server's command and its arguments
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(clap::Subcommand)]
enum Other {
    /// Show how a server has changed since it was pinned, and accept that
    Pin {
        /// The `--name` of its guard
        #[arg(value_parser = parse_name)]
        name: String,
        /// Also write its pins to the project's doorward.lock
        #[arg(long)]
        lock: bool,
    },
    /// Make the servers in an agent's MCP settings go through the guard
    #[command(after_help = "Exit status: 0 done, 1 a server was left as it is.")]
    Wrap {
        /// The MCP settings of Claude Code, Claude Desktop, Cursor, VS Code or Codex
        file: PathBuf,
    },
    /// Undo `wrap`
    Unwrap {
        /// The settings that were wrapped
        file: PathBuf,
    },
    /// Make a file's calls to real servers, and say whether each goes as expected
    #[command(after_help = "Exit status: 0 every call went as expected, 1 one did not.")]
    Journey(Box<journey::Arguments>),
}

fn parse_name(text: &str) -> Result<String, String> {
    policy::server_name(text).map_err(|error| error.to_string())
}

pub(crate) fn mcp(mut arguments: Arguments) -> anyhow::Result<ExitCode> {
    match arguments.other.take() {
        Some(Other::Pin { name, lock }) => pin::pin(&name, lock),
        Some(Other::Wrap { file }) => wrap::wrap(&file),
        Some(Other::Unwrap { file }) => wrap::unwrap(&file),
        Some(Other::Journey(arguments)) => journey::journey(*arguments),
        None if crate::is_inside_a_run() => inside::pipe(arguments),
        None => guard(arguments),
    }
}

fn guard(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { name, listen, url, rung, allow_degraded, for_run, command, policy, .. } = arguments;
    let (name, places) = (name.unwrap_or_default(), Places::find()?);
    let (address, mut layer) = (url.as_deref().map(Address::parse).transpose()?, without_a_project(&places));
    // To name the URL is to allow it. Deny rules, ceilings and the floor hold as ever.
    layer.grants.network.allow.extend(address.as_ref().map(Address::rule).transpose()?);
    let token = std::env::var_os(secrets::API_TOKEN);
    let admission = listen.map(|address| Admission::new(address.ip(), token.as_deref())).transpose()?;

    let (client, socket) = streams::take()?;
    let is_idle = command.is_empty();
    let shown = ["doorward", "mcp", "--name", &name].map(OsString::from).into();
    let command = if is_idle { shown } else { command };
    let options = Options { name: Some(name.clone()), command, is_idle, rung, allow_degraded, ..Options::default() };
    let companion = move |run_context: RunContext| {
        let is_declared =
            for_run.is_none() && run_context.enforcer.generation().policy.document().servers.contains_key(&name);
        let target = match address {
            _ if is_declared && (address.is_some() || !is_idle) => {
                bail!(
                    "the policy declares the server {name}\n    hint: give `--name {name}` alone, or choose another name"
                )
            }
            Some(address) => Target::Url(address),
            None if is_idle => Target::Declared,
            None => Target::Command,
        };
        // After the keeper was forked, which would otherwise hold the port too.
        let front = match listen.zip(admission) {
            Some((address, admission)) => {
                let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
                let address = listener.local_addr()?;
                let own = OwnListener::register(&places.state, address.port())?;
                std::io::Write::write_all(&mut &client.output, format!("http://{address}/mcp\n").as_bytes())?;
                Front::Port(listener, admission, own)
            }
            None => Front::Streams(client),
        };
        let (guard_mode, errors) = (for_run.map_or(GuardMode::Enforce, GuardMode::WitnessFor), streams::own_errors()?);
        guard::start(run_context, &name, (target, socket), front, guard_mode, errors)
    };
    supervisor::supervise(
        &options,
        |places, user| policy.for_run(&options, &layer, places, user),
        Some(Box::new(companion)),
    )?
    .pass_on()
}

/// Desktop applications start their servers in `/` or in the home, where a run would refuse to start
/// without being told what it may write. A server there may write nothing.
fn without_a_project(places: &Places) -> Document {
    let mut layer = Document::default();
    if !RunScope::of_project(places).can_write(&places.project) {
        say(format_args!(
            "{} is no project, so the server can write only what `--write` names",
            places.project.display()
        ));
        layer.grants.files.write.insert("/dev/null".into());
    }
    layer
}
