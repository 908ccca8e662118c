//! Finds a policy's layers, and compiles them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use policy::{Document, Layer, Mistake, Policy, Problems};

use crate::files::{is_present, load_file};
use crate::{Catalogue, Learning, Places, Trust, Untrusted};

/// The name of a project's policy.
pub const FOUND_NAME: &str = "doorward.toml";

/// What the command line says about the policy.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub named: Option<PathBuf>,
    pub flags: Document,
    pub without: BTreeSet<String>,
}

pub struct Effective {
    pub policy: Policy,
    /// Every file that was read, or that would count if it were there.
    pub files: Vec<PathBuf>,
    /// What the user should be told.
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{}", .0.join("\n"))]
    Invalid(Vec<String>),
    #[error("{0}")]
    Untrusted(Box<Untrusted>),
}

impl From<Mistake> for LoadError {
    fn from(mistake: Mistake) -> Self {
        Self::Invalid(vec![mistake.to_string()])
    }
}

impl From<Problems> for LoadError {
    fn from(problems: Problems) -> Self {
        Self::Invalid(vec![format!("the policy does not load\n{problems}")])
    }
}

impl Places {
    pub fn machine_policy() -> PathBuf {
        Path::new(Self::MACHINE).join("policy.toml")
    }

    pub fn user_policy(&self) -> PathBuf {
        self.settings.join("policy.toml")
    }

    /// The nearest `doorward.toml` at or above the working folder.
    pub fn found_policy(&self) -> Option<PathBuf> {
        self.working.ancestors().map(|folder| folder.join(FOUND_NAME)).find(|file| is_present(file))
    }
}

impl Sources {
    /// The policy files in the order of their layers, each with whether it was found and so needs
    /// trust. Only a named one must exist.
    pub fn files(&self, places: &Places) -> Vec<(PathBuf, bool)> {
        let third = match &self.named {
            Some(named) => Some((places.working.join(named), false)),
            None => places.found_policy().map(|found| (found, true)),
        };
        [(Places::machine_policy(), false), (places.user_policy(), false)].into_iter().chain(third).collect()
    }

    pub fn load(&self, places: &Places, learning: Learning) -> Result<Effective, LoadError> {
        let (mut layers, mut notes, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        let files = self.files(places);
        for (place, (file, found)) in files.iter().enumerate() {
            if place < 2 && !is_present(file) {
                continue;
            }
            match load_file(file) {
                Ok(loaded) => {
                    if *found {
                        Trust::new(places).require(file, &loaded.document)?;
                    }
                    notes.extend((!loaded.warnings.is_empty()).then(|| loaded.warnings.to_string()));
                    layers.push(Layer { name: file.display().to_string().into(), document: loaded.document });
                }
                Err(error) => errors.push(error.to_string()),
            }
        }
        if !errors.is_empty() {
            return Err(LoadError::Invalid(errors));
        }
        layers.push(Layer { name: "flags".into(), document: self.flags.clone() });

        let mut catalogue = Catalogue::new(places, learning);
        let policy =
            Policy::compile(layers, &policy::Context { without: self.without.clone() }, |name| catalogue.bundle(name))
                .map_err(|mistakes| LoadError::Invalid(mistakes.iter().map(Mistake::to_string).collect()))?;
        notes.append(&mut catalogue.notes);
        Ok(Effective { policy, files: files.into_iter().map(|(file, _)| file).chain(catalogue.files).collect(), notes })
    }
}
