//! A push: a run's whole policy, given at its start and again on every turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use config::Halts;
use policy::{Document, List, PUSHED, Policy, SecretSource, UserError};
use secrets::Scanner;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::access::no_such_run;
use crate::caller::Caller;
use crate::client_setup::ClientSetup;
use crate::entry::{ANONYMOUS, RunEntry};
use crate::failure::Failure;
use crate::log;
use crate::names;
use crate::node::Node;
use crate::settings::PolicyFor;
use crate::tables::{Deadlines, Phase, Row, RunSpec, hash};

/// Enough to say what is wrong. A refusal quotes it, and so must not grow with the document.
const MAX_FAILURE: usize = 4000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body<'a> {
    #[serde(borrow)]
    policy: &'a RawValue,
    /// Left out, they stay as they were. So do the secrets.
    labels: Option<BTreeMap<String, String>>,
    /// Any value, since an error about its type would quote it.
    #[serde(borrow)]
    secrets: Option<&'a RawValue>,
    /// Where the client will have its trust bundle. It shapes only the answer.
    trust_path: Option<String>,
}

struct Push {
    document: Document,
    labels: Option<BTreeMap<String, String>>,
    secrets: Option<BTreeMap<String, String>>,
    trust_path: Option<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Rotated {
    run: String,
    name: String,
    #[serde(flatten)]
    setup: ClientSetup,
    lagging: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Pushed {
    run: String,
    name: String,
    #[serde(flatten)]
    setup: ClientSetup,
    policy: String,
    generation: u64,
    pub reason: &'static str,
    variables: BTreeMap<String, String>,
    notes: Vec<String>,
    /// The nodes that have not put it in force yet.
    lagging: Vec<String>,
}

fn has_ended(row: &Row) -> Failure {
    let what = format!("the run {} has ended: {}", row.name, row.spec.cause);
    Failure::conflict(UserError::new(what, "`DELETE` it, and the next push starts a new run of that name"))
}

fn check_name(name: &str) -> Result<(), Failure> {
    names::check_name(name, "a run")?;
    match name {
        ANONYMOUS => {
            Err(Failure::bad(format!("`{name}` is the run of clients without a login\n    hint: choose another name")))
        }
        _ => policy::unreserved(name).map_err(Failure::bad),
    }
}

impl Push {
    fn parse(bytes: &[u8]) -> Result<Self, Failure> {
        const SHAPE: &str =
            r#"send {"policy": {...}, "labels": {"KEY": "VALUE"}, "secrets": {"NAME": "VALUE"}}, in UTF-8"#;
        let bad = |what: &str, hint: &str| Failure::bad(UserError::new(what, hint));
        let Body { policy, labels, secrets, trust_path } =
            serde_json::from_slice(bytes).map_err(|error| bad(&format!("the body does not read: {error}"), SHAPE))?;
        let secrets = secrets.map(|secrets| serde_json::from_str(secrets.get())).transpose();
        let secrets = secrets.map_err(|_| bad("`secrets` is not a map of texts", SHAPE))?;
        labels.iter().try_for_each(names::check_labels)?;
        if !policy.get().starts_with(['{', '"']) {
            return Err(bad("`policy` is neither an object nor a text", SHAPE));
        }
        // A text is a policy's file, in TOML.
        let written = serde_json::from_str::<String>(policy.get()).unwrap_or_else(|_| policy.get().into());
        let listed = |problems: &policy::Problems| {
            Vec::from_iter(problems.by_line().iter().map(|(_, problem)| problem.to_string()))
        };
        let loaded =
            policy::load(PUSHED, written.as_bytes()).map_err(|problems| Failure::bad(listed(&problems).join("\n")))?;
        match &loaded.document.unpushable()[..] {
            [] => Ok(Self { notes: listed(&loaded.warnings), document: loaded.document, labels, secrets, trust_path }),
            beyond => Err(Failure::bad(Vec::from_iter(beyond.iter().map(UserError::to_string)).join("\n"))),
        }
    }

    /// `before`, as this push would leave them.
    fn spec(&self, before: &RunSpec) -> RunSpec {
        RunSpec {
            document: json!(self.document.normal()).to_string(),
            labels: self.labels.clone().unwrap_or_else(|| before.labels.clone()),
            secrets: self.secrets.clone().unwrap_or_else(|| before.secrets.clone()),
            failure: None,
            ..before.clone()
        }
    }
}

/// What was pushed and will have no effect.
fn unused_notes(push: &Push, policy: &Policy, unused: Vec<String>) -> Vec<String> {
    let pushed =
        policy.rules().iter().filter(|rule_entry| &*rule_entry.source.layer == PUSHED && rule_entry.list != List::Deny);
    let in_vain =
        pushed.filter_map(|rule_entry| match (rule_entry.opens_private_space(), policy.leaves_room_for(rule_entry)) {
            (_, false) => Some(format!("a ceiling of the daemon refuses `{}`", rule_entry.rule)),
            (true, _) if policy.ceilings().is_empty() => Some(format!(
                "`{}` reaches a private address only where the daemon's own settings open it",
                rule_entry.rule
            )),
            _ => None,
        });
    let unused = unused.into_iter().map(|name| format!("no credential uses the secret `{name}`"));
    let range = push
        .document
        .grants
        .network
        .synthetic_range
        .map(|_| "`network.synthetic_range` means nothing at a proxy door".into());
    in_vain.take(100).chain(unused).chain(range).collect()
}

impl Node {
    /// `body` is an error if it could not be received. Returns once the push is in force.
    pub(crate) fn push(
        &'static self,
        caller: &Caller,
        name: &str,
        body: Result<&[u8], Failure>,
    ) -> Result<Pushed, Failure> {
        check_name(name)?;
        let mut push = body.and_then(Push::parse);
        // Budgets go by their names, and another token may push the same.
        for budget in push.iter_mut().flat_map(|push| push.document.budgets.values_mut()) {
            budget.by.extend(caller.labels.keys().cloned());
        }
        let trust_path = push.as_ref().ok().and_then(|push| push.trust_path.as_deref());
        loop {
            let before = self.store.named(name)?;
            let known = before.clone().map(|row| self.adopt(row));
            match &before {
                Some(row) if !self.shows(caller, row) => return Err(no_such_run(name)),
                Some(row) if row.phase != Phase::Live => return Err(has_ended(row)),
                // Halts and searches take both, so it would stand in for that run.
                None if self.store.with_id(name)?.is_some() || name == self.own.row().id => {
                    return Err(Failure::bad(UserError::new(format!("{name} is a run's id"), "choose another name")));
                }
                _ => {}
            }
            let leaves_labels = |push: &Push| {
                let labels = push.labels.as_ref().or(before.as_ref().map(|row| &row.spec.labels));
                !caller.sees(name, &self.settings().labels(labels.unwrap_or(&BTreeMap::new())))
            };
            if push.as_ref().is_ok_and(leaves_labels) {
                return Err(caller.beyond_labels("push those in `labels`"));
            }
            if let Some(why) = self.settings().failure(PolicyFor::Pushed, &self.places).filter(|_| push.is_ok()) {
                let why = caller.told_of_settings(why);
                return Err(Failure::unavailable(format!("the daemon's own settings do not load: {why}")));
            }
            let last = known.as_ref().and_then(|entry| entry.generation());
            let judged = push
                .as_ref()
                .map_err(Failure::clone)
                .and_then(|push| self.judge(push, before.as_ref(), last.as_deref()));
            let (spec, limits, notes) = match (judged, known) {
                (Ok(Some(judged)), _) => judged,
                (Ok(None), Some(entry)) => return self.pushed(&entry, ("unchanged", false), Vec::new(), trust_path),
                (Ok(None), None) => continue,
                (Err(why), entry) => return Err(self.refuse_push(name, entry, &push, &why.text)?),
            };
            let reason = match &before {
                None => "first-apply",
                Some(row) if row.spec.failure.is_some() => "retry-after-failure",
                Some(row) if row.spec.generation == spec.generation => "unchanged",
                Some(_) => "policy-changed",
            };
            let mut row = match before.clone() {
                Some(row) => Row { spec, ..row },
                None => {
                    let id = record::new_id()?;
                    Row::new(id.clone(), name, hash(self.store.token_of(&id, 0).as_bytes()), spec)
                }
            };
            let deadlines = Deadlines::new(&limits, row.started, SystemTime::now());
            let (settings, here) = (self.settings(), sandbox::lock(&self.blocks).halts());
            let keep_halts = |spec: &mut RunSpec, stored: Halts| {
                let Some(was) = before.as_ref().map(|row| &row.spec) else { return };
                let (old, new) = (settings.labels(&was.labels), settings.labels(&spec.labels));
                spec.halted_as = stored.with(&here).labels;
                spec.halted_as.retain(|halt| {
                    (was.halted_as.contains(halt) || Halts::selects(halt, &old)) && !Halts::selects(halt, &new)
                });
            };
            if before.as_ref() == Some(&row) || self.store.put(&mut row, deadlines, keep_halts)? {
                if reason != "unchanged" {
                    let detail = Some(format!("{reason}, run {}, policy {}", row.id, row.spec.digest));
                    self.note(record::Operator { detail, ..caller.did("push", name) });
                }
                return self.pushed(&self.adopt(row), (reason, true), notes, trust_path);
            }
        }
    }

    /// The old token logs in no more, or only for the `overlap`. Connections that are open go on.
    pub(crate) fn rotate_token(
        &self,
        caller: &Caller,
        name: &str,
        overlap: Option<Duration>,
    ) -> Result<Rotated, Failure> {
        let entry =
            Some(self.run_named(caller, name)?).filter(|entry| !entry.is_own).ok_or_else(|| no_such_run(name))?;
        let altered = self.alter(std::slice::from_ref(&entry), |row| {
            if row.phase == Phase::Live {
                row.spec.rotations += 1;
                let token = hash(self.store.token_of(&row.id, row.spec.rotations).as_bytes());
                let former = std::mem::replace(&mut row.token, token);
                row.spec.former_token = overlap.map(|overlap| (former, SystemTime::now() + overlap));
            }
        })?;
        let row = altered.first().unwrap_or(&entry).row();
        if row.phase != Phase::Live {
            return Err(has_ended(&row));
        }
        self.note(record::Operator { detail: Some("the run's token".into()), ..caller.did("rotate", name) });
        let (setup, lagging) = (self.client_setup(&row, None), self.await_nodes(row.revision)?);
        Ok(Rotated { run: row.id.clone(), name: row.name.clone(), setup, lagging })
    }

    /// The run's new terms and limits, and the notes about them. `None` if the push is the same as the last.
    fn judge(
        &self,
        push: &Push,
        before: Option<&Row>,
        last: Option<&enforce::Generation>,
    ) -> Result<Option<(RunSpec, policy::Limits, Vec<String>)>, Failure> {
        let was = before.map(|row| row.spec.clone()).unwrap_or_default();
        let mut spec = push.spec(&was);
        if before.is_some() && spec == was {
            return Ok(None);
        }
        let settings = self.settings();
        if let Some((key, own)) =
            settings.fixed_labels().find(|(key, own)| spec.labels.get(*key).is_some_and(|given| given != *own))
        {
            let what = format!("the daemon gives every run the label {key}={own}");
            return Err(Failure::bad(UserError::new(what, "leave it out")));
        }
        let (generation, notes) = self.generation(PolicyFor::Pushed, &spec, last).map_err(Failure::bad)?;
        let policy = &generation.policy;
        let is_used = |name: &String| {
            policy
                .credentials()
                .iter()
                .any(|lent| matches!(&lent.credential.from, SecretSource::Pushed(wanted) if wanted == name))
        };
        let unused = spec.secrets.keys().filter(|name| !is_used(name)).cloned().collect();
        (spec.digest, spec.variables) = (generation.digest().to_string(), generation.stand_ins().into_iter().collect());
        spec.is_dry_run = policy.mode() == policy::Mode::DryRun;
        let in_force = last.map_or(was.digest, |last| last.digest().to_string());
        if was.failure.is_some()
            || (&in_force, &was.labels, &was.secrets) != (&spec.digest, &spec.labels, &spec.secrets)
        {
            spec.generation = generation.number.max(was.generation + 1);
        }
        let notes = [push.notes.clone(), notes, unused_notes(push, policy, unused)].concat();
        Ok(Some((spec, policy.document().limits.clone(), notes)))
    }

    /// Closes the run, since its orchestrator no longer wants the policy that it has.
    fn refuse_push(
        &self,
        name: &str,
        entry: Option<Arc<RunEntry>>,
        push: &Result<Push, Failure>,
        why: &str,
    ) -> Result<Failure, Failure> {
        let given = push.iter().flat_map(|push| push.secrets.iter().flatten());
        let why = Scanner::knowing(given.map(|(name, secret)| (name.clone(), secret.as_str().into())))
            .masked(why)
            .into_owned();
        let why = &why[..why.floor_char_boundary(MAX_FAILURE)];
        log::warn("push.refused", json!({ "name": name, "error": why }));
        let closed = self.alter(entry.as_slice(), |row| row.spec.failure = Some(why.into()))?;
        self.reconcile(&closed, true);
        self.await_nodes(closed.first().map_or(0, |entry| entry.row().revision))?;
        Ok(Failure::bad(why))
    }

    fn pushed(
        &'static self,
        entry: &Arc<RunEntry>,
        (reason, was_stored): (&'static str, bool),
        mut notes: Vec<String>,
        trust_path: Option<&str>,
    ) -> Result<Pushed, Failure> {
        let (is_first, row) = (reason == "first-apply", entry.row());
        if is_first {
            self.open(entry, true)?;
        }
        self.reconcile(std::slice::from_ref(entry), true);
        let broken = entry.generation().and_then(|generation| generation.broken.clone());
        if let Some(why) = broken.filter(|_| row.spec.failure.is_none()) {
            return Err(Failure::unavailable(format!(
                "it is stored, but the run is closed until this is fixed: {why}"
            )));
        }
        let halt = self.halt_of(&sandbox::lock(&self.blocks), entry, entry.chain.get());
        notes.extend(halt.map(|cause| format!("the run is halted, as by `{cause}`")));
        let (policy, generation) = self.policy_of(entry);
        if reason != "unchanged" {
            log::info("push", json!({ "run": row.id, "name": row.name, "reason": reason, "policy": policy }));
        }
        // A node that does not know a run yet asks the database when its client comes.
        let lagging = if was_stored && !is_first { self.await_nodes(row.revision)? } else { Vec::new() };
        let (setup, variables) = (self.client_setup(&row, trust_path), row.spec.variables.clone());
        Ok(Pushed {
            run: row.id.clone(),
            name: row.name.clone(),
            setup,
            policy,
            generation,
            reason,
            variables,
            notes,
            lagging,
        })
    }
}
