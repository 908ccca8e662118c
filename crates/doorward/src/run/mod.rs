//! `doorward run`: the supervisor of one run.

mod attend;
mod binding;
mod briefing;
mod child;
mod doorway;
mod footing;
mod inner;
mod prepare;
mod recording;
mod summary;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use attend::Attendance;
pub(crate) use attend::{Attendant, Scene, Work};
pub(crate) use binding::{Binding, Wanted};
pub(crate) use child::{Ended, Household};
use confine::{Exit, Launch, Rung};
use doorway::{Doorway, Openings, start_after};
pub(crate) use footing::parse_rung;
pub(crate) use inner::{Request, ask_supervisor};
use policy::Document;
use prepare::{Prepared, prepare};
use recording::{Confinement, Recording};
use warden::{Control, Member, Recorder, Steward, Warden};

use crate::flags::PolicyFlags;
use crate::output::say;

#[derive(clap::Args, Default)]
pub(crate) struct Arguments {
    /// A name by which other commands can find the run
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Show this port of the run on the machine's loopback
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// Confine this way and no other: netns, seccomp or seatbelt
    #[arg(long, value_parser = footing::parse_rung)]
    pub rung: Option<Rung>,
    /// Also open SOCKS5 and HTTP doors, and name them in ALL_PROXY, HTTPS_PROXY and HTTP_PROXY
    #[arg(long)]
    proxy_variables: bool,
    /// Go on although the policy asks for more than the rung gives, or undoes the walls
    #[arg(long)]
    pub allow_degraded: bool,
    /// If no rung works here, run the command with no walls and no credentials
    #[arg(long)]
    allow_unenforced: bool,
    /// Print no notes, and no summary of refusals
    #[arg(long, short)]
    pub quiet: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
    /// What another command adds to the flags.
    #[arg(skip)]
    layer: Box<Document>,
    /// `command` only says what the run is for, and `IDLE` is started in its place.
    #[arg(skip)]
    pub is_idle: bool,
}

/// A command that does nothing until its input ends.
pub(crate) const IDLE: &str = "/bin/cat";

impl Arguments {
    pub(crate) fn of_server(name: &str, command: Vec<OsString>, policy: PolicyFlags, layer: Document) -> Self {
        Self { name: Some(name.into()), command, policy, layer: layer.into(), ..Self::default() }
    }
}

fn parse_name(name: &str) -> Result<String, String> {
    match name {
        "" => Err("give a name, or leave the flag out".into()),
        _ if name.contains(char::is_control) => Err("a name holds no control characters".into()),
        _ => policy::unreserved(name).map(|()| name.to_owned()).map_err(|mistake| mistake.to_string()),
    }
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    if crate::is_inside_a_run() {
        return binding::ask_for(arguments);
    }
    supervise(arguments, None)?.pass_on()
}

/// Returns once the run is over and sealed.
pub(crate) fn supervise(arguments: &Arguments, attendant: Option<Attendant<'_>>) -> anyhow::Result<Exit> {
    let Prepared {
        sandbox,
        listeners,
        inside,
        footing,
        sources,
        policy_files,
        walls,
        generation,
        mut environment,
        proxies,
        authority,
    } = prepare(arguments)?;
    let places = walls.reach.places.clone();
    let confinement =
        Confinement { rung: footing.rung.name(), standing: footing.standing, controls: &footing.controls };
    let run = Recording::begin(arguments, &sources, &walls.reach, &generation, confinement, &inside)?;
    let ledger = &run.ledger;
    let warden = Warden::new(ledger.clone(), generation, proxies, &walls.reach)?;

    let (network, recorder) = (door::Worker::start()?, run.recorder.clone());
    start_after(&network.runtime, Recorder::TICK, move || recorder.tend());
    let supervise = || {
        // Codex is a musl program, and on this rung could look no name up.
        let is_codex = settings::agent_bundle(&arguments.command[0]) == Some("codex");
        let proxies = arguments.proxy_variables || (is_codex && footing.rung == Rung::Seccomp);
        let openings = Openings { published: &arguments.publish, proxies };
        let doorway = Doorway::open(&network.runtime, &warden, &authority, (listeners, inside), openings)?;
        doorway.variables(&run.id).into_iter().for_each(|(name, value)| environment.set(name, value));
        let member = Arc::new(Member {
            warden,
            premises: doorway.clone(),
            names: [run.id.clone()].into_iter().chain(arguments.name.clone()).collect(),
            labels: sources.labels.clone(),
            bindings: Vec::new(),
            without: Default::default(),
            ending: Default::default(),
        });
        // Bound before the halts are read, so that none can fall between the two.
        let (_control, listener) =
            Control::bind(&places.state, &run.id).context("cannot open the run's control socket")?;
        let steward =
            Steward::new(sources, walls.reach.clone(), policy_files.0, policy_files.1, &member, run.recorder.clone())?;
        // A signal can be slow to read, and the run can be killed meanwhile.
        let controlled = steward.clone();
        std::thread::Builder::new().spawn(move || Control::serve(&listener, controlled))?;
        steward.check_posture()?;
        steward.open_endpoint()?;
        let narrow_socket = doorway.inside.listen_for_the_run().context("cannot open the run's own socket")?;

        let launch = Launch {
            command: if arguments.is_idle { vec![IDLE.into()] } else { arguments.command.clone() },
            environment: environment.into_variables(),
            door_ports: doorway.proxy_ports(),
        };
        match member.unless_stopped(|| sandbox.start(launch)) {
            Ok(started) => started?,
            Err(cause) => {
                steward.finish_answering();
                say(format_args!("stopped the run before its command started: {cause}"));
                return Ok(Exit::Status(record::STOPPED.into()));
            }
        }
        let household = child::Household {
            steward: steward.clone(),
            authority,
            runtime: network.runtime.clone(),
            member: member.clone(),
            doorway: doorway.clone(),
            walls: walls.clone(),
        };

        steward.post_sentries();
        let watcher = steward.clone();
        start_after(&network.runtime, Steward::LOOK_EVERY, move || watcher.watch());
        let attendance = attendant.map(|attendant| Attendance::begin(attendant, &household)).transpose()?;
        let _answering = inner::serve(narrow_socket, household)?;
        let exit = sandbox.wait(|notice| recording::note(ledger, notice));
        let stopped_by = member.finish();
        let exit = attendance.and_then(Attendance::finish).map_or(exit, Ok);
        steward.finish_answering();
        if let Some(cause) = stopped_by {
            doorway.drain();
            say(format_args!("stopped the run: {cause}"));
            return Ok(Exit::Status(record::STOPPED.into()));
        }
        let exit = exit?;
        if !doorway.drain() {
            ledger.notify("a host stopped taking what the command sent last, so its connection was reset");
        }
        if exit.status() != 0 && doorway.inside.wanted_datagrams() && !proxies {
            ledger.notify(
                "the command asked for a UDP socket, which this rung refuses\n    \
                 hint: a Go or musl program cannot look names up here; give it `--proxy-variables`",
            );
        }
        anyhow::Ok(exit)
    };
    let exit = supervise().unwrap_or_else(|error| {
        let (exit, why) = failure(&error, &arguments.command[0]);
        say(why);
        exit
    });
    network.stop();
    // The kernel pulls the namespaces down while the record is sealed.
    sandbox.close();

    let (made, changed) = (walls.newly_made(), walls.changed());
    run.note_files("made", &made);
    run.note_files("changed", &changed);
    run.end(exit);
    summary::tell(&ledger.summary(), &run.id, arguments);
    summary::tell_of_files(&made, &changed, &places);
    Ok(exit)
}

/// The status that a shell would give for a command that did not start, and what to say.
fn failure(error: &anyhow::Error, program: &OsString) -> (Exit, String) {
    let Some(confine::Error::Exec(error)) = error.downcast_ref() else {
        return (Exit::Status(record::FAILED.into()), format!("{error:#}"));
    };
    if error.kind() != std::io::ErrorKind::NotFound {
        return (Exit::Status(126), format!("{}: {error}", program.display()));
    }
    let hint = match std::path::Path::new(program).canonicalize() {
        Ok(path) if path.starts_with("/tmp") => {
            "\n    hint: a run does not see the machine's /tmp; name the program's folder in `files.show`"
        }
        Ok(_) if program.as_encoded_bytes().contains(&b'/') => {
            "\n    hint: the file is there, so it is hidden or its interpreter is missing"
        }
        _ => "",
    };
    (Exit::Status(127), format!("{}: command not found{hint}", program.display()))
}
