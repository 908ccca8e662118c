//! The policy files that runs go by, which are the ones that the editor may open.

use std::collections::BTreeSet;
use std::path::PathBuf;

use config::{Places, Revision};

use crate::runs::RunView;
use crate::state::Console;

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

    pub(crate) fn title(&self, console: &Console) -> String {
        match self.role {
            Role::Found | Role::Named => console.shown(&self.file),
            Role::Kept => format!("The project {}", console.shown(&self.places.project)),
            Role::User => "All your runs".into(),
        }
    }

    pub(crate) fn needs_trust(&self, revision: &Revision) -> bool {
        self.role == Role::Found && !revision.is_trusted(&self.places)
    }
}

impl Console {
    pub(crate) fn policy_file_of(&self, view: &RunView) -> PolicyFile {
        match view.named.clone() {
            Some(file) => PolicyFile { file, role: Role::Named, places: view.places(&self.places) },
            None => PolicyFile::of_project(view.places(&self.places)),
        }
    }

    /// This project's policy first.
    pub(crate) fn policy_files(&self, views: &[RunView]) -> Vec<PolicyFile> {
        let user = PolicyFile { file: self.places.user_policy(), role: Role::User, places: self.places.clone() };
        if self.is_of_daemon {
            return vec![user];
        }
        let recent = views.iter().enumerate().filter(|(age, view)| view.is_live || *age < MAX_RUNS_LOOKED_AT);
        let theirs = recent.filter(|(_, view)| view.start.folder.is_dir()).map(|(_, view)| self.policy_file_of(view));
        let mut policy_files =
            Vec::from_iter([PolicyFile::of_project(self.places.clone()), user].into_iter().chain(theirs));
        let mut seen = BTreeSet::new();
        policy_files.retain(|policy_file| seen.insert(policy_file.file.clone()));
        // A project may have both: rules that were kept before it had a file of its own.
        let beside = policy_files.iter().filter(|policy_file| policy_file.role == Role::Found);
        let kept = beside.map(|PolicyFile { places, .. }| PolicyFile {
            file: places.kept_policy(),
            role: Role::Kept,
            places: places.clone(),
        });
        let kept = Vec::from_iter(kept.filter(|kept| kept.file.exists() && seen.insert(kept.file.clone())));
        policy_files.into_iter().chain(kept).collect()
    }
}
