//! Runs the trials side by side, each in a lab of its own, and gathers the manifest.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, bail};
use policy::UserError;
use record::protection::{Area, Invariant, Manifest, Row};
use sandbox::{Kernel, Rung};
use serde::de::DeserializeOwned;

use crate::capability::{Capability, Proof, TrialError};
use crate::subcommands::{NO_LAB, Survey};
use crate::{harness, trials};

/// For one trial. It only ends one that hangs.
const TRIAL_TIMEOUT_SECONDS: &str = "60";
const MAX_LABS: usize = 12;

/// An empty list chooses all.
#[derive(Default)]
pub struct Selection {
    pub areas: Vec<Area>,
    pub invariants: Vec<Invariant>,
    pub rows: Vec<String>,
    pub rung: Option<Rung>,
}

impl Selection {
    /// `None` if it chooses all.
    fn flags(&self) -> Option<String> {
        let areas = self.areas.iter().map(|area| format!("--area {area}"));
        let invariants = self.invariants.iter().map(|invariant| format!("--invariant {invariant}"));
        let rows = self.rows.iter().map(|row| format!("--row {row}"));
        let rung = self.rung.map(|rung| format!("--rung {}", rung.name()));
        Some(Vec::from_iter(areas.chain(invariants).chain(rows).chain(rung)).join(" ")).filter(|it| !it.is_empty())
    }

    fn capabilities(&self) -> anyhow::Result<Vec<Capability>> {
        let mut all = trials::all();
        let ids = Vec::from_iter(all.iter().map(|capability| &*capability.id));
        if let Some(unknown) = self.rows.iter().find(|id| !ids.contains(&id.as_str())) {
            let UserError { what, hint } = UserError::unknown("row", unknown, &ids);
            let hint = if hint.len() > 100 { "`doorward prove` prints each row's id" } else { &hint };
            bail!(UserError::new(what, hint));
        }
        all.retain(|it| {
            (self.areas.is_empty() || self.areas.contains(&it.area))
                && (self.invariants.is_empty() || it.invariant.is_some_and(|its| self.invariants.contains(&its)))
                && (self.rows.is_empty() || self.rows.contains(&it.id))
                && self.rung.zip(it.rung).is_none_or(|(chosen, its)| chosen == its)
        });
        if all.is_empty() {
            bail!(UserError::new("no row fits all of those flags", "leave one out"));
        }
        Ok(all)
    }
}

struct Labs {
    doorward: PathBuf,
    /// Or why there can be no lab.
    survey: Result<Survey, TrialError>,
    rung: Option<Rung>,
}

/// `progress` is told how many rows are done, and of how many.
pub fn measure(
    selection: &Selection,
    commit: String,
    progress: impl Fn(usize, usize) + Sync,
) -> anyhow::Result<Manifest> {
    let capabilities = selection.capabilities()?;
    let doorward = std::env::current_exe().context("cannot find doorward's own program")?;
    progress(0, capabilities.len());
    let survey = in_a_lab(&doorward, &["survey"]);
    if let Err(TrialError::Aborted(why)) = &survey {
        bail!("doorward does not start in its lab: {why}");
    }
    let labs = Labs { doorward, survey, rung: selection.rung };

    let (rows, next, done) = (vec![OnceLock::new(); capabilities.len()], AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        let places = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for (capability, row) in places.map_while(|place| capabilities.get(place).zip(rows.get(place))) {
            row.get_or_init(|| labs.row_of(capability));
            progress(done.fetch_add(1, Relaxed) + 1, rows.len());
        }
    };
    // A trial spends much of its time waiting for the kernel and for other processes.
    let at_once = std::thread::available_parallelism().map_or(2, |cores| (3 * cores.get()).min(MAX_LABS));
    std::thread::scope(|scope| {
        // If threads are short, the others do more.
        (1..at_once).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
    Ok(Manifest {
        version: env!("CARGO_PKG_VERSION").into(),
        commit,
        kernel: sandbox::lab::kernel_release(),
        architecture: std::env::consts::ARCH.into(),
        date: record::now(),
        landlock_cap: Kernel::landlock_cap(),
        selection: selection.flags(),
        rungs: labs.survey.map(|survey| survey.rungs).unwrap_or_default(),
        rows: rows.into_iter().filter_map(OnceLock::into_inner).collect(),
    })
}

impl Labs {
    fn row_of(&self, capability: &Capability) -> Row {
        if matches!(capability.proof, Proof::None(..)) {
            return capability.row();
        }
        let rung = match self.rung_for(capability) {
            Ok(rung) => rung,
            Err(error) => return capability.row_after(Err(error), Rung::None),
        };
        capability.row_after(in_a_lab(&self.doorward, &["trial", &capability.id, rung.name()]), rung)
    }

    /// Or what this machine lacks for it.
    fn rung_for(&self, capability: &Capability) -> Result<Rung, TrialError> {
        let Survey { rungs, landlock_abi } = self.survey.as_ref().map_err(TrialError::clone)?;
        let fault = |rung: Rung| rungs.iter().find(|it| it.name == rung.name()).and_then(|it| it.why.as_ref());
        let best = || Rung::LADDER.into_iter().find(|&rung| fault(rung).is_none());
        let rung = capability.rung.or(self.rung).or_else(best).unwrap_or(Rung::Netns);
        let cap = Kernel::landlock_cap().filter(|&cap| u64::from(cap) == *landlock_abi);
        let cap = cap.map(|cap| format!("{} caps it at {cap}", Kernel::ABI_CAP));
        match fault(rung) {
            Some(why) => {
                let cap = cap.map(|cap| format!(" (as to Landlock, {cap})")).unwrap_or_default();
                Err(TrialError::Unavailable(format!("the {} rung does not work here: {why}{cap}", rung.name())))
            }
            None if *landlock_abi < capability.min_landlock_abi => Err(TrialError::Unavailable(format!(
                "it needs Landlock ABI {}, and {}",
                capability.min_landlock_abi,
                cap.unwrap_or_else(|| format!("this kernel has {landlock_abi}"))
            ))),
            None => Ok(rung),
        }
    }
}

/// Runs a subcommand of `doorward lab` in a new lab, with nothing of the user's environment, and returns what it prints.
fn in_a_lab<T: DeserializeOwned>(doorward: &Path, subcommand: &[&str]) -> Result<T, TrialError> {
    let mut command = Command::new(doorward);
    command.args(["lab", "enter", "--seconds", TRIAL_TIMEOUT_SECONDS, "--"]).arg(doorward).arg("lab").args(subcommand);
    command.env_clear().envs(harness::inherited_env()).current_dir("/").stdin(Stdio::null());
    // It lets the reason say that this is inside a run.
    command.envs(std::env::var_os("DOORWARD_RUN").map(|run| ("DOORWARD_RUN", run)));
    let done = command.output().map_err(|error| TrialError::Unavailable(format!("no lab can be started: {error}")))?;
    let errors = String::from_utf8_lossy(&done.stderr);
    let said = Vec::from_iter(errors.trim_start_matches("doorward:").lines().map(str::trim)).join("; ");
    match done.status.code() {
        Some(0) => serde_json::from_slice(&done.stdout).map_err(|error| TrialError::Aborted(error.to_string())),
        Some(status) if status == i32::from(NO_LAB) => Err(TrialError::Unavailable(said)),
        _ if said.is_empty() => {
            Err(TrialError::Aborted(format!("it was killed, or took over {TRIAL_TIMEOUT_SECONDS} seconds")))
        }
        _ => Err(TrialError::Aborted(said)),
    }
}
