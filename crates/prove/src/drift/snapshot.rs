//! All that `drift` compares, as one dated file that is never changed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use config::Catalogue;
use policy::UserError;
use record::protection::{Manifest, RungReport};
use serde::{Deserialize, Serialize};

use super::{PolicySnapshot, commits};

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
    pub(super) watch: Vec<PathBuf>,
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

    /// The paths that were watched when it was taken.
    pub fn watched(&self) -> &[PathBuf] {
        &self.watch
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
