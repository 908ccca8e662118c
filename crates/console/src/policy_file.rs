//! The policy files that runs go by, which are the ones that the editor may open.

use std::collections::BTreeSet;
use std::path::PathBuf;

use config::{Places, Revision};

use crate::response::ErrorPage;
use crate::source::RunView;
use crate::state::Visit;

const MAX_RUNS_LOOKED_AT: usize = 100;

/// A file that can be edited.
pub(crate) struct PolicyFile {
    pub file: PathBuf,
    pub role: Role,
    /// As a run that goes by it has them.
    pub places: Places,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// A `doorward.toml`, which counts only once it is trusted.
    Found,
    /// The rules that are kept for a project in the settings folder.
    Kept,
    /// A run's `--policy`.
    Named,
    User,
}

impl PolicyFile {
    fn of_project(places: Places) -> Self {
        match places.found_policy() {
            Some(file) => Self { file, role: Role::Found, places },
            None => Self { file: places.kept_policy(), role: Role::Kept, places },
        }
    }

    pub(crate) fn title(&self, visit: &Visit) -> String {
        match self.role {
            Role::Found | Role::Named => visit.shown(&self.file),
            Role::Kept => format!("The project {}", visit.shown(&self.places.project)),
            Role::User => "All your runs".into(),
        }
    }

    pub(crate) fn needs_trust(&self, revision: &Revision) -> bool {
        // A run can write either, so neither widens it until it is trusted.
        let is_in_project =
            self.role == Role::Found || self.role == Role::Named && self.file.starts_with(&self.places.project);
        is_in_project && revision.text.is_some() && !revision.is_trusted(&self.places)
    }
}

impl Visit {
    /// As the run found them.
    pub(crate) fn places_of(&self, view: &RunView) -> Places {
        self.console.places.at(&view.listed.folder)
    }

    pub(crate) fn policy_file_of(&self, view: &RunView) -> PolicyFile {
        match view.named.clone() {
            Some(file) => PolicyFile { file, role: Role::Named, places: self.places_of(view) },
            None => PolicyFile::of_project(self.places_of(view)),
        }
    }

    /// The live runs and the latest others, the newest first. A daemon's runs go by no file that is edited here.
    pub(crate) fn recent_views(&self) -> Result<Vec<RunView>, ErrorPage> {
        let mut all = if self.rights.edits_files { self.source.list()? } else { Vec::new() };
        all.sort_by_key(|run| std::cmp::Reverse(run.started));
        let recent = all.into_iter().enumerate().filter(|(age, run)| run.is_live || *age < MAX_RUNS_LOOKED_AT);
        Ok(self.source.views(recent.map(|(_, run)| run).collect()))
    }

    /// This project's policy first. Last come those that are not offered, since they are not there. One may have gone,
    /// or given way to another, while its page was open.
    pub(crate) fn policy_files(&self, views: &[RunView]) -> (Vec<PolicyFile>, Vec<PolicyFile>) {
        let places = &self.console.places;
        let user = PolicyFile { file: places.user_policy(), role: Role::User, places: places.clone() };
        if !self.rights.edits_files {
            return (vec![user], Vec::new());
        }
        let theirs = views.iter().filter(|view| view.listed.folder.is_dir()).map(|view| self.policy_file_of(view));
        let mut policy_files = Vec::from_iter([PolicyFile::of_project(places.clone()), user].into_iter().chain(theirs));
        let mut seen = BTreeSet::new();
        policy_files.retain(|policy_file| seen.insert(policy_file.file.clone()));
        // A project may have both: rules that were kept before it had a file of its own.
        let projects = policy_files.iter().filter(|policy_file| matches!(policy_file.role, Role::Found | Role::Kept));
        let beside = projects.flat_map(|PolicyFile { places, .. }| {
            let found = [&places.project, &places.working].map(|folder| (folder.join("doorward.toml"), Role::Found));
            found.into_iter().chain([(places.kept_policy(), Role::Kept)]).map(|(file, role)| PolicyFile {
                file,
                role,
                places: places.clone(),
            })
        });
        let (present, absent): (Vec<_>, _) =
            beside.filter(|other| seen.insert(other.file.clone())).partition(|other| other.file.exists());
        (policy_files.into_iter().chain(present).collect(), absent)
    }
}
