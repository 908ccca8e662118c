//! Joins layers and their bundles into the one policy that a run is judged by.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;
use serde::Serialize;
use serde_json::{Value, json};

use crate::document::Join;
use crate::judge::{Entry, Index};
use crate::{Bundle, Digest, Document, Grants, Lent, List, Mistake, Mode, Origin, Verdict, credential};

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
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// Bundles that are left out.
    pub without: BTreeSet<String>,
}

/// An effective policy: one generation of a run.
#[derive(Debug)]
pub struct Policy {
    document: Document,
    digest: Digest,
    /// The layer that first asked for each bundle in use.
    used_by: BTreeMap<String, Arc<str>>,
    layers: Vec<Layer>,
    credentials: Vec<Lent>,
    pub(crate) index: Index,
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
        let mut document = Document::default();
        layers.iter().for_each(|layer| document.join(&layer.document));

        let defined = std::mem::take(&mut document.bundles);
        let mut mistakes = Vec::new();
        let mut used_by = BTreeMap::new();
        let mut wanted: Vec<(String, Arc<str>)> = (layers.iter().rev())
            .flat_map(|layer| layer.document.uses.iter().map(|name| (name.clone(), layer.name.clone())))
            .collect();
        while let Some((name, layer)) = wanted.pop() {
            if context.without.contains(&name) || used_by.contains_key(&name) {
                continue;
            }
            match defined.get(&name).cloned().map_or_else(|| catalogue(&name), Ok) {
                Ok(mut bundle) => {
                    wanted.extend(std::mem::take(&mut bundle.uses).into_iter().map(|inner| (inner, layer.clone())));
                    document.bundles.insert(name.clone(), Bundle { description: None, ..bundle });
                }
                Err(mistake) => mistakes.push(Mistake { what: format!("{layer}: {}", mistake.what), ..mistake }),
            }
            used_by.insert(name, layer);
        }
        document.uses = document.bundles.keys().cloned().collect();

        let credentials = lent(&document);
        mistakes.extend(credential::conflicts(&credentials));
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        let mut policy =
            Self { digest: document.digest(), document, used_by, layers, credentials, index: Index::default() };
        policy.index = Index::new(policy.entries());
        Ok(policy)
    }

    fn entries(&self) -> Vec<Entry> {
        let entries = self.grants().flat_map(|(source, grants)| {
            let bundle = source.bundle.as_deref().and_then(|name| self.document.bundles.get(name));
            let origin = bundle.and_then(|bundle| bundle.origin).unwrap_or(Origin::Untrusted);
            grants.network.rules().map(move |(list, rule)| Entry {
                rule: rule.clone(),
                list,
                source: source.clone(),
                origin,
            })
        });
        entries.collect()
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
        self.document.to_toml_with(&|keys, value| match keys {
            ["use"] => self.used_by.get(value.as_str()?).map(ToString::to_string),
            _ => found.get(&(keys.join("."), value.to_string())).map(ToString::to_string),
        })
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// What each bundle and then each layer grants.
    pub fn grants(&self) -> impl Iterator<Item = (Source, &Grants)> {
        let bundles = self.document.bundles.iter().map(|(name, bundle)| {
            (Source { layer: self.used_by[name].clone(), bundle: Some(name.as_str().into()) }, &bundle.grants)
        });
        bundles.chain(
            self.layers
                .iter()
                .map(|layer| (Source { layer: layer.name.clone(), bundle: None }, &layer.document.grants)),
        )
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
        self.document.grants.network.unlisted.unwrap_or(Verdict::Deny)
    }

    pub fn synthetic_range(&self) -> Ipv4Net {
        self.document.grants.network.synthetic_range.unwrap_or(Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15))
    }

    pub fn most_connections(&self) -> u32 {
        self.document.limits.connections.unwrap_or(4096)
    }

    pub fn most_connections_per_host(&self) -> u32 {
        self.document.limits.connections_per_host.unwrap_or(self.most_connections())
    }

    /// Where data can be written. `is_set` says whether a bundle's credential has a value.
    pub fn write_hosts(&self, is_set: impl Fn(&Lent) -> bool) -> BTreeSet<WriteHost> {
        let usable = || self.credentials.iter().filter(|lent| lent.bundle.is_none() || is_set(lent));
        let mut hosts = BTreeSet::new();
        for entry in self.rules().iter().filter(|entry| entry.list != List::Deny && entry.rule.can_write()) {
            let mut wholly_credentialed = false;
            for lent in usable().filter(|lent| lent.bundle.is_none() || lent.bundle == entry.source.bundle) {
                for to in lent.credential.to.iter().filter(|to| to.can_write() && to.overlaps(&entry.rule)) {
                    let same_hosts = to.host.covers(&entry.rule.host);
                    let host = if same_hosts { &entry.rule.host } else { &to.host };
                    hosts.insert(WriteHost { host: host.to_string(), credential: Some(lent.name.clone()) });
                    wholly_credentialed |= same_hosts;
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
