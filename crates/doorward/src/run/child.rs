//! `doorward run` inside a run. The child's flags and policy become one more ceiling over its
//! parent's policy, so it follows every change there and can only have less.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, bail};
use confine::{Blueprint, Exit, Launch, Line};
use door::Authority;
use policy::{Document, Layer, List, MACHINE_LABELS, Policy, Reason, Verdict, compare, compare_network};
use record::Event;
use serde_json::json;
use settings::{Catalogue, Learning, LoadError, Walls};
use tokio::runtime::Handle;
use warden::{Member, Steward};

use super::doorway::{Doorway, Openings};
use super::{Attendance, Attendant, inner, recording};
use super::{Binding, Wanted};

/// How a child run ended, with anything that its caller should say.
pub(crate) type Ended = (Exit, Option<String>);

/// A run, with what it takes to start a child of it.
pub(crate) struct Household {
    pub steward: Arc<Steward>,
    pub authority: Arc<Authority>,
    pub runtime: Handle,
    pub member: Arc<Member>,
    pub(super) doorway: Arc<Doorway>,
    pub walls: Walls,
}

impl Household {
    /// `None` if the binding says nothing.
    pub(super) fn policy_under(&self, binding: &Binding) -> anyhow::Result<Option<Policy>> {
        let layers = Self::binding_layers(binding.layers()?);
        let is_silent = layers.is_empty() && binding.without.is_empty();
        (!is_silent)
            .then(|| self.steward.policy_for(&self.member, &layers, &binding.without))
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
        let (generation, reach) = (self.member.warden.generation(), &self.walls.reach);
        let parent = &generation.policy;
        let context = policy::Context { labels: self.member.labels.clone(), ..reach.places.context() };
        let known = |name: &str| {
            parent
                .document()
                .bundles
                .get(name)
                .cloned()
                .map_or_else(|| Catalogue::new(&reach.places, Learning::Local).as_written(name), Ok)
        };
        let compile = |layers| Policy::compile(layers, &context, known).map_err(LoadError::from);
        let mut own = own.clone();
        own.document.grants.files.write.retain(|path| !reach.can_write(path.as_ref()) && !path.starts_with("/tmp"));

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
        wanted: Wanted,
        streams: Vec<OwnedFd>,
        caller: &Line,
        attendant: Option<Attendant<'_>>,
    ) -> anyhow::Result<Ended> {
        let (parent, before) = (&self.member, self.member.warden.generation());
        self.steward.check_without(&wanted.binding.without)?;
        let (layers, scanner) = (wanted.binding.layers()?, before.scanner());
        let command = recording::masked_words(&scanner, &wanted.launch.command);
        let relabelled = wanted.labels.iter().find(|(key, value)| {
            !MACHINE_LABELS.contains(&key.as_str()) && parent.labels.get(*key).is_some_and(|own| own != *value)
        });
        let own = layers.first().context("the request names no policy")?;
        if let Some(detail) =
            relabelled.map(|(key, _)| format!("another value of the label `{key}`")).or(self.divergence(own)?)
        {
            let (reason, detail) = (Reason::BindingDiverged, scanner.masked(&detail));
            parent.warden.ledger.note(&Event::ChildRefused {
                command: &command,
                verdict: Verdict::Deny,
                reason,
                detail: &detail,
            });
            bail!(
                "refused ({reason}): {}: {detail}\n    hint: leave that out, or have a person widen the outer run",
                reason.meaning()
            );
        }

        let mut sandbox = self.doorway.inside.open_child(&streams)?;
        drop(streams);
        let (listeners, inside) = sandbox.take_listeners()?;
        let (inside, id, layers) = (Arc::new(inside), record::new_id()?, Self::binding_layers(layers));
        self.doorway.inside.copy_files_to(&inside)?;
        let labels: BTreeMap<_, _> = wanted.labels.into_iter().chain(parent.labels.clone()).collect();
        let (name, shown_labels) =
            (wanted.name.as_deref().map(|name| scanner.masked(name).into_owned()), scanner.masked_labels(&labels));
        let status = json!({ "run": id, "parent": parent.names[0], "rung": sandbox.ground().rung.name(), "name": name, "started": record::now(), "command": command, "labels": shown_labels });
        let ledger = parent.warden.ledger.for_child(&id, status, recording::status_file(&inside));
        ledger.require(&Event::ChildStart {
            parent: &parent.names[0],
            name: name.as_deref(),
            command: &command,
            labels: &shown_labels,
        })?;

        let supervise = || {
            let (member, doorway) =
                self.steward.adopt(parent, &layers, &wanted.binding.without, |policy, bindings, without| {
                    let warden = parent.warden.for_child(ledger.clone(), policy, &self.walls.reach)?;
                    // The variables that it inherits would lead to its parent's doors, which it cannot reach.
                    let proxies = wanted.proxy_variables || !self.doorway.proxy_ports().is_empty();
                    let openings = Openings { published: &[], proxies };
                    let doorway =
                        Doorway::open(&self.runtime, &warden, &self.authority, (listeners, inside), openings)?;
                    let names = [id.clone()].into_iter().chain(name).chain(parent.names.clone()).collect();
                    anyhow::Ok((
                        Member {
                            warden,
                            premises: doorway.clone(),
                            names,
                            labels,
                            bindings,
                            without,
                            ending: Default::default(),
                        },
                        doorway,
                    ))
                })?;
            let policy = member.warden.generation().policy.clone();
            let (mut walls, mounts) = self.walls.narrowed(&before.policy, &policy);
            let unmet = walls.stand_on(sandbox.ground());
            let may_go_on = unmet.is_empty() || (wanted.allow_degraded && policy.may_be_degraded());
            if !may_go_on {
                bail!(
                    "this rung cannot protect a path within a writable folder: {}\n    hint: accept that with `--allow-degraded`",
                    unmet.join(", ")
                );
            }
            let whole = walls.blueprint();
            sandbox.build(Blueprint { folder: wanted.folder.into(), mounts, inherited: Some(whole.mounts), ..whole });
            let (passed, kept) = (before.policy.joined_grants().env.pass, policy.joined_grants().env.pass);
            let mut environment = wanted.launch.environment.clone();
            environment.retain(|(name, _)| !passed.difference(&kept).any(|dropped| name == dropped.as_str()));
            environment.extend(doorway.variables(&id).into_iter().map(|(name, value)| (name.into(), value.into())));
            let narrow_socket = doorway.inside.listen_for_the_run()?;
            sandbox.start(Launch {
                command: wanted.launch.command.clone(),
                environment,
                door_ports: doorway.proxy_ports(),
            })?;

            let household = Self {
                steward: self.steward.clone(),
                authority: self.authority.clone(),
                runtime: self.runtime.clone(),
                member: member.clone(),
                doorway: doorway.clone(),
                walls,
            };
            let attendance = attendant.map(|attendant| Attendance::begin(attendant, &household)).transpose()?;
            let answering = inner::serve(narrow_socket, household)?;
            let exit = sandbox.wait_for(caller, |notice| recording::note(&ledger, notice));
            let stopped_by = member.finish();
            let exit = attendance.and_then(Attendance::finish).map_or(exit, Ok);
            drop(answering);
            doorway.drain();
            anyhow::Ok(match stopped_by {
                Some(cause) => (Exit::Status(record::STOPPED.into()), Some(format!("stopped the run: {cause}"))),
                None => (exit?, None),
            })
        };
        let (exit, message) = match supervise() {
            Ok(ended) => ended,
            Err(error) => {
                let (exit, why) = super::failure(&error, &wanted.launch.command.first().cloned().unwrap_or_default());
                (exit, Some(why))
            }
        };
        ledger.note(&Event::ChildEnd { status: exit.status() });
        Ok((exit, message))
    }
}
