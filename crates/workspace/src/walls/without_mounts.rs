//! Fits a plan of walls to a rung that has no mounts, and says what is lost.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use config::files::{entries_of, is_present};
use sandbox::{Access, Mount, RunLayout, Rung};

use super::state::Walls;
use crate::Environment;

/// How much of a protected folder is looked at.
const MAX_ENTRIES: usize = 10_000;

impl Walls {
    /// Returns what the user's own policy asks for and the rung cannot give.
    pub fn fit_to(&mut self, layout: &RunLayout) -> Vec<String> {
        self.layout = layout.clone();
        self.run_scope.lends_credentials = layout.rung != Rung::None;
        match layout.rung {
            Rung::Netns | Rung::Seatbelt => Vec::new(),
            Rung::Seccomp => self.fit_to_landlock(),
            Rung::None => {
                let protected = Vec::from_iter(self.mounts.iter().filter(|mount| mount.access.protects()).cloned());
                protected.iter().for_each(|mount| self.watch(mount));
                Vec::new()
            }
        }
    }

    /// Landlock cannot take a right away below a folder that has it. It can grant that folder's entries
    /// one by one, but then nothing new can be made there. That is worth it only for doorward's own
    /// secrets, and never in the project.
    fn fit_to_landlock(&mut self) -> Vec<String> {
        self.mounts.retain(|mount| mount.access != Access::Pinned);
        let places = self.run_scope.places.clone();
        let project =
            Some(&places.project).filter(|project| places.home.as_ref().is_none_or(|home| !home.starts_with(project)));
        let in_project = |path: &Path| project.is_some_and(|project| path.starts_with(project));
        let holds_always_hidden =
            |folder: &&PathBuf| self.always_hidden.iter().any(|path| path.starts_with(folder) && !in_project(path));
        let split = Vec::from_iter(self.run_scope.writable.iter().filter(holds_always_hidden).cloned());
        let is_split_for = |mount: &Mount| {
            mount.access != Access::ReadOnly
                && !in_project(&mount.path)
                && split.iter().any(|folder| mount.path.starts_with(folder))
        };
        let is_held = |mount: &Mount| {
            let Some(parent) = mount.path.parent().filter(|parent| self.run_scope.holds(parent)) else { return true };
            !self.is_writable(parent)
                || self
                    .mounts
                    .iter()
                    .any(|other| other.access.protects() && is_split_for(other) && other.path.starts_with(parent))
        };
        let (kept, lost): (Vec<_>, Vec<_>) =
            self.mounts.iter().cloned().partition(|mount| !mount.access.protects() || is_held(mount));
        self.mounts = kept.into_iter().collect();
        for folder in &split {
            self.notes.push(format!(
                "{} holds doorward's own files, so on the seccomp rung nothing can be made or removed on the way to them",
                places.shown(folder)
            ));
        }
        if self.nested_sandboxes {
            self.notes.push(
                "on the seccomp rung a sandbox within the run can make no mounts (`files.nested_sandboxes`)".into(),
            );
        }

        let mut unmet = Vec::new();
        for mount in &lost {
            let hides = mount.access != Access::ReadOnly;
            let loss = format!("{} stays {}", places.shown(&mount.path), if hides { "readable" } else { "writable" });
            if self.protected_by_policy.contains(&(hides, mount.path.clone()))
                || (hides && self.always_hidden.contains(&mount.path))
            {
                unmet.push(loss);
            } else if hides && is_present(&mount.path) {
                self.notes.push(format!("{loss}: the seccomp rung cannot hide it in a writable folder"));
            }
            self.watch(mount);
        }
        unmet
    }

    fn watch(&mut self, mount: &Mount) {
        if self.run_scope.holds(&mount.path)
            && !self.always_hidden.iter().any(|always_hidden| always_hidden.is_dir() && *always_hidden == mount.path)
        {
            let (sum, is_whole) = fingerprint(&mount.path);
            self.watched.insert(mount.path.clone(), sum);
            if !is_whole {
                let folder = self.run_scope.places.shown(&mount.path);
                self.notes
                    .push(format!("{folder} has over {MAX_ENTRIES} entries, so a change there may go unreported"));
            }
        }
    }

    /// What should have been protected, could not be, and is no longer as it was.
    pub fn changed(&self) -> Vec<PathBuf> {
        self.watched.iter().filter(|(path, was)| fingerprint(path).0 != **was).map(|(path, _)| path.clone()).collect()
    }

    /// Without mounts, a variable must lead to whatever the run has of its own.
    pub(super) fn set_path_variables(&self, environment: &mut Environment) {
        if !self.copies.is_empty() {
            environment.set("PWD", self.in_run(&self.run_scope.places.working));
        }
        // Claude Code, tmux and zsh ignore the first.
        environment.set("TMPDIR", &self.layout.tmp);
        environment.set("CLAUDE_CODE_TMPDIR", &self.layout.tmp);
        environment.set("TMUX_TMPDIR", &self.layout.tmp);
        environment.set("TMPPREFIX", self.layout.tmp.join("zsh"));
        if self.layout.rung == Rung::Seccomp {
            // There are no datagrams. The stub answers every name, so none may get a search domain.
            environment.set("RES_OPTIONS", "use-vc ndots:0");
            environment.set("GRPC_DNS_RESOLVER", "native");
        }
    }
}

/// A process can set every time of a file but that of its last change. With whether all was looked at.
fn fingerprint(path: &Path) -> (u64, bool) {
    let (mut paths, mut sum) = (vec![path.to_owned()], 0u64);
    for _ in 0..MAX_ENTRIES {
        let Some(path) = paths.pop() else { break };
        let Ok(found) = path.symlink_metadata() else { continue };
        let mut hasher = DefaultHasher::new();
        (&path, found.ino(), found.size(), found.ctime(), found.ctime_nsec()).hash(&mut hasher);
        sum = sum.wrapping_add(hasher.finish());
        if found.is_dir() {
            paths.extend(entries_of(&path).map(|entry| entry.path()));
        }
    }
    (sum, paths.is_empty())
}
