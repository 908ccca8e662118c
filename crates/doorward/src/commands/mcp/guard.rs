//! `doorward mcp --name NAME`. The guard is a run whose command is the server. If the server is elsewhere, the command
//! only waits, and the run provides the door, the record and the kill switch.

use std::ffi::OsString;
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;

use anyhow::{Context, bail};
use config::{OwnListener, Places, RunScope};
use mcp::{Address, Admission, GuardMode, HeaderVariable};
use policy::Document;
use sandbox::Rung;
use supervisor::guard::{self, Front, Target, streams};
use supervisor::{Ended, Options, Request, RunContext, ServerRequest, ask_supervisor};

use crate::flags::{PolicyFlags, parse_address, parse_rung};
use crate::output::say;

// Its implicit group would have the same id as that of the command that holds it.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Arguments {
    /// What rules, pins and the record call the server. Alone, it names one under `[servers]`
    #[arg(long, required = true, value_parser = policy::server_name)]
    name: Option<String>,
    /// Serve Streamable HTTP at this address or port, and not the standard streams
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// The server's URL, for Streamable HTTP
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,
    /// Send this variable's value to the URL as this header
    #[arg(long, value_name = "VARIABLE=HEADER", requires = "url", value_parser = HeaderVariable::parse)]
    header: Vec<HeaderVariable>,
    /// Add this variable's secret to requests to the URL, or to the service that it is known for, and keep it outside
    #[arg(long, value_name = "VARIABLE[=HEADER]", value_parser = HeaderVariable::parse)]
    lend: Vec<HeaderVariable>,
    /// Let in a variable that looks secret
    #[arg(long, short, value_name = "NAME")]
    env: Vec<String>,
    /// Inside a run, take that run's hosts, bundles and files in place of those that these flags grant
    #[arg(long)]
    inherit: bool,
    /// A setting of the wrapped entry, for `unwrap`
    #[arg(long, hide = true)]
    was: Vec<String>,
    /// Confine the server this way and no other: netns, seccomp or seatbelt
    #[arg(long, value_parser = parse_rung)]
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

pub(super) fn guard(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { name, listen, url, header, lend, env, rung, allow_degraded, for_run, command, policy, .. } =
        arguments;
    let headers = Vec::from_iter(header.iter().filter_map(HeaderVariable::read));
    let (name, places) = (name.unwrap_or_default(), Places::find()?);
    let address = url.map(|url| Address::parse(&url)?.with_headers(&headers)).transpose()?;
    let mut layer = without_a_project(&places);
    for secret in &lend {
        layer.add(&secret.lent(address.as_ref())?);
    }
    // A header that is sent on purpose is no leak.
    layer.grants.env.pass.extend(env.into_iter().chain(header.into_iter().map(|header| header.variable)));
    // To name the URL is to allow it. Deny rules, ceilings and the floor hold as ever.
    layer.grants.network.allow.extend(address.as_ref().map(Address::rule).transpose()?);
    let token = std::env::var_os(secrets::API_TOKEN);
    let admission = listen.map(|address| Admission::new(address.ip(), token.as_deref())).transpose()?;

    let (client, socket) = streams::take()?;
    let is_idle = command.is_empty();
    let shown = ["doorward", "mcp", "--name", &name].map(OsString::from).into();
    let command = if is_idle { shown } else { command };
    let options = Options {
        name: Some(name.clone()),
        command,
        is_idle,
        is_server: true,
        rung,
        allow_degraded,
        ..Options::default()
    };
    let companion = move |run_context: RunContext| {
        let is_declared =
            for_run.is_none() && run_context.enforcer.generation().policy.document().servers.contains_key(&name);
        let target = match address {
            _ if is_declared && (address.is_some() || !is_idle) => {
                bail!(
                    "the policy declares the server {name}\n    hint: give `--name {name}` alone, or choose another name"
                )
            }
            Some(address) => Target::Url(address, mcp::NamedBy::User),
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

/// Inside a run the command is only a pipe, and the guard is in the supervisor.
pub(super) fn pipe(arguments: Arguments) -> anyhow::Result<ExitCode> {
    if arguments.listen.is_some() || arguments.for_run.is_some() {
        bail!("inside a run the guard speaks only on the standard streams\n    hint: leave `--listen` out");
    }
    let Arguments { name, command, rung, allow_degraded, url, header, lend, inherit, policy, .. } = arguments;
    // The server gets every variable that the run has, so there is nothing to lend or to let in.
    let headers = header.iter().chain(&lend).filter(|_| url.is_some()).filter_map(HeaderVariable::read).collect();
    let policy = if inherit { policy.without_grants() } else { policy };
    let options = Options { name: name.clone(), command, rung, allow_degraded, ..Options::default() };
    let child = policy.child_request(&options, &Document::default())?;
    let request = Request::Server(ServerRequest { name: name.unwrap_or_default(), url, headers, child });
    let (client, socket) = streams::take()?;
    streams::feed(client.input, socket.try_clone()?)?;
    let writer = streams::drain(socket, client.output)?;
    let (exit, message): Ended = ask_supervisor(&request)?;
    // A panic on that thread has been printed already.
    let _ = writer.join();
    message.iter().for_each(say);
    exit.pass_on()
}

/// Desktop applications start their servers in `/` or in the home, where a run would refuse to start
/// without being told what it may write. A server there may write nothing.
pub(super) fn without_a_project(places: &Places) -> Document {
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
