//! Finds a policy's layers and ceilings, and compiles them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use policy::{Ceiling, Context, Document, Layer, Loaded, Policy, UserError};

use crate::files::{is_present, load_file, read_regular};
use crate::paths::resolve;
use crate::{Catalogue, FOUND_NAME, Halts, LoadError, Places, RegistryLookup, Stamp, Trust};

/// What the command line says about the policy.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub named: Option<PathBuf>,
    pub flags: Document,
    pub without: BTreeSet<String>,
    pub ceilings: Vec<PathBuf>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyFile {
    pub path: PathBuf,
    pub role: Role,
    /// It was not asked for by name, so it may be absent.
    pub optional: bool,
    /// Another file stands in its place, so only its restrictions count.
    pub is_replaced: bool,
    /// The copy that was trusted, where that is read in place of the file.
    trusted_copy: Option<PathBuf>,
    /// `None` until it is read, and while it is absent.
    pub read: Option<(Option<Stamp>, Arc<Document>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Layer,
    /// A layer that counts only once it is trusted.
    Found,
    Ceiling,
}

/// What shapes a live run's policy beside its files and flags.
#[derive(Clone, Default)]
pub struct Additions {
    pub grants: Document,
    pub revoked: BTreeSet<String>,
    /// What child runs ask to be bound by, outermost first.
    pub bindings: Vec<Layer>,
    pub without: BTreeSet<String>,
    /// The run is a client of the daemon.
    pub is_served: bool,
    pub pushed: Option<Document>,
}

pub struct Effective {
    pub policy: Policy,
    pub files: Vec<PolicyFile>,
    /// The files of the bundles in use, whether or not they exist.
    pub bundle_files: Vec<PathBuf>,
    /// The variables from which a replaced file would have read credentials. They stay out of a run.
    pub secret_variables: BTreeSet<String>,
    /// What the user should be told.
    pub notes: Vec<String>,
}

impl PolicyFile {
    pub fn document(&self) -> Option<&Document> {
        self.read.as_ref().map(|(_, document)| &**document)
    }

    /// Reads it, unless it is unchanged. A pipe can be read only once.
    pub fn refresh(&mut self, notes: &mut Vec<String>) -> Result<(), LoadError> {
        let path = self.trusted_copy.as_ref().unwrap_or(&self.path);
        let stamp = Stamp::of(path);
        if self.read.as_ref().is_some_and(|(known, _)| *known == stamp || known.is_some_and(Stamp::is_pipe)) {
            return Ok(());
        }
        if self.optional && !is_present(path) {
            self.read = None;
            return Ok(());
        }
        let loaded = load_file(path)?;
        notes.extend((!loaded.warnings.is_empty()).then(|| loaded.warnings.to_string()));
        self.read = Some((stamp, Arc::new(loaded.document)));
        Ok(())
    }

    /// What to say of a replaced file whose text is not what was trusted.
    fn note_on_trust(&self, places: &Places) -> Option<String> {
        self.trusted_copy.as_ref()?;
        let written = read_regular(&self.path).ok().and_then(|text| policy::load("", &text).ok());
        let state = match (self.document(), written) {
            (Some(trusted), Some(written)) if trusted.digest() == written.document.digest() => return None,
            (Some(_), _) => "has changed since it was trusted, so its restrictions apply as they were then",
            (None, _) => "is not trusted, so its restrictions do not apply",
        };
        let file = places.shown(&self.path);
        Some(format!("{file} {state}\n    hint: read it, then run `doorward policy trust {}`", self.path.display()))
    }
}

/// `None` if the file is another version than the last that was accepted, and counts all the same.
fn trusted_copy_of(file: &Path, places: &Places) -> Option<PathBuf> {
    let (trust, written) = (Trust::new(places), read_regular(file).ok().and_then(|text| policy::load("", &text).ok()));
    let counts = written.is_some_and(|Loaded { document, .. }| {
        trust.accepted(file).is_some_and(|it| it.digest() != document.digest())
            && trust.require(file, &document).is_ok()
    });
    (!counts).then(|| trust.latest(file))
}

impl Sources {
    /// The layers in their order, then the ceilings. None is read yet.
    pub fn files(&self, places: &Places) -> Vec<PolicyFile> {
        let file = |path, role, optional| PolicyFile {
            path,
            role,
            optional,
            is_replaced: false,
            trusted_copy: None,
            read: None,
        };
        let mut files =
            vec![file(Places::machine_policy(), Role::Layer, true), file(places.user_policy(), Role::Layer, true)];
        let (named, mut found) = (self.named.as_ref().map(|named| places.working.join(named)), places.found_policies());
        let own = match (named.clone(), named.is_none().then(|| found.next()).flatten()) {
            (Some(named), _) => file(named, Role::Layer, false),
            (None, Some(nearest)) => file(nearest, Role::Found, false),
            (None, None) => file(places.project.join(FOUND_NAME), Role::Found, true),
        };
        // The policy that doorward writes for a declared server holds its run's protections already.
        if !own.path.starts_with(places.state.join("servers")) {
            files.push(PolicyFile { is_replaced: named.is_some(), ..file(places.kept_policy(), Role::Layer, true) });
            let others = Vec::from_iter(found.filter(|other| resolve(other).target != resolve(&own.path).target));
            files.extend(others.into_iter().rev().map(|path| PolicyFile {
                is_replaced: true,
                trusted_copy: trusted_copy_of(&path, places),
                ..file(path, Role::Found, true)
            }));
        }
        files.push(own);
        files.push(file(Path::new(Places::MACHINE).join("ceiling.toml"), Role::Ceiling, true));
        files.extend(self.ceilings.iter().map(|ceiling| file(places.working.join(ceiling), Role::Ceiling, false)));
        files
    }

    pub fn load(&self, places: &Places, lookup: RegistryLookup) -> Result<Effective, LoadError> {
        self.load_until_error(places, lookup).map_err(|error| {
            let read = self.files(places).into_iter().filter(|file| file.trusted_copy.is_none());
            let present = read.filter(|file| !file.optional || is_present(&file.path));
            all_errors(&Vec::from_iter(present.map(|file| file.path)), &[], places).unwrap_or(error)
        })
    }

    fn load_until_error(&self, places: &Places, lookup: RegistryLookup) -> Result<Effective, LoadError> {
        let (mut files, mut notes) = (self.files(places), Vec::new());
        let between_edits = crate::edit::wait_for_edits(places);
        let errors = Vec::from_iter(
            files.iter_mut().filter_map(|file| file.refresh(&mut notes).err()).map(|error| error.to_string()),
        );
        if !errors.is_empty() {
            return Err(LoadError::Invalid(errors));
        }
        for file in files.iter().filter(|file| file.role == Role::Found && !file.is_replaced) {
            file.document().map_or(Ok(()), |document| Trust::new(places).require(&file.path, document))?;
        }
        notes.extend(files.iter().filter_map(|file| file.note_on_trust(places)));
        drop(between_edits);
        let additions = Additions { revoked: Halts::read(places).unwrap_or_default().revoked, ..Additions::default() };
        let mut effective = self.compile(places, files, &additions, lookup)?;
        effective.notes.append(&mut notes);
        check_bundle_names(&self.without, &effective.files, places)?;
        Ok(effective)
    }

    pub fn compile(
        &self,
        places: &Places,
        files: Vec<PolicyFile>,
        additions: &Additions,
        lookup: RegistryLookup,
    ) -> Result<Effective, LoadError> {
        let layer = |file: &PolicyFile| {
            Some(Layer { name: file.path.display().to_string().into(), document: file.document()?.clone() })
        };
        let layer_files = || files.iter().filter(|file| file.role != Role::Ceiling && file.read.is_some());
        let mut layers = Vec::from_iter(layer_files().filter(|file| !file.is_replaced).filter_map(layer));
        layers.extend(
            [("flags", &self.flags), ("live grants", &additions.grants)]
                .map(|(name, document)| Layer { name: name.into(), document: document.clone() }),
        );
        layers.extend(additions.pushed.clone().map(|document| Layer { name: policy::PUSHED.into(), document }));
        let without = self.without.union(&additions.without).cloned().collect();
        let mut context = Context {
            labels: self.labels.clone(),
            without,
            revoked: additions.revoked.clone(),
            labels_are_given: additions.is_served,
            ..places.context()
        };

        let (mut catalogue, mut secret_variables) = (Catalogue::new(places, lookup), BTreeSet::new());
        // The daemon's variables are not its clients'.
        catalogue.follows_gateways &= !additions.is_served;
        for (place, file) in layer_files().enumerate().filter(|(_, file)| file.is_replaced) {
            let Some(whole) = layer(file) else { continue };
            let defined = |name: &str| layer_files().rev().find_map(|file| file.document()?.bundles.get(name).cloned());
            let find = |name: &str| defined(name).map_or_else(|| catalogue.as_written(name), Ok);
            let (restrictions, variables) = whole.restrictions(&layers, &self.labels, find)?;
            secret_variables.extend(variables);
            if restrictions.document != Document::default() {
                let file = places.shown(&file.path);
                catalogue.notes.push(format!("the restrictions of {file} still apply, unless a later policy sets the same value; what it grants does not"));
            }
            layers.insert(place, restrictions);
        }
        for (file, ceiling) in
            files.iter().filter(|file| file.role == Role::Ceiling).filter_map(|file| Some((file, layer(file)?)))
        {
            // The user's own bundles must not say what the machine's ceiling means.
            let find = |name: &str| if file.optional { Catalogue::built_in(name) } else { catalogue.bundle(name) };
            context.ceilings.push(Arc::new(Ceiling::compile(ceiling, &context, find)?));
        }
        for binding in &additions.bindings {
            let defined = |name: &str| layers.iter().rev().find_map(|layer| layer.document.bundles.get(name).cloned());
            let find = |name: &str| defined(name).map_or_else(|| catalogue.as_written(name), Ok);
            // A child's limit on cost goes by its parent's prices.
            let mut binding = binding.clone();
            binding.document.models.prices.extend(layers.iter().flat_map(|layer| layer.document.models.prices.clone()));
            context.ceilings.push(Arc::new(Ceiling::compile(binding, &context, find)?));
        }
        let policy = Policy::compile(layers, &context, |name| catalogue.bundle(name))?;
        Ok(Effective { policy, files, bundle_files: catalogue.files, secret_variables, notes: catalogue.notes })
    }
}

/// Whether a bundle exists shows only once all files are read. This reads `files` again, to name an
/// unknown one with its line and beside every other error. Those `beside` may define bundles too.
pub fn all_errors(files: &[impl AsRef<Path>], beside: &[PathBuf], places: &Places) -> Option<LoadError> {
    // A pipe can be read only once.
    let read = |file: &Path| read_regular(file).ok();
    let texts: Vec<_> = files.iter().map(|file| read(file.as_ref())).collect::<Option<_>>()?;
    let others = Vec::from_iter(beside.iter().filter_map(|file| read(file)));
    let mut known = Catalogue::new(places, RegistryLookup::None).names();
    known.extend(texts.iter().chain(&others).flat_map(|text| policy::bundles_defined(text)));
    let errors = Vec::from_iter(files.iter().zip(&texts).filter_map(|(file, text)| {
        let loaded = policy::load_among(&file.as_ref().display().to_string(), text, Some(known.clone()));
        loaded.err().map(|problems| LoadError::from(problems).to_string())
    }));
    (!errors.is_empty()).then_some(LoadError::Invalid(errors))
}

/// A misspelt name among the bundles to leave out would leave the grant in place.
pub fn check_bundle_names(names: &BTreeSet<String>, files: &[PolicyFile], places: &Places) -> Result<(), UserError> {
    let documents = files.iter().filter(|file| !file.is_replaced).filter_map(PolicyFile::document);
    let defined = documents.flat_map(|document| document.bundles.keys().cloned());
    let known = || Vec::from_iter(defined.clone().chain(Catalogue::new(places, RegistryLookup::None).names()));
    match names.iter().find(|name| !known().contains(name)) {
        Some(name) => Err(UserError::unknown("bundle", name, &Vec::from_iter(known().iter().map(String::as_str)))),
        None => Ok(()),
    }
}

impl Effective {
    /// Every file that was read, or that would count if it were there.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().map(|file| &file.path).chain(&self.bundle_files)
    }
}
