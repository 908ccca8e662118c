//! `doorward run`: the supervisor of one run.

mod briefing;
mod network;
mod summary;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
use confine::{Control, Exit, INSIDE, Kernel, Launch, Notice, Sandbox, User};
use door::Authority;
use policy::{List, Mode, Policy, Verdict};
use record::{Event, Runs};
use settings::{Environment, Learning, Places, TrustStores, Walls};
use warden::{Generation, Ledger, Proxies, Scanner, Warden};

use crate::flags::{self, PolicyFlags};
use crate::output::say;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A name by which other commands can find the run
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Show this port of the run on the machine's loopback
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// How to confine; this version has only netns
    #[arg(long, value_parser = [Sandbox::RUNG])]
    rung: Option<String>,
    /// Go on although the policy grants something that undoes the walls
    #[arg(long)]
    allow_degraded: bool,
    /// Print no notes, and no summary of refusals
    #[arg(long, short)]
    quiet: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
}

fn parse_name(name: &str) -> Result<String, String> {
    match name {
        "last" | "prune" | "" => Err("that word means something else where a run is named".into()),
        _ if name.contains(char::is_control) => Err("a name holds no control characters".into()),
        _ => Ok(name.to_owned()),
    }
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    // First of all, so that process 1 holds no secret but the environment's, and sets up meanwhile.
    let kernel = Kernel::probe();
    let sandbox = Sandbox::open(kernel);
    confine::raise_descriptor_limit();
    // Making keys is the slowest step of the start, and needs nothing from the others.
    let certifying = std::thread::spawn(|| {
        let authority = Authority::new()?;
        let stores = TrustStores::with_authority(&authority.certificate_pem(), authority.certificate_der());
        std::io::Result::Ok((Arc::new(authority), stores))
    });

    let (places, user) = (Places::find()?, User::current());
    let labels = arguments.policy.labels(&user)?;
    let agent = settings::agent_bundle(&arguments.command[0]);
    let sources = arguments.policy.sources(&places, agent)?;
    let mut effective = flags::load(&sources, &places, Learning::Network)?;
    let mut sandbox = sandbox?;

    let mut walls = Walls::plan(&effective, &places)?;
    let state = state(&effective.policy, &walls, arguments.allow_degraded)?;
    let shapes = Scanner::of_shapes();
    let mut environment = Environment::sort(&effective.policy, &places, |value| shapes.finds(value))?;
    let proxies = Proxies::from_environment(|name| std::env::var(name).ok())?;
    let joined_ports = door::joined_ports(&effective.policy)?;
    let mut notes = Vec::from_iter(
        agent
            .filter(|agent| sources.flags.uses.contains(*agent))
            .map(|agent| format!("using the bundle `{agent}` for this command; `doorward bundles {agent}` shows it")),
    );
    notes.extend(
        asks(&effective.policy)
            .then(|| "this version cannot ask a person, so what the policy asks about is refused".into()),
    );

    let withheld = std::mem::take(&mut environment.withheld).into_iter().chain(proxies.passwords()).collect();
    let generation = Generation::first(effective.policy, &walls.reach, withheld)?;
    environment.remove_copies(|value| generation.holds_credential(value));
    generation.stand_ins().into_iter().for_each(|(name, stand_in)| environment.set(name, stand_in));
    walls.furnish(&mut environment, &user)?;
    let certified = certifying.join().unwrap_or_else(|_| Err(std::io::ErrorKind::Other.into()));
    let (authority, stores) = certified.context("cannot make the run's certificate authority")?;
    walls.trust(&mut environment, stores);
    if !arguments.quiet {
        notes.append(&mut effective.notes);
        notes.iter().for_each(say);
    }
    // These name what the policy asked for and does not get, so nothing silences them.
    walls.notes.iter().chain(&environment.notes).for_each(say);

    let (listeners, inside) = sandbox.take_listeners()?;
    let inside = Arc::new(inside);
    for (name, content) in
        std::mem::take(&mut walls.files).into_iter().chain([("README.md".into(), briefing::text(&walls).into())])
    {
        inside.write(&name, &[&content]).context("cannot write the run's own files")?;
    }
    let (run, writer) = Runs::new(&places.state)
        .create()
        .with_context(|| format!("cannot start a record in {}", places.state.display()))?;
    let publish_status = {
        let inside = inside.clone();
        move |status: &[u8]| inside.write("STATUS.json", &[status])
    };
    let ledger = Ledger::new(run.id.clone(), writer, state, publish_status);
    let scanner = generation.scanner();
    let controls = kernel.controls(walls.nested_sandboxes);
    let levels = |level: fn(&Control) -> &'static str| {
        BTreeMap::from_iter(controls.iter().map(|control| (control.name, level(control))))
    };
    ledger.require(&Event::RunStart {
        format: record::FORMAT,
        doorward: env!("CARGO_PKG_VERSION"),
        name: arguments.name.as_deref(),
        command: &Vec::from_iter(
            arguments.command.iter().map(|word| scanner.masked(&word.to_string_lossy()).into_owned()),
        ),
        folder: &places.working.to_string_lossy(),
        rung: Sandbox::RUNG,
        state,
        planned: &levels(|control| control.planned),
        achieved: &levels(|control| control.achieved),
        labels: &labels.into_iter().map(|(key, value)| (key, scanner.masked(&value).into_owned())).collect(),
    })?;
    let warden = Warden::new(ledger, generation, proxies)?;

    environment.set("DOORWARD_RUN", &run.id);
    environment.set("DOORWARD_STATUS", format!("{INSIDE}/STATUS.json"));
    let launch = Launch {
        command: arguments.command.clone(),
        environment: environment.into_variables(),
        folder: places.working.clone(),
        mounts: walls.mounts(),
        awaited: walls.awaited.iter().map(Into::into).collect(),
        nested_sandboxes: walls.nested_sandboxes,
    };
    let ended = network::Network::start(
        door::Door::new(warden.clone(), authority),
        listeners,
        inside,
        joined_ports,
        &arguments.publish,
    )
    .and_then(|network| {
        let ended = sandbox.start(launch).and_then(|()| {
            sandbox.wait(|Notice::ProtectedAgain { path, gap }| {
                warden.ledger.note(&Event::File {
                    path: &path.to_string_lossy(),
                    event: "protected-again",
                    gap_ms: Some(gap.as_millis() as u64 + 1),
                });
            })
        });
        network.stop();
        Ok(ended?)
    });
    drop(sandbox);
    let exit = ended.unwrap_or_else(|error| failed_to_run(&error, &arguments.command[0]));

    let made = walls.newly_made();
    made.iter().for_each(|path| {
        warden.ledger.note(&Event::File { path: &scanner.masked(&path.to_string_lossy()), event: "made", gap_ms: None })
    });
    let signal = if let Exit::Signal(signal) = exit { Some(signal) } else { None };
    warden.ledger.note(&Event::RunEnd { status: exit.status(), signal, totals: warden.ledger.summary().totals });
    summary::tell(&warden.ledger.summary(), &made, &places, &run.id, arguments.quiet);
    exit.pass_on()
}

fn state(policy: &Policy, walls: &Walls, allow_degraded: bool) -> anyhow::Result<&'static str> {
    if let Some(socket) = walls.master_sockets.first() {
        if !allow_degraded {
            bail!(
                "whoever can use {} can run anything outside, so granting it undoes every wall\n    \
                 hint: remove it from `files.sockets`, or accept that with `--allow-degraded`",
                socket.display()
            );
        }
        say(format_args!("degraded: through {} the command can leave its walls", socket.display()));
        return Ok("degraded");
    }
    Ok(if policy.mode() == Mode::DryRun { "dry-run" } else { "enforced" })
}

fn asks(policy: &Policy) -> bool {
    [Some(policy.unlisted()), policy.document().guard.after_untrusted].contains(&Some(Verdict::Ask))
        || policy.rules().iter().any(|entry| entry.list == List::Ask)
}

/// Says why, and gives the status that a shell would.
fn failed_to_run(error: &anyhow::Error, program: &OsString) -> Exit {
    let Some(confine::Error::Exec(error)) = error.downcast_ref() else {
        say(format_args!("{error:#}"));
        return Exit::Status(crate::RUN_FAILED.into());
    };
    if error.kind() != std::io::ErrorKind::NotFound {
        say(format_args!("{}: {error}", program.display()));
        return Exit::Status(126);
    }
    let in_tmp = std::path::Path::new(program).canonicalize().is_ok_and(|path| path.starts_with("/tmp"));
    let hint =
        if in_tmp { "\n    hint: a run has a /tmp of its own; name the program's folder in `files.show`" } else { "" };
    say(format_args!("{}: command not found{hint}", program.display()));
    Exit::Status(127)
}
