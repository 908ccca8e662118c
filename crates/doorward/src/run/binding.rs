//! What `doorward run` inside a run asks of its supervisor.

use super::Ended;
use super::{Arguments, Request, ask_supervisor};
use crate::flags::PolicyFlags;
use crate::output::say;
use anyhow::bail;
use confine::{Launch, User};
use policy::{Layer, List, Reason};
use serde::{Deserialize, Serialize};
use settings::Places;
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

/// What a command inside says about its policy. It comes from the run, so it is checked.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// Each a name and a document as JSON: first its own, which may not ask for more, then ceilings.
    documents: Vec<(String, String)>,
    pub(super) without: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Wanted {
    pub(super) binding: Binding,
    pub(super) name: Option<String>,
    pub(super) labels: BTreeMap<String, String>,
    pub launch: Launch,
    pub(super) folder: std::ffi::OsString,
    pub(super) proxy_variables: bool,
    pub(super) allow_degraded: bool,
}

impl Binding {
    /// The files are read here, inside, with the caller's own rights and variables.
    pub(crate) fn of(flags: &PolicyFlags) -> anyhow::Result<(Self, BTreeMap<String, String>)> {
        let places = Places::find()?;
        let sources = flags.sources(&places, &User::current(), None)?;
        let mut own = sources.named.as_deref().map(crate::policy_commands::read).transpose()?.unwrap_or_default();
        // A policy that is named outright allows only what it lists.
        own.stated.extend(
            (sources.named.is_some() || sources.flags.grants.network.rules().any(|(list, _)| list < List::Ask))
                .then_some("allow"),
        );
        own.add(&sources.flags);
        let ceilings = sources
            .ceilings
            .iter()
            .map(|file| anyhow::Ok((file.display().to_string(), crate::policy_commands::read(file)?)));
        let mut documents = Vec::new();
        for named in std::iter::once(Ok(("of the child run".to_owned(), own))).chain(ceilings) {
            let (name, mut document) = named?;
            for paths in document.paths_mut() {
                *paths = paths
                    .iter()
                    .map(|path| anyhow::Ok(places.path(path)?.display().to_string()))
                    .collect::<Result<_, _>>()?;
            }
            documents.push((name, document.as_stated().to_string()));
        }
        Ok((Self { documents, without: sources.without }, sources.labels))
    }

    pub(super) fn layers(&self) -> anyhow::Result<Vec<Layer>> {
        let layer = |(name, text): &(String, String)| {
            let mut document = policy::load(name, text.as_bytes())?.document;
            // The supervisor's variables are not the run's to read.
            if document
                .paths_mut()
                .flat_map(|paths| paths.iter())
                .any(|path| !path.starts_with('/') || path.contains('$'))
            {
                bail!("a child run's paths must be absolute, and hold no `$`");
            }
            let folders = document.tools.constraint.iter().flat_map(|constraint| &constraint.under);
            let files = document.sources_of_servers().map(ToString::to_string);
            if !document
                .when
                .iter()
                .all(|when| when.document.tools.constraint.is_empty() && when.document.servers.is_empty())
                || folders.cloned().chain(files).any(|path| path.contains('$'))
            {
                bail!("a child run's constraints and servers may hold no `$` in a path, and stand in no `[[when]]`");
            }
            Ok(Layer { name: name.as_str().into(), document })
        };
        self.documents.iter().map(layer).collect()
    }
}

impl Wanted {
    pub(crate) fn of(arguments: &Arguments) -> anyhow::Result<Self> {
        if !arguments.publish.is_empty() {
            bail!(
                "a child run cannot publish a port ({})\n    hint: start the server in the outer run",
                Reason::BindingDiverged
            );
        }
        if let Some(rung) = arguments.rung {
            bail!(
                "a child run stands on its parent's rung, so it cannot name {}\n    hint: leave `--rung` out",
                rung.name()
            );
        }
        let (binding, labels) = Binding::of(&arguments.policy)?;
        let launch = Launch {
            command: arguments.command.clone(),
            environment: std::env::vars_os().collect(),
            door_ports: Vec::new(),
        };
        Ok(Self {
            binding,
            name: arguments.name.clone(),
            labels,
            launch,
            folder: std::env::current_dir()?.into(),
            proxy_variables: arguments.proxy_variables,
            allow_degraded: arguments.allow_degraded,
        })
    }
}

pub(super) fn ask_for(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let (exit, message): Ended = ask_supervisor(&Request::Child(Wanted::of(arguments)?))?;
    message.iter().for_each(say);
    exit.pass_on()
}
