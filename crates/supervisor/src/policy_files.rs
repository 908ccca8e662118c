//! Reads a live run's policy files again, and holds back a widening that nobody has vouched for.

use std::path::PathBuf;

use config::{Catalogue, Effective, LoadError, Places, PolicyFile, RegistryLookup, Role, RunScope, Stamp, Trust};
use policy::{Policy, compare, compare_documents};

pub(crate) struct PolicyFiles {
    pub in_force: Vec<PolicyFile>,
    bundle_files: Vec<PathBuf>,
    /// `None` before the first look.
    stamps: Option<Vec<Option<Stamp>>>,
    /// The files as the run began, and the stamps of what had been accepted for them by then.
    at_start: (Vec<PolicyFile>, Vec<Option<Stamp>>),
}

impl PolicyFiles {
    pub(crate) fn new(in_force: Vec<PolicyFile>, bundle_files: Vec<PathBuf>, places: &Places) -> Self {
        let found = in_force.iter().filter(|file| file.role == Role::Found && file.read.is_some());
        let accepted =
            found.flat_map(|file| Trust::new(places).copies(&file.path)).map(|copy| Stamp::of(&copy)).collect();
        Self { at_start: (in_force.clone(), accepted), in_force, bundle_files, stamps: None }
    }

    /// A run that began under a narrower file than the accepted one cannot put that one back.
    fn is_trusted(&self, file: &PolicyFile, places: &Places) -> bool {
        let (Some(document), (first, accepted), trust) = (file.document(), &self.at_start, Trust::new(places)) else {
            return false;
        };
        let is_as_it_began = first.iter().any(|it| it.path == file.path && it.document() == Some(document));
        trust.copies_of(&file.path, document).any(|copy| is_as_it_began || !accepted.contains(&Stamp::of(&copy)))
    }

    pub(crate) fn put_in_force(&mut self, files: Vec<PolicyFile>, bundle_files: Vec<PathBuf>) {
        (self.in_force, self.bundle_files) = (files, bundle_files);
    }

    /// Returns once the files have settled.
    pub(crate) fn have_changed(&mut self, run_scope: &RunScope) -> bool {
        let look = || {
            let paths = self
                .in_force
                .iter()
                .map(|file| file.path.as_path())
                .chain(self.bundle_files.iter().map(PathBuf::as_path));
            Some(Vec::from_iter(paths.chain([Trust::new(&run_scope.places).folder()]).map(Stamp::of)))
        };
        let now = look();
        if now == self.stamps {
            return false;
        }
        self.stamps = if self.stamps.is_some() { Stamp::settled(now, look) } else { now };
        true
    }

    /// The policy that the files make now, and what was held back from it.
    pub(crate) fn read(
        &self,
        run_scope: &RunScope,
        running: &Policy,
        compile: &dyn Fn(Vec<PolicyFile>) -> Result<Effective, LoadError>,
    ) -> Result<(Effective, Vec<String>), LoadError> {
        let places = &run_scope.places;
        let (mut files, mut held_back) = (self.in_force.clone(), Vec::new());
        let between_edits = config::wait_for_edits(places);
        let mut unvouched = Vec::new();
        for (place, file) in files.iter_mut().enumerate() {
            let mut fresh = file.clone();
            match fresh.refresh(&mut Vec::new()) {
                // A file that was not there at the start may be the run's own work.
                Err(_) if file.role == Role::Found && file.read.is_none() => continue,
                refreshed => refreshed?,
            }
            let is_guarded = file.role == Role::Found || run_scope.can_write(&file.path);
            let is_trusted = || self.is_trusted(&fresh, places);
            match fresh.document() == file.document() || !is_guarded || is_trusted() || sabotage::breaks("I7") {
                true => *file = fresh,
                false if file.role == Role::Found && file.read.is_none() => {
                    held_back.push(format!(
                        "{} appeared during the run, and counts only after `doorward policy trust`",
                        file.path.display()
                    ));
                }
                false => unvouched.push((place, fresh)),
            }
        }
        drop(between_edits);

        let mut effective = compile(files.clone())?;
        for (place, fresh) in unvouched {
            let last = std::mem::replace(&mut files[place], fresh);
            let (edited, context) = (compile(files.clone())?, places.context());
            // Alone too: another layer may hide for now what the edit opens.
            let mut wider = compare(&effective.policy, &edited.policy, &context).wider;
            if let (Some(old), Some(new), false) =
                (last.document(), files[place].document(), last.role == Role::Ceiling)
            {
                wider.extend(policy::lifted(old, new));
                let known = |name: &str| {
                    running
                        .document()
                        .bundles
                        .get(name)
                        .cloned()
                        .map_or_else(|| Catalogue::new(places, RegistryLookup::Local).as_written(name), Ok)
                };
                wider.extend(
                    compare_documents(old, new, &context, known).map(|difference| difference.wider).unwrap_or_default(),
                );
            }
            match wider.first() {
                None => effective = edited,
                Some(change) => {
                    let path = last.path.display();
                    held_back.push(format!("an edit of {path} would widen this run ({}), so it is not applied\n    hint: read it, then run `doorward policy trust {path}`", change.example));
                    files[place] = last;
                }
            }
        }
        Ok((effective, held_back))
    }
}
