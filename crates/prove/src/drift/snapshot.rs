//! All that `drift` compares, as one dated file that is never changed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use config::{Catalogue, Effective, LoadError, Places, RegistryLookup, Role, Sources};
use policy::{Ceiling, Context, Document, Layer, Policy, UserError};
use record::protection::{Manifest, RungReport};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::commits;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    format: u32,
    pub(super) date: String,
    /// The doorward and the kernel that were measured. It is told, and not compared.
    pub(super) origin: String,
    /// Of the repository that holds the working folder.
    pub(super) commit: Option<String>,
    /// From that repository's root.
    pub watch: Vec<PathBuf>,
    /// Each row's claim and build state.
    pub(super) claims: BTreeMap<String, String>,
    pub(super) rungs: Vec<RungReport>,
    pub(super) policy: PolicySnapshot,
    /// The network rules of each built-in bundle.
    pub(super) bundles: BTreeMap<String, BTreeSet<String>>,
    /// Every command and flag that doorward has.
    pub(super) flags: BTreeSet<String>,
}

impl Snapshot {
    pub fn of_today(
        manifest: &Manifest,
        policy: PolicySnapshot,
        flags: BTreeSet<String>,
        watch: Vec<PathBuf>,
    ) -> Result<Self> {
        let rules_of = |name: &str| {
            let bundle = Catalogue::built_in(name)?;
            let rules = bundle.grants.network.rules().map(|(list, rule)| format!("{list} {rule}"));
            let lent = bundle.grants.credentials.values().flat_map(|it| &it.to).map(|to| format!("credential to {to}"));
            anyhow::Ok((
                name.to_owned(),
                rules.chain(lent).chain(bundle.uses.iter().map(|it| format!("use {it}"))).collect(),
            ))
        };
        Ok(Self {
            format: FORMAT,
            date: manifest.date.clone(),
            origin: manifest.origin(),
            commit: commits::head(),
            watch,
            claims: manifest
                .rows
                .iter()
                .map(|row| (row.id.clone(), format!("{} ({})", row.claim, row.build)))
                .collect(),
            rungs: manifest.rungs.clone(),
            policy,
            bundles: Catalogue::built_in_names().map(rules_of).collect::<Result<_>>()?,
            flags,
        })
    }

    /// By the dates in the files' names, which survive a checkout. Other files are not snapshots.
    pub fn newest_file(folder: &Path) -> Result<Option<PathBuf>> {
        let unreadable = || format!("cannot read the snapshots in {}", folder.display());
        let entries = match std::fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).with_context(unreadable)?,
        };
        let is_dated = |name: &String| {
            name.ends_with(".json") && name.replace(|c: char| c.is_ascii_digit(), "0").starts_with("0000-00-00")
        };
        let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(is_dated).max().map(|name| folder.join(name)))
    }

    pub fn read(file: &Path) -> Result<Self, UserError> {
        let read = || {
            anyhow::ensure!(file.is_file(), "it is not a file");
            let snapshot: Self = serde_json::from_slice(&config::read_bounded(file)?)?;
            anyhow::ensure!(snapshot.format == FORMAT, "it has format {}, and not {FORMAT}", snapshot.format);
            Ok(snapshot)
        };
        read().map_err(|why| {
            UserError::new(
                format!("the snapshot {} does not load: {why}", file.display()),
                "restore it, or take a new one with `--snapshot`",
            )
        })
    }

    /// Whole or not at all, and never in the place of another.
    pub fn add_to(&self, folder: &Path) -> Result<PathBuf> {
        let file = folder.join(format!("{}.json", self.date.replace(':', "")));
        let write = || {
            std::fs::create_dir_all(folder)?;
            let mut draft =
                tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)?;
            writeln!(draft, "{}", serde_json::to_string_pretty(self)?)?;
            draft.as_file().sync_all()?;
            anyhow::Ok(draft.persist_noclobber(&file)?)
        };
        write().with_context(|| format!("cannot add a snapshot to {}", folder.display()))?;
        Ok(file)
    }
}

/// An effective policy, kept so that its meaning can be compared later.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct PolicySnapshot {
    /// The layers joined, with their bundles written out.
    document: Value,
    ceilings: Vec<Value>,
    /// Those by which the ceilings select. Without a ceiling they do not matter, and are not kept.
    labels: BTreeMap<String, String>,
    /// Where it came from, in words that are the same on every machine.
    pub(super) layers: BTreeSet<String>,
}

impl PolicySnapshot {
    pub fn of(effective: &Effective, sources: &Sources, places: &Places) -> Self {
        let (mut layers, mut ceilings) = (BTreeSet::new(), Vec::new());
        for (file, document) in effective.files.iter().filter_map(|file| Some((file, file.document()?))) {
            layers.insert(match file.role {
                Role::Ceiling => format!("the ceiling {}", places.shown(&file.path)),
                _ if file.path == places.user_policy() => "your own policy.toml".into(),
                _ if file.path == places.kept_policy() => "the rules that `doorward allow` keeps".into(),
                _ => places.shown(&file.path),
            });
            ceilings.extend((file.role == Role::Ceiling).then(|| document.as_stated()));
        }
        layers.extend((sources.flags != Document::default()).then(|| "policy flags".into()));
        layers.extend(effective.policy.revoked_bundles().map(|name| format!("the revocation of {name}")));
        let labels = if ceilings.is_empty() { BTreeMap::new() } else { sources.labels.clone() };
        Self { document: json!(effective.policy.document().normal()), ceilings, labels, layers }
    }

    fn compile(&self, places: &Places) -> Result<Policy> {
        let layer = |name: &str, document: &Value| {
            let loaded =
                policy::load(name, document.to_string().as_bytes()).map_err(|problems| anyhow!("{problems}"))?;
            anyhow::Ok(Layer { name: name.into(), document: loaded.document })
        };
        let mut bundles = config::bundles_beside(places, RegistryLookup::Local);
        let mut context = Context { labels: self.labels.clone(), ..places.context() };
        for ceiling in &self.ceilings {
            let ceiling =
                Ceiling::compile(layer("a ceiling", ceiling)?, &context, &mut bundles).map_err(LoadError::from)?;
            context.ceilings.push(Arc::new(ceiling));
        }
        Ok(Policy::compile(vec![layer("the policy", &self.document)?], &context, bundles).map_err(LoadError::from)?)
    }

    /// A line for each thing that `today` allows and this does not, and the other way round.
    pub(super) fn changes(&self, today: &Self, places: &Places) -> Vec<String> {
        if self == today {
            return Vec::new();
        }
        let difference = match self.compile(places).and_then(|then| Ok((then, today.compile(places)?))) {
            Ok((then, today)) => policy::compare(&then, &today, &places.context()),
            Err(error) => return vec![format!("policy: it cannot be compared with the snapshot's: {error}")],
        };
        let changes = [("wider", difference.wider), ("narrower", difference.narrower)].into_iter();
        let lines = changes.flat_map(|(way, changes)| {
            changes
                .into_iter()
                .map(move |it| format!("policy is {way} in {}: {} ({})", it.section, it.example, it.detail))
        });
        lines.collect()
    }
}
