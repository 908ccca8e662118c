//! Hides the well-known secrets, and the passwords in settings, where a grant would let a run see them.

use std::path::PathBuf;

use config::files::{is_present, read_text};
use config::paths::resolve;
use policy::UserError;

use super::state::Walls;
use crate::home::passwords::without_passwords;

impl Walls {
    /// Notes where the secrets lead, and returns the paths of those that are there. One that `shown` names is none.
    pub(super) fn find_secrets(&mut self, shown: &[PathBuf]) -> Vec<PathBuf> {
        let (paths, mut absent) = self.run_scope.places.of_secrets();
        let (mut present, missing): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| is_present(path));
        present.retain(|path| {
            let target = resolve(path).target;
            let is_secret = !shown.contains(&target) && !target.starts_with("/dev");
            self.secrets.extend(is_secret.then_some(target));
            is_secret
        });
        absent.extend(missing);
        absent.retain(|path| !shown.contains(path));
        self.secrets.extend(absent.iter().cloned());
        self.awaited = absent;
        present
    }

    pub(super) fn hide_secrets(&mut self, present: &[PathBuf], shown: &[PathBuf]) -> Result<(), UserError> {
        let places = self.run_scope.places.clone();
        let settings =
            self.settings.iter().filter(|file| file.is_file()).map(|file| (file.clone(), resolve(file).target));
        let settings =
            Vec::from_iter(settings.filter(|(_, target)| self.is_visible(target) && !shown.contains(target)));
        for (file, target) in &settings {
            let text = read_text(target).unwrap_or_default();
            let cleaned = without_passwords(file, &text);
            if (cleaned != text || self.secrets.contains(target)) && !self.is_forbidden(target) {
                self.replace(target, cleaned.into());
            }
        }
        for path in present {
            let target = resolve(path).target;
            if self.run_scope.writable.contains(&target) || places.working.starts_with(&target) {
                return Err(UserError::new(
                    format!("{} is a well-known place of secrets, and is hidden", places.shown(path)),
                    "to work in it all the same, name it in `files.show` too",
                ));
            }
            if !self.is_forbidden(&target) && settings.iter().all(|(_, cleaned)| *cleaned != target) {
                self.hide(path, true);
            }
        }
        // One may appear during the run, as when the user signs in somewhere.
        let awaited = std::mem::take(&mut self.awaited).into_iter();
        self.awaited = awaited.filter(|path| self.is_visible(path) && !self.run_scope.holds(path)).collect();
        Ok(())
    }
}
