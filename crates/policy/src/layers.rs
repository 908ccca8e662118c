//! Joins layers and their bundles into the one policy that a run is judged by.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ipnet::Ipv4Net;
use serde::Serialize;
use serde_json::{Value, json};

use crate::document::Join;
use crate::judge::{Entry, Index};
use crate::{
    Bundle, Ceiling, Digest, Document, Grants, Lent, List, Mistake, Mode, OnFound, Origin, PUSHED, Verdict, credential,
    pushed,
};

/// One document among those that add up to a policy.
#[derive(Clone, Debug)]
pub struct Layer {
    /// What messages call it: a file's path, or `flags`.
    pub name: Arc<str>,
    pub document: Document,
}

/// Where a line of the effective policy came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub layer: Arc<str>,
    pub bundle: Option<Arc<str>>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.bundle {
            Some(bundle) => write!(f, "bundle {bundle}, used by {}", self.layer),
            None => self.layer.fmt(f),
        }
    }
}

/// What shapes a policy beside its layers.
#[derive(Clone, Default)]
pub struct Context {
    pub labels: BTreeMap<String, String>,
    /// Bundles that are left out.
    pub without: BTreeSet<String>,
    /// Bundles that are left out, and whose hosts only another rule can allow.
    pub revoked: BTreeSet<String>,
    pub ceilings: Vec<Arc<Ceiling>>,
    /// Where a path of a policy leads on this machine. Without it, paths compare as written.
    pub resolve: Option<Resolve>,
    /// The run has no say in its labels, as a client of the daemon has none. A ceiling may then select on any.
    pub labels_are_given: bool,
}

pub type Resolve = Arc<dyn Fn(&str) -> Option<PathBuf> + Send + Sync>;

impl Context {
    pub(crate) fn place(&self, path: &str) -> Option<PathBuf> {
        match &self.resolve {
            Some(resolve) => resolve(path),
            None => Some(Path::new(".").join(path).components().collect()).filter(|_| !path.contains("..")),
        }
    }
}

/// An effective policy: one generation of a run.
#[derive(Debug)]
pub struct Policy {
    document: Document,
    digest: OnceLock<Digest>,
    /// The layer that first asked for each bundle in use.
    used_by: BTreeMap<String, Arc<str>>,
    layers: Vec<Layer>,
    credentials: Vec<Lent>,
    pub(crate) index: Index,
    /// The rules of the bundles that were revoked.
    pub(crate) revoked: Index,
    /// Set if a layer was pushed.
    pub(crate) own_openings: Option<Index>,
    ceilings: Vec<Arc<Ceiling>>,
    cuts: Vec<String>,
}

/// A host that can take a write, and the credential that the write would carry.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct WriteHost {
    pub host: String,
    pub credential: Option<String>,
}

impl Policy {
    /// `catalogue` gives the bundles that no layer defines.
    pub fn compile(
        layers: Vec<Layer>,
        context: &Context,
        mut catalogue: impl FnMut(&str) -> Result<Bundle, Mistake>,
    ) -> Result<Self, Vec<Mistake>> {
        let mut selected = Vec::new();
        for layer in layers {
            selected.extend(layer.selected(&context.labels).map_err(|mistake| vec![mistake])?);
        }
        let mut layers = selected;
        let defined: BTreeMap<_, _> = layers.iter().flat_map(|layer| layer.document.bundles.clone()).collect();
        let mut find = |name: &str| defined.get(name).cloned().map_or_else(|| catalogue(name), Ok);
        let mut used =
            Used::gather(&layers, |name| context.without.contains(name) || context.revoked.contains(name), &mut find)?;
        let mut revoked = match context.revoked.is_empty() {
            true => Used::default(),
            false => Used::gather(&layers, |name| context.without.contains(name), &mut find)?,
        };
        revoked.bundles.retain(|name, _| !used.bundles.contains_key(name));

        if !context.without.is_empty() || !context.revoked.is_empty() {
            let all = Used::gather(&layers, |_| false, |name| Ok(find(name).unwrap_or_default()))?;
            let left_out = all.bundles.iter().filter(|(name, _)| !used.bundles.contains_key(*name));
            layers.extend(left_out.map(|(name, bundle)| Layer::refusals_of(name, &bundle.grants)));
        }

        let pushed_for = used.bundles.iter_mut().filter(|(name, _)| &*used.by[*name] == PUSHED);
        pushed_for.for_each(|(_, bundle)| bundle.take_secrets_from_push());

        let mut cuts = Vec::new();
        for ceiling in &context.ceilings {
            let own = layers.iter_mut().map(|layer| &mut layer.document.grants);
            own.chain(used.bundles.values_mut().map(|bundle| &mut bundle.grants))
                .for_each(|grants| ceiling.cut(grants, context, &mut cuts));
            layers.iter_mut().for_each(|layer| ceiling.cut_destinations(&mut layer.document, &mut cuts));
        }
        let mut document = Document::default();
        layers.iter().for_each(|layer| document.join(&layer.document));
        for (place, ceiling) in context.ceilings.iter().enumerate() {
            let mut last = ceiling.tightening(&document);
            // A ceiling adds destinations of its own, so the machine's must bound those that come later.
            for earlier in &context.ceilings[..place] {
                earlier.cut_destinations(&mut last.document, &mut cuts);
            }
            if last.document.mode.is_some() && document.mode == Some(Mode::DryRun) {
                cuts.push(format!("the ceiling {} allows no dry run, so this one is enforced", ceiling.name));
            }
            document.join(&last.document);
            layers.push(last);
        }
        let signals = document.signals_for_tools().map_err(|mistake| vec![mistake])?;
        for implied in document.hiding_for_servers().into_iter().chain(signals) {
            document.join(&implied.document);
            layers.push(implied);
        }
        let index = Index::new(entries(used.grants().chain(layers.iter().map(Layer::grants)), &used.bundles));
        (document.uses, document.bundles) = (used.bundles.keys().cloned().collect(), used.bundles);

        let credentials = lent(&document);
        let conflicts = credential::conflicts(&credentials);
        if !conflicts.is_empty() {
            return Err(conflicts);
        }
        let revoked = Index::new(entries(revoked.grants(), &revoked.bundles));
        let (digest, ceilings) = (OnceLock::new(), context.ceilings.clone());
        let is_pushed = layers.iter().any(|layer| &*layer.name == PUSHED);
        let own_openings = is_pushed.then(|| pushed::own_openings(&index.entries));
        Ok(Self {
            document,
            digest,
            used_by: used.by,
            layers,
            credentials,
            index,
            revoked,
            own_openings,
            ceilings,
            cuts,
        })
    }

    /// All that the digest covers: the document, and any ceilings and revoked bundles.
    pub fn normal(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Whole<'a, D, C> {
            #[serde(flatten)]
            document: D,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            ceilings: Vec<C>,
            #[serde(skip_serializing_if = "BTreeSet::is_empty")]
            revoked: BTreeSet<&'a str>,
        }
        let revoked = self.revoked_bundles().collect();
        Whole {
            document: self.document.normal(),
            ceilings: self.ceilings.iter().map(|ceiling| ceiling.normal()).collect(),
            revoked,
        }
    }

    pub fn revoked_bundles(&self) -> impl Iterator<Item = &str> {
        self.revoked.entries.iter().filter_map(|entry| entry.source.bundle.as_deref())
    }

    /// Whether both ask for the same of all that is fixed when a run starts.
    pub fn has_the_walls_of(&self, other: &Self) -> bool {
        let walls = |policy: &Self| {
            let all = policy.joined_grants();
            (all.files, all.env, policy.synthetic_range())
        };
        walls(self) == walls(other)
    }

    /// The files and the environment of all layers and bundles together.
    pub fn joined_grants(&self) -> Grants {
        let mut all = Grants::default();
        for (_, grants) in self.grants() {
            all.files.join(&grants.files);
            all.env.join(&grants.env);
        }
        all
    }

    /// False for a grant of which the ceilings plainly leave nothing.
    pub fn leaves_room_for(&self, entry: &Entry) -> bool {
        entry.list == List::Deny || self.ceilings.iter().all(|ceiling| ceiling.leaves_room_for(&entry.rule))
    }

    pub fn ceilings(&self) -> &[Arc<Ceiling>] {
        &self.ceilings
    }

    /// What the ceilings took from the layers, to be told to the user.
    pub fn cuts(&self) -> &[String] {
        &self.cuts
    }

    /// The layers joined, with just the bundles in use, each written out. It loads as a policy.
    pub fn document(&self) -> &Document {
        &self.document
    }

    /// The effective document as TOML, each line with the layer that it came from.
    pub fn to_toml(&self) -> String {
        fn index(keys: Vec<&str>, value: &Value, layer: &Arc<str>, found: &mut HashMap<(String, String), Arc<str>>) {
            found.insert((keys.join("."), value.to_string()), layer.clone());
            match value {
                Value::Object(table) => {
                    table.iter().for_each(|(key, value)| index([&keys[..], &[key]].concat(), value, layer, found))
                }
                Value::Array(items) => items.iter().for_each(|item| index(keys.clone(), item, layer, found)),
                _ => {}
            }
        }
        let mut found = HashMap::new();
        self.layers.iter().for_each(|layer| index(Vec::new(), &json!(layer.document), &layer.name, &mut found));
        let mut text = self.document.to_toml_with(&|keys, value| match keys {
            ["use"] => self.used_by.get(value.as_str()?).map(ToString::to_string),
            _ => found.get(&(keys.join("."), value.to_string())).map(ToString::to_string),
        });
        text.extend(
            BTreeSet::from_iter(self.revoked_bundles())
                .iter()
                .map(|name| format!("\n# The bundle {name} is revoked.\n")),
        );
        for ceiling in &self.ceilings {
            let lines = format!("The ceiling {} bounds all that:\n{}", ceiling.name, ceiling.policy.document.to_toml());
            text.push('\n');
            text.extend(lines.lines().map(|line| format!("# {line}\n")));
        }
        text
    }

    pub fn digest(&self) -> &Digest {
        self.digest.get_or_init(|| Digest::of(&self.normal()))
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// What each bundle and then each layer grants.
    pub fn grants(&self) -> impl Iterator<Item = (Source, &Grants)> {
        bundle_grants(&self.document.bundles, &self.used_by).chain(self.layers.iter().map(Layer::grants))
    }

    pub fn rules(&self) -> &[Entry] {
        &self.index.entries
    }

    /// The user's own, then each bundle's alternatives in their order.
    pub fn credentials(&self) -> &[Lent] {
        &self.credentials
    }

    pub fn mode(&self) -> Mode {
        self.document.mode.unwrap_or(Mode::Enforce)
    }

    pub fn unlisted(&self) -> Verdict {
        self.document.grants.network.unlisted.unwrap_or(if sabotage::breaks("I1") {
            Verdict::Allow
        } else {
            Verdict::Deny
        })
    }

    pub fn synthetic_range(&self) -> Ipv4Net {
        self.document.grants.network.synthetic_range.unwrap_or(Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15))
    }

    pub fn on_found(&self) -> OnFound {
        self.document.secrets.on_found.unwrap_or(OnFound::Report)
    }

    pub fn after_untrusted(&self) -> Verdict {
        self.document.guard.after_untrusted.unwrap_or(Verdict::Allow)
    }

    /// Whether a run may have weaker walls than were planned.
    pub fn may_be_degraded(&self) -> bool {
        self.document.guard.allow_degraded != Some(false)
    }

    /// Whether `--allow-unenforced` may be used. No walls at all are weaker walls too.
    pub fn may_be_unenforced(&self) -> bool {
        self.document.guard.allow_unenforced != Some(false) && self.may_be_degraded()
    }

    pub fn nested_sandboxes(&self) -> bool {
        self.grants().filter_map(|(_, grants)| grants.files.nested_sandboxes).last().unwrap_or(false)
    }

    /// Where data can be written. `is_set` says whether a bundle's credential has a value.
    pub fn write_hosts(&self, is_set: impl Fn(&Lent) -> bool) -> BTreeSet<WriteHost> {
        let usable = || self.credentials.iter().filter(|lent| lent.bundle.is_none() || is_set(lent));
        let mut hosts = BTreeSet::new();
        let denied = |entry: &Entry| {
            let about_its_host = entry.rule.host.only().map(|host| self.index.about(&host)).unwrap_or_default();
            about_its_host
                .iter()
                .any(|other| other.list == List::Deny && other.rule.as_grant(List::Deny).covers(&entry.rule))
        };
        for entry in self.rules().iter().filter(|entry| {
            entry.list != List::Deny && entry.rule.can_write() && !denied(entry) && self.leaves_room_for(entry)
        }) {
            let mut wholly_credentialed = false;
            for lent in usable().filter(|lent| lent.bundle.is_none() || lent.bundle == entry.source.bundle) {
                for to in lent.credential.to.iter().filter(|to| to.can_write() && to.overlaps(&entry.rule)) {
                    let same_hosts = to.host.covers(&entry.rule.host);
                    let host = if same_hosts { &entry.rule.host } else { &to.host };
                    hosts.insert(WriteHost { host: host.to_string(), credential: Some(lent.name.clone()) });
                    wholly_credentialed |= to.covers(&entry.rule);
                }
            }
            if !wholly_credentialed {
                hosts.insert(WriteHost { host: entry.rule.host.to_string(), credential: None });
            }
        }
        let unlisted_passes = self.unlisted() != Verdict::Deny;
        if unlisted_passes || self.mode() == Mode::DryRun {
            hosts.insert(WriteHost { host: "*".into(), credential: None });
        }
        // A dry run lends no credential to what it lets through.
        for lent in usable().filter(|lent| unlisted_passes && lent.bundle.is_none()) {
            let to = lent.credential.to.iter().filter(|to| to.can_write());
            hosts.extend(to.map(|to| WriteHost { host: to.host.to_string(), credential: Some(lent.name.clone()) }));
        }
        hosts
    }
}

impl Layer {
    /// Leaving a bundle out takes its grants away, and never its protections.
    fn refusals_of(bundle: &str, grants: &Grants) -> Self {
        let mut kept = Grants::default();
        kept.network.deny = grants.network.deny.union(&grants.network.ask).cloned().collect();
        (kept.files.hide, kept.files.read_only) = (grants.files.hide.clone(), grants.files.read_only.clone());
        Self {
            name: format!("bundle {bundle}, which is left out").into(),
            document: Document { grants: kept, ..Document::default() },
        }
    }

    fn grants(&self) -> (Source, &Grants) {
        (Source { layer: self.name.clone(), bundle: None }, &self.document.grants)
    }
}

/// The bundles in use, and the layer that first asked for each.
#[derive(Default)]
struct Used {
    bundles: BTreeMap<String, Bundle>,
    by: BTreeMap<String, Arc<str>>,
}

impl Used {
    fn gather(
        layers: &[Layer],
        is_left_out: impl Fn(&str) -> bool,
        mut find: impl FnMut(&str) -> Result<Bundle, Mistake>,
    ) -> Result<Self, Vec<Mistake>> {
        let (mut used, mut mistakes) = (Self::default(), Vec::new());
        let asked = layers
            .iter()
            .rev()
            .flat_map(|layer| layer.document.uses.iter().map(|name| (name.clone(), layer.name.clone())));
        let mut wanted: Vec<(String, Arc<str>)> = asked.collect();
        while let Some((name, layer)) = wanted.pop() {
            if is_left_out(&name) || used.by.contains_key(&name) {
                continue;
            }
            match find(&name) {
                Ok(mut bundle) => {
                    wanted.extend(std::mem::take(&mut bundle.uses).into_iter().map(|inner| (inner, layer.clone())));
                    used.bundles.insert(name.clone(), Bundle { description: None, ..bundle });
                }
                Err(mistake) => mistakes.push(Mistake { what: format!("{layer}: {}", mistake.what), ..mistake }),
            }
            used.by.insert(name, layer);
        }
        if mistakes.is_empty() { Ok(used) } else { Err(mistakes) }
    }

    fn grants(&self) -> impl Iterator<Item = (Source, &Grants)> {
        bundle_grants(&self.bundles, &self.by)
    }
}

fn bundle_grants<'a>(
    bundles: &'a BTreeMap<String, Bundle>,
    used_by: &'a BTreeMap<String, Arc<str>>,
) -> impl Iterator<Item = (Source, &'a Grants)> {
    bundles.iter().map(|(name, bundle)| {
        (Source { layer: used_by[name].clone(), bundle: Some(name.as_str().into()) }, &bundle.grants)
    })
}

fn entries<'a>(grants: impl Iterator<Item = (Source, &'a Grants)>, bundles: &BTreeMap<String, Bundle>) -> Vec<Entry> {
    let entries = grants.flat_map(|(source, grants)| {
        let origin = source.bundle.as_deref().and_then(|name| bundles.get(name)?.origin).unwrap_or(Origin::Untrusted);
        grants.network.rules().map(move |(list, rule)| Entry {
            rule: rule.clone(),
            list,
            source: source.clone(),
            origin,
        })
    });
    entries.collect()
}

fn lent(document: &Document) -> Vec<Lent> {
    let own = (document.grants.credentials.iter()).map(|(name, credential)| Lent {
        name: name.clone(),
        bundle: None,
        credential: credential.clone(),
    });
    let mut all: Vec<Lent> = own.collect();
    for (bundle, Bundle { grants, .. }) in &document.bundles {
        let mut alternatives: Vec<_> = grants.credentials.iter().collect();
        alternatives.sort_by_key(|(_, credential)| credential.rank);
        all.extend(alternatives.into_iter().map(|(name, credential)| Lent {
            name: format!("{bundle}/{name}"),
            bundle: Some(bundle.as_str().into()),
            credential: credential.clone(),
        }));
    }
    all
}
