//! The daemon's own settings: the baseline and the ceilings of every run, and the policy of clients
//! that bring no credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::SystemTime;

use config::{Additions, Effective, Places, PolicyFile, RegistryLookup, Role, Sources, Stamp};
use policy::{Document, UserError};

use crate::failure::PolicyError;
use crate::tables::RunSpec;

/// The files as they were read at one moment.
pub(crate) struct Settings {
    sources: Sources,
    /// Each with why it does not load, if it does not.
    files: Vec<(PolicyFile, Option<String>)>,
    stamps: Vec<Option<Stamp>>,
    pub notes: Vec<String>,
}

/// Whose policy is wanted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PolicyFor {
    Anonymous,
    Pushed,
    /// A pushed run, with nothing of its push but the labels.
    Baseline,
}

impl Settings {
    pub(crate) fn read(sources: Sources, places: &Places) -> Self {
        // A daemon belongs to no project.
        let is_its_own = |file: &PolicyFile| file.role != Role::Found && file.path != places.kept_policy();
        let files = sources.files(places).into_iter().filter(is_its_own).map(|file| (file, None)).collect();
        Self { sources, files, stamps: Vec::new(), notes: Vec::new() }.refreshed(places)
    }

    fn refreshed(&self, places: &Places) -> Self {
        let (stamps, mut notes, _between_edits) = (self.look(places), Vec::new(), config::wait_for_edits(places));
        let refresh = |(file, _): &(PolicyFile, _)| {
            let mut file = file.clone();
            let failure = file.refresh(&mut notes).err().map(|error| error.to_string());
            (file, failure)
        };
        let files = self.files.iter().map(refresh).collect();
        Self { sources: self.sources.clone(), files, stamps, notes }
    }

    fn look(&self, places: &Places) -> Vec<Option<Stamp>> {
        let bundles = std::fs::read_dir(places.settings.join("bundles")).into_iter().flatten().flatten();
        let bundles = BTreeSet::<PathBuf>::from_iter(bundles.map(|entry| entry.path()));
        self.files.iter().map(|(file, _)| &file.path).chain(&bundles).map(|path| Stamp::of(path)).collect()
    }

    /// The files as they are now, if they have changed.
    pub(crate) fn changed(&self, places: &Places) -> Option<Self> {
        let now = Some(self.look(places)).filter(|now| *now != self.stamps)?;
        Stamp::settled(now, || self.look(places));
        Some(self.refreshed(places))
    }

    fn files_for(&self, policy_for: PolicyFor, places: &Places) -> impl Iterator<Item = &(PolicyFile, Option<String>)> {
        let named = self
            .sources
            .named
            .as_ref()
            .filter(|_| policy_for != PolicyFor::Anonymous)
            .map(|file| places.working.join(file));
        self.files
            .iter()
            .filter(move |(file, _)| file.optional || file.role == Role::Ceiling || Some(&file.path) != named.as_ref())
    }

    /// Why no policy can be made for them.
    pub(crate) fn failure(&self, policy_for: PolicyFor, places: &Places) -> Option<String> {
        self.files_for(policy_for, places).find_map(|(_, failure)| failure.clone())
    }

    pub(crate) fn denies_by_flag(&self) -> bool {
        !self.sources.flags.grants.network.deny.is_empty()
    }

    pub(crate) fn defines(&self, bundle: &str) -> bool {
        self.files.iter().filter_map(|(file, _)| file.document()).any(|document| document.bundles.contains_key(bundle))
    }

    pub(crate) fn named(&self, places: &Places) -> Option<PathBuf> {
        self.sources.named.as_ref().map(|file| places.working.join(file))
    }

    /// The node's own under those that were pushed. A push says whose seat and machine it is for, but
    /// cannot change what `--label` says.
    pub(crate) fn labels(&self, pushed: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        self.sources
            .labels
            .iter()
            .chain(pushed)
            .chain(self.fixed_labels())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    pub(crate) fn fixed_labels(&self) -> impl Iterator<Item = (&String, &String)> {
        self.sources.labels.iter().filter(|(key, _)| !policy::MACHINE_LABELS.contains(&key.as_str()))
    }

    pub(crate) fn compile(
        &self,
        policy_for: PolicyFor,
        spec: &RunSpec,
        revoked: BTreeSet<String>,
        places: &Places,
    ) -> Result<Effective, PolicyError> {
        if let Some(why) = self.failure(policy_for, places) {
            return Err(PolicyError::Earlier(why));
        }
        let mut sources = Sources { labels: self.labels(&spec.labels), ..self.sources.clone() };
        let mut additions = Additions { revoked, is_served: true, ..Additions::default() };
        if policy_for == PolicyFor::Anonymous {
            additions.grants = spec.grants.at(SystemTime::now()).document();
            additions.grants.limits.set_spending(spec.budget);
        } else {
            sources.flags = Document::default();
        }
        if policy_for == PolicyFor::Pushed {
            let mut pushed =
                policy::load(policy::PUSHED, spec.document.as_bytes()).map_err(PolicyError::Pushed)?.document;
            // Whoever may push may use the console too, so its grants reach no further.
            pushed.add(&spec.grants.at(SystemTime::now()).document());
            pushed.limits.set_spending(spec.budget);
            additions.pushed = Some(pushed);
        }
        let files = self.files_for(policy_for, places).map(|(file, _)| file.clone()).collect();
        let effective = sources.compile(places, files, &additions, RegistryLookup::Network)?;
        unenforceable(effective.policy.document()).map_or(Ok(effective), |error| Err(error.into()))
    }
}

/// To go on without one of these would be weaker than what the policy asks for.
fn unenforceable(document: &Document) -> Option<UserError> {
    let asked = [
        ("posture.require", !document.posture.require.is_empty()),
        ("kill.heartbeat", document.kill.heartbeat.is_some()),
        ("kill.sentinel", document.kill.sentinel.is_some()),
        ("kill.listen", document.kill.listen.is_some()),
    ];
    asked.into_iter().find(|(_, is_asked)| *is_asked).map(|(key, _)| {
        UserError::new(
            format!("`{key}` cannot hold for a client of the daemon, which runs somewhere else"),
            "take it out of the daemon's settings, or give the daemon a DOORWARD_HOME of its own",
        )
    })
}

/// What a policy says about things that never come to this door.
pub(crate) fn unused_sections(document: &Document) -> Vec<&'static str> {
    let said = serde_json::json!(document);
    ["files", "env", "tools", "servers"].into_iter().filter(|key| !said[*key].is_null()).collect()
}
