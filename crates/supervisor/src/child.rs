//! `doorward run` inside a run. The child's flags and policy become one more ceiling over its
//! parent's policy, so it follows every change there and can only have less.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, bail};
use config::{Catalogue, LoadError, RegistryLookup};
use enforce::Status;
use policy::{Document, Layer, List, MACHINE_LABELS, Policy, Reason, Verdict, compare, compare_network};
use proxy::Authority;
use record::Event;
use sandbox::{Launch, MountPlan, RunSocket};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use workspace::Walls;

use crate::companion::RunningCompanion;
use crate::doors::{Doors, ExtraListeners};
use crate::failure_hints::killed_processes;
use crate::local_state::{LocalRun, LocalState};
use crate::{Binding, ChildRequest, Companion, Ended, RunContext, exit, recording};

/// Answers a run's own socket until the returned task is dropped.
pub(crate) type Serve = fn(std::os::unix::net::UnixListener, ChildSpawner) -> std::io::Result<JoinSet<()>>;

/// A run, with what it takes to start a child of it.
pub(crate) struct ChildSpawner {
    pub state: Arc<LocalState>,
    pub authority: Arc<Authority>,
    pub runtime: Handle,
    pub run: Arc<LocalRun>,
    pub(crate) doors: Arc<Doors>,
    pub walls: Walls,
    /// Those that programs need to work in the run.
    pub own_variables: Arc<[(OsString, OsString)]>,
}

impl ChildSpawner {
    pub(crate) fn start_companion(&self, companion: Companion<'_>) -> anyhow::Result<RunningCompanion> {
        RunningCompanion::begin(companion, &self.runtime, |ended| RunContext {
            enforcer: self.run.controller.enforcer.clone(),
            walls: self.walls.clone(),
            sources: self.state.sources.clone(),
            inside: self.doors.inside.clone(),
            door: self.doors.door.clone(),
            ended,
        })
    }

    /// `None` if the binding says nothing.
    pub(crate) fn policy_under(&self, binding: &Binding) -> anyhow::Result<Option<Policy>> {
        let layers = Self::binding_layers(binding.layers()?);
        let is_silent = layers.is_empty() && binding.without.is_empty();
        (!is_silent)
            .then(|| self.state.policy_for(&self.run.narrowed_by(&layers, &binding.without)))
            .transpose()
            .map_err(Into::into)
    }

    /// A child that says nothing has its parent's very policy, digest and all.
    fn binding_layers(mut layers: Vec<Layer>) -> Vec<Layer> {
        layers.retain(|layer| layer.document != Document::default());
        layers
    }

    /// The first thing that `own` asks for and that this run does not have.
    fn divergence(&self, own: &Layer) -> anyhow::Result<Option<String>> {
        let (generation, run_scope) = (self.run.controller.enforcer.generation(), &self.walls.run_scope);
        let parent = &generation.policy;
        let context = policy::Context { labels: self.run.labels.clone(), ..run_scope.places.context() };
        let known = |name: &str| {
            parent
                .document()
                .bundles
                .get(name)
                .cloned()
                .map_or_else(|| Catalogue::new(&run_scope.places, RegistryLookup::Local).as_written(name), Ok)
        };
        let compile = |layers| Policy::compile(layers, &context, known).map_err(LoadError::from);
        let mut own = own.clone();
        own.document.grants.files.write.retain(|path| !run_scope.can_write(path.as_ref()) && !path.starts_with("/tmp"));

        // Its own hosts, less what the parent's rules take from them anyway. One that they take whole
        // was asked for in vain.
        let mut taken = Document::default();
        taken.grants.network.extend(
            parent.rules().iter().filter(|entry| entry.list >= List::Ask).map(|entry| (entry.list, entry.rule.clone())),
        );
        let in_vain =
            |rule: &&policy::Rule| taken.grants.network.deny.iter().any(|deny| deny.as_grant(List::Deny).covers(rule));
        let in_vain = own.document.grants.network.allow.iter().find(in_vain).map(ToString::to_string);
        let hosts =
            compare_network(parent, &compile(vec![Layer { name: "".into(), document: taken }, own.clone()])?).wider;
        let layers = vec![Layer { name: "".into(), document: parent.document().clone() }, own];
        let others =
            compare(parent, &compile(layers)?, &context).wider.into_iter().filter(|change| change.section != "network");
        Ok(in_vain.or(hosts
            .into_iter()
            .chain(others)
            .next()
            .map(|change| format!("{} in `{}`", change.example, change.section))))
    }

    pub(crate) fn run_child(
        &self,
        wanted: ChildRequest,
        streams: Vec<OwnedFd>,
        caller: &RunSocket,
        companion: Option<Companion<'_>>,
        serve: Serve,
    ) -> anyhow::Result<Ended> {
        let (parent, before) = (&self.run.controller, self.run.controller.enforcer.generation());
        self.state.check_without(&wanted.binding.without)?;
        let (layers, scanner) = (wanted.binding.layers()?, before.scanner());
        let command = Vec::from_iter(wanted.launch.command.iter().map(|word| word.to_string_lossy().into()));
        let command = enforce::masked_command(&scanner, &command);
        let relabelled = wanted.labels.iter().find(|(key, value)| {
            !MACHINE_LABELS.contains(&key.as_str()) && self.run.labels.get(*key).is_some_and(|own| own != *value)
        });
        let own = layers.first().context("the request names no policy")?;
        if let Some(detail) =
            relabelled.map(|(key, _)| format!("another value of the label `{key}`")).or(self.divergence(own)?)
        {
            let (reason, detail) = (Reason::BindingDiverged, scanner.masked(&detail));
            parent.enforcer.log.note(&Event::ChildRefused {
                command,
                verdict: Verdict::Deny,
                reason,
                detail: detail.to_string(),
            });
            bail!(
                "refused ({reason}): {}: {detail}\n    hint: leave that out, or have a person widen the outer run",
                reason.meaning()
            );
        }

        if layers.iter().any(|layer| layer.document.grants.files.copy == Some(true)) && !before.policy.works_on_a_copy()
        {
            bail!("a run within a run cannot have a copy of its own\n    hint: give `--copy` to the outer run");
        }
        let mut sandbox = self.doors.inside.open_child(&streams)?;
        drop(streams);
        let (listeners, inside) = sandbox.take_listeners()?;
        let (inside, id, layers) = (Arc::new(inside), record::new_id()?, Self::binding_layers(layers));
        self.doors.inside.copy_files_to(&inside)?;
        let labels: BTreeMap<_, _> = wanted.labels.into_iter().chain(self.run.labels.clone()).collect();
        let (name, shown_labels) =
            (wanted.name.as_deref().map(|name| scanner.masked(name).into_owned()), scanner.masked_labels(&labels));
        let status = Status {
            run: id.clone(),
            parent: Some(parent.names[0].clone()),
            rung: sandbox.layout().rung.name().into(),
            name: name.clone(),
            started: record::now(),
            command: command.clone(),
            labels: shown_labels.clone(),
            ..Status::default()
        };
        let log = parent.enforcer.log.for_child(status, recording::status_file(&inside, &self.walls.run_scope));
        log.require(&Event::ChildStart {
            parent: parent.names[0].clone(),
            name: name.clone(),
            command,
            labels: shown_labels,
        })?;

        let supervise = || {
            let narrowing = self.run.narrowed_by(&layers, &wanted.binding.without);
            let (run, doors) = self.state.adopt(&self.run, (labels, narrowing), |policy| {
                let enforcer = parent.enforcer.for_child(log.clone(), policy, &self.walls.run_scope)?;
                // The variables that it inherits would lead to its parent's doors, which it cannot reach.
                let proxies = wanted.proxy_variables || !self.doors.proxy_ports().is_empty();
                let extra_listeners = ExtraListeners { published: &[], proxies };
                let doors =
                    Doors::open(&self.runtime, &enforcer, &self.authority, (listeners, inside), extra_listeners)?;
                Ok((parent.for_child(enforcer, [id.clone()].into_iter().chain(name).collect(), doors.clone()), doors))
            })?;
            let controller = run.controller.clone();
            let policy = controller.enforcer.generation().policy.clone();
            if policy.document().limits.of_resources() != before.policy.document().limits.of_resources() {
                bail!(
                    "a child run shares its parent's cgroup, so it cannot have less memory, processes or CPUs\n    hint: set that limit on the outer run"
                );
            }
            let (mut walls, mounts) = self.walls.narrowed(&before.policy, &policy)?;
            let unmet = walls.fit_to(sandbox.layout());
            let may_go_on = unmet.is_empty() || (wanted.allow_degraded && policy.may_be_degraded());
            if !may_go_on {
                bail!(
                    "this rung cannot protect a path within a writable folder: {}\n    hint: accept that with `--allow-degraded`",
                    unmet.join(", ")
                );
            }
            let whole = walls.mount_plan();
            sandbox.build(MountPlan { folder: wanted.folder.into(), mounts, inherited: Some(whole.mounts), ..whole });
            let (passed, kept) = (before.policy.joined_grants().env.pass, policy.joined_grants().env.pass);
            let mut environment = wanted.launch.environment.clone();
            environment.retain(|(name, _)| !passed.difference(&kept).any(|dropped| name == dropped.as_str()));
            environment.extend(doors.variables(&id).into_iter().map(|(name, value)| (name.into(), value.into())));
            let narrow_socket = doors.inside.listen_for_the_run()?;
            sandbox.start(
                Launch { command: wanted.launch.command.clone(), environment, door_ports: doors.proxy_ports() },
                crate::resources::observer(&controller.enforcer, &doors.inside, &walls),
            )?;

            let spawner = Self {
                state: self.state.clone(),
                authority: self.authority.clone(),
                runtime: self.runtime.clone(),
                run,
                doors: doors.clone(),
                walls,
                own_variables: self.own_variables.clone(),
            };
            let companion = companion.map(|companion| spawner.start_companion(companion)).transpose()?;
            let serving = serve(narrow_socket, spawner)?;
            let exit = sandbox.wait_for(caller, |notice| recording::note(&log, notice));
            let stopped_by = controller.finish();
            let exit = companion.and_then(RunningCompanion::finish).map_or(exit, Ok);
            drop(serving);
            controller.enforcer.await_programs();
            doors.drain();
            anyhow::Ok(match stopped_by {
                Some(cause) => exit::stopped(format!("stopped the run: {cause}")),
                None => {
                    (exit?, killed_processes(&sandbox.exit_report(), &controller.enforcer).inspect(|it| log.notify(it)))
                }
            })
        };
        let program = wanted.launch.command.first().cloned().unwrap_or_default();
        let (exit, message) = supervise().unwrap_or_else(|error| exit::failure(&error, &program));
        log.note(&Event::ChildEnd { status: exit.status() });
        Ok((exit, message))
    }
}
