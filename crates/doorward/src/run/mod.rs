//! `doorward run`: the supervisor of one run.

mod briefing;
mod child;
mod inner;
mod network;
mod recording;
mod summary;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
pub(crate) use child::Binding;
use confine::{Exit, INSIDE, Kernel, Launch, Sandbox, User};
use door::{Authority, Door};
pub(crate) use inner::{Request, ask_supervisor};
use network::{Doorway, Network};
use policy::{List, Policy, Verdict};
use recording::{Confinement, Recording};
use settings::{Environment, Learning, Places, TrustStores, Walls};
use warden::{Control, Generation, Member, Premises, Proxies, Scanner, Standing, Steward, Warden};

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

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    if crate::is_inside_a_run() {
        return child::ask_for(arguments);
    }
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
    let agent = settings::agent_bundle(&arguments.command[0]);
    let sources = arguments.policy.sources(&places, &user, agent)?;
    let effective = flags::load(&sources, &places, Learning::Network)?;
    let mut sandbox = sandbox?;
    let mut walls = Walls::plan(&effective, &places)?;
    let degraded = is_degraded(&walls, arguments.allow_degraded)?;
    let (generation, mut environment, proxies) = sort_secrets(effective.policy, &walls)?;
    walls.furnish(&mut environment, &user)?;
    let certified = certifying.join().unwrap_or_else(|_| Err(std::io::ErrorKind::Other.into()));
    let (authority, stores) = certified.context("cannot make the run's certificate authority")?;
    walls.trust(&mut environment, stores);
    if !arguments.quiet {
        effective
            .notes
            .iter()
            .chain(&remarks(&generation.policy, agent.filter(|agent| sources.flags.uses.contains(*agent))))
            .for_each(say);
    }
    // These name what the policy asked for and does not get, so nothing silences them.
    walls.notes.iter().chain(&environment.notes).for_each(say);
    if let Some(word) = arguments.command.iter().find(|word| word.as_encoded_bytes().starts_with(b"/dev/fd/")) {
        say(format_args!("{} will not be open: only the three standard streams enter a run", word.display()));
    }

    let (listeners, inside) = sandbox.take_listeners()?;
    let inside = Arc::new(inside);
    for (name, content) in
        std::mem::take(&mut walls.files).into_iter().chain([("README.md".into(), briefing::text(&walls).into())])
    {
        inside.write(&name, &[&content]).context("cannot write the run's own files")?;
    }
    let standing = if degraded { Standing::Degraded } else { Standing::Enforced };
    let confinement = Confinement { rung: Sandbox::RUNG, standing, controls: &kernel.controls(walls.nested_sandboxes) };
    let run = Recording::begin(arguments, &sources, &walls.reach, &generation, confinement, &inside)?;
    let ledger = &run.ledger;
    let warden = Warden::new(ledger.clone(), generation, proxies)?;

    environment.set("DOORWARD_RUN", &run.id);
    environment.set("DOORWARD_STATUS", format!("{INSIDE}/STATUS.json"));
    let launch = Launch {
        command: arguments.command.clone(),
        environment: environment.into_variables(),
        folder: places.working.clone(),
        ..walls.launch()
    };
    let network = Network::start()?;
    let supervise = || {
        let doorway = Doorway::open(
            &network.runtime,
            Door::new(warden.clone(), authority.clone()),
            listeners,
            inside,
            &arguments.publish,
        )?;
        doorway.prepare(&warden.generation().policy)?;
        let (names, labels) =
            ([run.id.clone()].into_iter().chain(arguments.name.clone()).collect(), sources.labels.clone());
        let member = Arc::new(Member {
            warden,
            premises: doorway.clone(),
            names,
            labels,
            bindings: Vec::new(),
            without: Default::default(),
        });
        // Bound before the halts are read, so that none can fall between the two.
        let control = Control::bind(&places.state, &run.id).context("cannot open the run's control socket")?;
        let steward = Steward::new(sources, walls.reach.clone(), effective.files, effective.bundle_files, &member);
        let narrow_socket = doorway.inside.listen_for_the_run().context("cannot open the run's own socket")?;

        sandbox.start(launch)?;
        let household = child::Household {
            steward: steward.clone(),
            authority,
            runtime: network.runtime.clone(),
            member,
            doorway: doorway.clone(),
            walls: walls.clone(),
        };
        std::thread::Builder::new().spawn(control.server(steward.clone()))?;
        std::thread::Builder::new().spawn(move || steward.watch())?;
        std::thread::Builder::new().spawn(move || inner::serve(&narrow_socket, Arc::new(household)))?;
        let exit = sandbox.wait(|notice| recording::note(ledger, notice))?;
        if !doorway.drain() {
            ledger.notify("a host stopped taking what the command sent last, so its connection was reset");
        }
        anyhow::Ok(exit)
    };
    let exit = supervise().unwrap_or_else(|error| {
        let (exit, why) = failure(&error, &arguments.command[0]);
        say(why);
        exit
    });
    network.stop();
    drop(sandbox);

    let made = walls.newly_made();
    run.note_files("made", &made);
    run.end(exit);
    summary::tell(&ledger.summary(), &made, &places, &run.id, arguments);
    exit.pass_on()
}

/// Reads the credentials, and makes an environment that holds their stand-ins and no secret.
fn sort_secrets(policy: Policy, walls: &Walls) -> anyhow::Result<(Generation, Environment, Proxies)> {
    let shapes = Scanner::of_shapes();
    let mut environment = Environment::sort(&policy, &walls.reach.places, |value| shapes.finds(value))?;
    let proxies = Proxies::from_environment(|name| std::env::var(name).ok())?;
    let withheld = std::mem::take(&mut environment.withheld).into_iter().chain(proxies.passwords()).collect();
    let generation = Generation::first(policy, &walls.reach, withheld)?;
    environment.remove_copies(|value| generation.holds_credential(value));
    generation.stand_ins().into_iter().for_each(|(name, stand_in)| environment.set(name, stand_in));
    Ok((generation, environment, proxies))
}

fn is_degraded(walls: &Walls, allowed: bool) -> anyhow::Result<bool> {
    let Some(socket) = walls.master_sockets.first() else { return Ok(false) };
    if !allowed {
        bail!(
            "whoever can use {} can run anything outside, so granting it undoes every wall\n    \
             hint: remove it from `files.sockets`, or accept that with `--allow-degraded`",
            socket.display()
        );
    }
    say(format_args!("degraded: through {} the command can leave its walls", socket.display()));
    Ok(true)
}

fn remarks(policy: &Policy, agent: Option<&str>) -> Vec<String> {
    let asks = [policy.unlisted(), policy.after_untrusted()].contains(&Verdict::Ask)
        || policy.rules().iter().any(|entry| entry.list == List::Ask);
    let revoked = std::collections::BTreeSet::from_iter(policy.revoked_bundles());
    (agent
        .map(|agent| format!("using the bundle `{agent}` for this command; `doorward bundles {agent}` shows it"))
        .into_iter())
    .chain(
        revoked.into_iter().map(|bundle| format!("the bundle `{bundle}` is revoked; `doorward restore` gives it back")),
    )
    .chain(asks.then(|| "this version cannot ask a person, so what the policy asks about is refused".into()))
    .collect()
}

/// The status that a shell would give for a command that did not start, and what to say.
fn failure(error: &anyhow::Error, program: &OsString) -> (Exit, String) {
    let Some(confine::Error::Exec(error)) = error.downcast_ref() else {
        return (Exit::Status(crate::RUN_FAILED.into()), format!("{error:#}"));
    };
    if error.kind() != std::io::ErrorKind::NotFound {
        return (Exit::Status(126), format!("{}: {error}", program.display()));
    }
    let hint = match std::path::Path::new(program).canonicalize() {
        Ok(path) if path.starts_with("/tmp") => {
            "\n    hint: a run has a /tmp of its own; name the program's folder in `files.show`"
        }
        Ok(_) if program.as_encoded_bytes().contains(&b'/') => {
            "\n    hint: the file is there, so it is hidden or its interpreter is missing"
        }
        _ => "",
    };
    (Exit::Status(127), format!("{}: command not found{hint}", program.display()))
}
