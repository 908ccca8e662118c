//! What `doorward run` inside a run asks of its supervisor.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::bail;
use config::{Places, Sources};
use policy::{Document, Layer, List, Reason};
use sandbox::Launch;
use serde::{Deserialize, Serialize};

use crate::Options;

/// What a command inside says about its policy. It comes from the run, so it is checked.
#[derive(Default, Serialize, Deserialize)]
pub struct Binding {
    /// Each a name and a document as JSON: first its own, which may not ask for more, then ceilings.
    documents: Vec<(String, String)>,
    pub(crate) without: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ChildRequest {
    pub(crate) binding: Binding,
    pub(crate) name: Option<String>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) launch: Launch,
    pub(crate) folder: std::ffi::OsString,
    pub(crate) proxy_variables: bool,
    pub(crate) allow_degraded: bool,
}

impl Binding {
    /// Call it inside the run, so that `read` opens the files with the caller's own rights and variables.
    pub fn of(
        sources: &Sources,
        places: &Places,
        read: impl Fn(&Path) -> anyhow::Result<Document>,
    ) -> anyhow::Result<Self> {
        let mut own = sources.named.as_deref().map(&read).transpose()?.unwrap_or_default();
        // A policy that is named outright allows only what it lists.
        own.stated.extend(
            (sources.named.is_some() || sources.flags.grants.network.rules().any(|(list, _)| list < List::Ask))
                .then_some("allow"),
        );
        own.add(&sources.flags);
        let ceilings = sources.ceilings.iter().map(|file| anyhow::Ok((file.display().to_string(), read(file)?)));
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
        Ok(Self { documents, without: sources.without.clone() })
    }

    pub(crate) fn layers(&self) -> anyhow::Result<Vec<Layer>> {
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

impl ChildRequest {
    pub fn of(options: &Options, binding: Binding, labels: BTreeMap<String, String>) -> anyhow::Result<Self> {
        if !options.publish.is_empty() {
            bail!(
                "a child run cannot publish a port ({})\n    hint: start the server in the outer run",
                Reason::BindingDiverged
            );
        }
        if let Some(rung) = options.rung {
            bail!(
                "a child run stands on its parent's rung, so it cannot name {}\n    hint: leave `--rung` out",
                rung.name()
            );
        }
        let given = options.variables.iter().map(|(name, value)| (name.into(), value.into()));
        let launch = Launch {
            command: options.command.clone(),
            environment: std::env::vars_os().chain(given).collect(),
            door_ports: Vec::new(),
        };
        Ok(Self {
            binding,
            name: options.name.clone(),
            labels,
            launch,
            folder: std::env::current_dir()?.into(),
            proxy_variables: options.proxy_variables,
            allow_degraded: options.allow_degraded,
        })
    }
}
