//! All that is decided before a run has a record: its policy, its rung, its walls and its environment.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;
use config::{Effective, Places, Sources};
use enforce::{Generation, Proxies};
use policy::{Inspect, Issuers, Policy, SecretSource};
use proxy::{Authority, Worker};
use sandbox::{Kernel, Listeners, Sandbox, SandboxHandle, SideThread, User};
use secrets::Scanner;
use workspace::{Environment, HomeInUse, MachineStores, Tracking, Walls};

use crate::policy_files::PolicyFiles;
use crate::resources::{self, Limited};
use crate::selected_rung::{self, SelectedRung};
use crate::{Options, agent_readme, say};

const DRY_RUN: &str = "a dry run really runs the command, which can change the project; hosts that no rule names are reached, and recorded";
const NO_THREAD: &str = "cannot start the door's thread";
const NO_OWN_FILES: &str = "cannot write the run's own files";

pub(crate) struct Prepared {
    pub sandbox: Sandbox,
    pub limited: Option<Arc<Limited>>,
    pub listeners: Option<Listeners>,
    pub inside: Arc<SandboxHandle>,
    pub selected_rung: SelectedRung,
    pub sources: Sources,
    pub policy_files: PolicyFiles,
    pub walls: Walls,
    pub home: Option<Arc<HomeInUse>>,
    pub sign_in_ports: Vec<u16>,
    pub run: String,
    pub tracking: Option<Arc<Tracking>>,
    pub generation: Generation,
    pub environment: Environment,
    pub proxies: Proxies,
    pub authority: Arc<Authority>,
    pub network: Worker,
}

pub(crate) fn prepare(
    options: &Options,
    load: impl FnOnce(&Places, &User) -> anyhow::Result<(Sources, Effective)>,
) -> anyhow::Result<Prepared> {
    // First of all, so that the keeper holds no secret but the environment's, and sets up meanwhile.
    let kernel = Kernel::probe();
    let mut selector = selected_rung::start_selector(kernel, options);

    let (places, user) = (Places::find()?, User::current());
    let agent = config::AgentCommand::find(&options.command).map(|agent| agent.bundle);
    // Before the policy is read, since that may be among what is put back.
    workspace::close_abandoned_runs(&places).iter().for_each(say);
    let (sources, effective) = load(&places, &user)?;
    let mut walls = Walls::plan(&effective, &places, &user, !options.is_server && !options.is_idle)?;
    let mut sandbox = selector.settle()?.ok_or_else(|| selected_rung::no_rung(&selector, options))?;
    let (listeners, inside) = sandbox.take_listeners()?;
    let (inside, inspects) = (Arc::new(inside), inspects(&effective.policy));
    let for_thread = inside.clone();
    // Only now: a key that was made before a fork would be in the keeper's memory too.
    let beside = SideThread::spawn(move || {
        let authority = Authority::new().context("cannot make the run's certificate authority")?;
        let stores = MachineStores::write(&for_thread, authority.certificate(), inspects).context(NO_OWN_FILES)?;
        anyhow::Ok((authority, stores, Worker::start().context(NO_THREAD)?))
    });
    let beside = beside.context(NO_THREAD)?;
    sandbox::raise_descriptor_limit();
    let selected_rung = SelectedRung::take(kernel, &sandbox, &mut walls, &effective.policy, options)?;
    tracing::debug!(rung = selected_rung.rung.name(), unavailable = selector.refused.len(), "the rung is chosen");
    tracing::debug!(files = effective.files.len(), "the policy is read");

    let limited = resources::apply(&sandbox, &mut walls, &effective.policy)?;
    walls.notes.extend(crate::descriptors::check(sandbox.inherited(), &effective.policy, &places)?);
    let (generation, mut environment, proxies) =
        sort_secrets(effective.policy, &effective.secret_variables, &walls, options)?;
    let (server, stand_ins) = (options.name.as_deref().filter(|_| options.is_server), generation.stand_ins());
    let home = walls.give_home(
        (server, agent),
        &generation.policy,
        stand_ins.into_iter().map(|it| it.1).collect(),
        &mut environment,
    );
    let home = home.map_err(|error| {
        let hint = match error.kind() {
            std::io::ErrorKind::ResourceBusy => "use the same `--rung`, or end that run",
            _ => "check the state folder's disk, or `doorward home clear`",
        };
        anyhow::anyhow!("cannot prepare the run's home: {error}\n    hint: {hint}")
    })?;
    let run = record::new_id()?;
    let tracking = crate::changes::begin(&mut walls, &run, &generation.policy, options.quiet)?;
    let sign_in_ports = walls.sign_in_ports(&options.command, &mut environment);
    walls.add_system_files(&generation.policy, &mut environment, &user)?;
    sandbox.hold_signals();
    let (authority, stores, network) = beside.join().context(NO_THREAD)??;
    walls.trust(&mut environment, &inside, stores, authority.certificate(), inspects).context(NO_OWN_FILES)?;
    walls.files.drain(..).try_for_each(|(name, content)| inside.write(&name, &content)).context(NO_OWN_FILES)?;
    sandbox.build(walls.mount_plan());

    inside.write("README.md", agent_readme::text(&walls).as_bytes()).context(NO_OWN_FILES)?;
    if !options.quiet {
        let is_added = |agent: &&str| sources.flags.uses.contains(*agent);
        let is_missing =
            |agent: &&str| !generation.policy.document().uses.contains(*agent) && !sources.without.contains(*agent);
        let agent = agent.filter(|agent| is_added(agent) || is_missing(agent));
        effective.notes.iter().chain(&remarks(&generation.policy, agent)).for_each(say);
    }
    environment.check_given(&options.variables);
    // These name what the policy asked for and does not get, so nothing silences them.
    walls.notes.iter().chain(&environment.notes).for_each(say);
    let policy_files = PolicyFiles::new(effective.files, effective.bundle_files, &places);
    Ok(Prepared {
        sandbox,
        limited,
        listeners,
        inside,
        selected_rung,
        sources,
        policy_files,
        walls,
        home: home.map(Arc::new),
        sign_in_ports,
        run,
        tracking,
        generation,
        environment,
        proxies,
        authority: Arc::new(authority),
        network,
    })
}

fn inspects(policy: &Policy) -> bool {
    policy.document().grants.network.inspect == Some(Inspect::All)
        || !policy.credentials().is_empty()
        || policy.may_reach_a_model()
        || policy.bounds_pushes()
        || policy.rules().iter().any(|entry| entry.rule.is_request_rule())
}

/// Reads the credentials, and makes an environment that holds their stand-ins and no secret.
fn sort_secrets(
    policy: Policy,
    secret_variables: &BTreeSet<String>,
    walls: &Walls,
    options: &Options,
) -> anyhow::Result<(Generation, Environment, Proxies)> {
    let shapes = Scanner::of_shapes();
    let mut environment =
        Environment::sort(&policy, &walls.run_scope.places, secret_variables, |value| shapes.finds(value))?;
    environment.add_given(&options.variables, &policy);
    let proxies = Proxies::from_environment(|name| std::env::var(name).ok())?;
    // A declared server's credential is that server's alone, whatever its variable is called.
    for source in policy.document().sources_of_servers() {
        if let SecretSource::Env(name) = source
            && let Some(secret) = std::env::var(name).ok().filter(|secret| !secret.is_empty())
        {
            // A short value could stand in another variable by chance.
            let is_a_copy = |value: &str| value == secret || (secret.len() >= 16 && value.contains(&secret));
            environment.remove_copies(|value| is_a_copy(&String::from_utf8_lossy(value)));
            environment.withheld.push((name.clone(), secret.into()));
        }
    }
    let withheld = std::mem::take(&mut environment.withheld).into_iter().chain(proxies.passwords());
    let withheld = withheld.chain(walls.run_scope.stored.clone()).collect();
    let generation = Generation::first(policy, &walls.run_scope, withheld)?;
    let in_dotenv = workspace::dotenv_secrets(&walls.run_scope.places, |value| shapes.finds(value));
    generation.learn_project_secrets(".env", Issuers::NONE, in_dotenv);
    environment.remove_copies(|value| generation.holds_credential(value));
    generation.stand_ins().into_iter().for_each(|(name, stand_in)| environment.set(name, stand_in));
    environment.point_aws_at_stand_ins(&generation.policy, &walls.run_scope);
    if sabotage::breaks("I9") {
        std::env::vars_os().for_each(|(name, value)| environment.set(name, value));
    }
    Ok((generation, environment, proxies))
}

fn remarks(policy: &Policy, agent: Option<&str>) -> Vec<String> {
    let revoked = BTreeSet::from_iter(policy.revoked_bundles());
    let of_agent = |agent| match policy.document().uses.contains(agent) {
        true => format!("using the bundle `{agent}` for this command; `doorward bundles {agent}` shows it"),
        false => {
            format!("this policy lacks the bundle `{agent}`, with its hosts, key and login; `--use {agent}` adds it")
        }
    };
    agent
        .map(of_agent)
        .into_iter()
        .chain(
            revoked
                .into_iter()
                .map(|bundle| format!("the bundle `{bundle}` is revoked; `doorward restore` gives it back")),
        )
        .chain(
            policy
                .ever_asks()
                .then(|| "what the policy asks about waits for `doorward approvals` or `doorward console`".into()),
        )
        .chain((policy.mode() == policy::Mode::DryRun).then(|| DRY_RUN.into()))
        .collect()
}
