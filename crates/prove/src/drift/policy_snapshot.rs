//! An effective policy, kept so that its meaning can be compared later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use config::{Effective, LoadError, Places, RegistryLookup, Role, Sources};
use policy::{Ceiling, Context, Document, Layer, Policy};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(PartialEq, Serialize, Deserialize)]
pub struct PolicySnapshot {
    /// The layers joined, with their bundles written out.
    document: Value,
    ceilings: Vec<Value>,
    /// Those by which the ceilings select. Without a ceiling they do not matter, and are not kept.
    labels: BTreeMap<String, String>,
    /// Where it came from, in words that are the same on every machine.
    pub(super) layers: BTreeSet<String>,
}

impl PolicySnapshot {
    pub fn of(effective: &Effective, sources: &Sources, places: &Places) -> Self {
        let (mut layers, mut ceilings) = (BTreeSet::new(), Vec::new());
        for (file, document) in effective.files.iter().filter_map(|file| Some((file, file.document()?))) {
            layers.insert(match file.role {
                Role::Ceiling => format!("the ceiling {}", places.shown(&file.path)),
                _ if file.path == places.user_policy() => "your own policy.toml".into(),
                _ if file.path == places.kept_policy() => "the rules that `doorward allow` keeps".into(),
                _ => places.shown(&file.path),
            });
            ceilings.extend((file.role == Role::Ceiling).then(|| document.as_stated()));
        }
        layers.extend((sources.flags != Document::default()).then(|| "policy flags".into()));
        layers.extend(effective.policy.revoked_bundles().map(|name| format!("the revocation of {name}")));
        let labels = if ceilings.is_empty() { BTreeMap::new() } else { sources.labels.clone() };
        Self { document: json!(effective.policy.document().normal()), ceilings, labels, layers }
    }

    fn compile(&self, places: &Places) -> Result<Policy> {
        let layer = |name: &str, document: &Value| {
            let loaded =
                policy::load(name, document.to_string().as_bytes()).map_err(|problems| anyhow!("{problems}"))?;
            anyhow::Ok(Layer { name: name.into(), document: loaded.document })
        };
        let mut bundles = config::bundles_beside(places, RegistryLookup::Local);
        let mut context = Context { labels: self.labels.clone(), ..places.context() };
        for ceiling in &self.ceilings {
            let ceiling =
                Ceiling::compile(layer("a ceiling", ceiling)?, &context, &mut bundles).map_err(LoadError::from)?;
            context.ceilings.push(Arc::new(ceiling));
        }
        Ok(Policy::compile(vec![layer("the policy", &self.document)?], &context, bundles).map_err(LoadError::from)?)
    }

    /// A line for each thing that `today` allows and this does not, and the other way round.
    pub(super) fn changes(&self, today: &Self, places: &Places) -> Vec<String> {
        if self == today {
            return Vec::new();
        }
        let difference = match self.compile(places).and_then(|then| Ok((then, today.compile(places)?))) {
            Ok((then, today)) => policy::compare(&then, &today, &places.context()),
            Err(error) => return vec![format!("policy: it cannot be compared with the snapshot's: {error}")],
        };
        let changes = [("wider", difference.wider), ("narrower", difference.narrower)].into_iter();
        let lines = changes.flat_map(|(way, changes)| {
            changes
                .into_iter()
                .map(move |it| format!("policy is {way} in {}: {} ({})", it.section, it.example, it.detail))
        });
        lines.collect()
    }
}
