//! The bundles that no policy in use defines: the user's own files, and the built-in ones.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use policy::{Bundle, UserError};

use crate::files::{entries_of, is_present, load_file};
use crate::{Places, RegistryLookup, RunScope, gateways, registries};

macro_rules! built_in {
    ($($name:literal $file:literal),* $(,)?) => {
        const BUILT_IN: &[(&str, &str)] = &[$(($name, include_str!(concat!("../bundles/", $file, ".toml")))),*];
    };
}

built_in! {
    "aider" "aider", "anthropic" "anthropic", "apt" "apt", "cargo" "cargo", "claude" "claude", "codex" "codex",
    "copilot" "copilot", "gemini" "gemini", "github:contribute" "github-contribute", "github:read" "github-read",
    "github:ssh" "github-ssh", "github:write" "github-write", "gitlab:contribute" "gitlab-contribute",
    "gitlab:read" "gitlab-read", "go" "go", "google-ai" "google-ai", "huggingface" "huggingface", "maven" "maven",
    "npm" "npm", "openai" "openai", "opencode" "opencode", "pypi" "pypi",
}

const AGENTS: &[&str] = &["aider", "claude", "codex", "copilot", "gemini", "opencode"];

/// The bundle of the agent that a program is named like.
pub fn agent_bundle(program: &OsStr) -> Option<&'static str> {
    AGENTS.iter().copied().find(|agent| Path::new(program).file_name() == Some(agent.as_ref()))
}

pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|(built_in, _)| *built_in == name)
}

pub struct Catalogue<'a> {
    places: &'a Places,
    lookup: RegistryLookup,
    /// Whether this process's variables say where a provider's bundle leads.
    pub(crate) follows_gateways: bool,
    /// What the user should be told.
    pub notes: Vec<String>,
    /// The files that were read, or would have been.
    pub(crate) files: Vec<PathBuf>,
}

impl<'a> Catalogue<'a> {
    pub fn new(places: &'a Places, lookup: RegistryLookup) -> Self {
        Self { places, lookup, follows_gateways: lookup != RegistryLookup::None, notes: Vec::new(), files: Vec::new() }
    }

    fn folder(&self) -> PathBuf {
        self.places.settings.join("bundles")
    }

    fn file_of(&self, name: &str) -> PathBuf {
        self.folder().join(format!("{name}.toml"))
    }

    pub fn names(&self) -> Vec<String> {
        let files = entries_of(&self.folder());
        let own = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
        let mut names: Vec<String> = Self::built_in_names().map(str::to_owned).chain(own).collect();
        names.sort();
        names.dedup();
        names
    }

    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|(name, _)| *name)
    }

    pub fn built_in(name: &str) -> Result<Bundle, UserError> {
        let text = BUILT_IN.iter().find(|(built_in, _)| *built_in == name).map(|(_, text)| text.as_bytes());
        let bundle = text.and_then(|text| policy::load(name, text).ok()?.document.bundles.remove(name));
        bundle.ok_or_else(|| UserError::unknown("bundle", name, &Vec::from_iter(Self::built_in_names())))
    }

    /// The bundle as it stands, without learning anything.
    pub fn as_written(&mut self, name: &str) -> Result<Bundle, UserError> {
        let file = self.file_of(name);
        self.files.push(file.clone());
        if name.contains('/') || !is_present(&file) {
            let mut bundle = Self::built_in(name).map_err(|_| {
                UserError::unknown("bundle", name, &Vec::from_iter(self.names().iter().map(String::as_str)))
            })?;
            let note = if self.follows_gateways { gateways::follow(name, &mut bundle)? } else { None };
            self.notes.extend(note.filter(|note| !self.notes.contains(note)));
            return Ok(bundle);
        }
        let hint = || format!("the file must hold the table `[bundles.\"{name}\"]`, and nothing else");
        let mut loaded = load_file(&file)
            .map_err(|error| UserError::new(format!("the bundle `{name}` does not load\n{error}"), hint()))?;
        self.notes.extend((!loaded.warnings.is_empty()).then(|| loaded.warnings.to_string()));
        let mut bundle =
            loaded.document.bundles.remove(name).filter(|_| loaded.document == policy::Document::default());
        bundle.iter_mut().for_each(|bundle| registries::drop_grants_of_caches(name, bundle));
        bundle.ok_or_else(|| UserError::new(format!("{} is not the bundle `{name}`", file.display()), hint()))
    }

    pub fn bundle(&mut self, name: &str) -> Result<Bundle, UserError> {
        let mut bundle = self.as_written(name)?;
        let file = self.file_of(name);
        if self.lookup != RegistryLookup::None && !is_present(&file) {
            self.notes.extend(registries::learn(name, &mut bundle, self.places, self.lookup, &file)?);
        }
        if self.lookup != RegistryLookup::None {
            registries::lend(name, &mut bundle, &RunScope::of_project(self.places));
        }
        Ok(bundle)
    }
}
