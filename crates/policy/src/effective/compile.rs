//! Joins layers and their bundles, under the ceilings, into an effective policy.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::policy::bundle_grants;
use super::{Ceiling, Context, MACHINE_LABELS, Policy};
use crate::judge::{Entry, Index};
use crate::section::Join;
use crate::{
    Bundle, Document, Grants, Layer, List, Mode, NamedCredential, Origin, PUSHED, Requirement, SecretSource, Signal,
    Source, UserError, credential,
};

impl Policy {
    /// `catalogue` gives the bundles that no layer defines.
    pub fn compile(
        layers: Vec<Layer>,
        context: &Context,
        mut catalogue: impl FnMut(&str) -> Result<Bundle, UserError>,
    ) -> Result<Self, Vec<UserError>> {
        let mut selected = Vec::new();
        for layer in layers {
            selected.extend(layer.selected(&context.labels).map_err(|error| vec![error])?);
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
        let signals = document.tool_posture_layer().map_err(|error| vec![error])?;
        for implied in document.server_secrets_layer().into_iter().chain(signals) {
            document.join(&implied.document);
            layers.push(implied);
        }
        let may_push = |repo: &_| context.ceilings.iter().all(|ceiling| ceiling.policy.may_push_to(repo));
        used.bundles.values_mut().for_each(|it| it.grants.network.allow.extend(it.git.rules(&document.git, may_push)));
        let mut all = entries(used.grants().chain(layers.iter().map(Layer::grants)), &used.bundles);
        all.extend(layers.iter().flat_map(Layer::entries_for_git));
        let index = Index::new(all);
        (document.uses, document.bundles) = (used.bundles.keys().cloned().collect(), used.bundles);

        let credentials = lent(&document);
        let conflicts = credential::conflicts(&credentials);
        if !conflicts.is_empty() {
            return Err(conflicts);
        }
        let revoked = Index::new(entries(revoked.grants(), &revoked.bundles));
        let (digest, ceilings) = (OnceLock::new(), context.ceilings.clone());
        let is_pushed = layers.iter().any(|layer| &*layer.name == PUSHED);
        let own_private_rules = is_pushed.then(|| own_private_rules(&index.entries));
        Ok(Self {
            document,
            digest,
            used_by: used.by,
            layers,
            credentials,
            index,
            revoked,
            own_private_rules,
            ceilings,
            cuts,
        })
    }
}

impl Ceiling {
    pub fn compile(
        layer: Layer,
        context: &Context,
        catalogue: impl FnMut(&str) -> Result<Bundle, UserError>,
    ) -> Result<Self, Vec<UserError>> {
        let (name, written) = (layer.name.clone(), &layer.document);
        let can_be_chosen = |key: &&String| !context.labels_are_given && !MACHINE_LABELS.contains(&key.as_str());
        if let Some(key) = written.when.iter().flat_map(|when| when.labels.keys()).find(can_be_chosen) {
            let what =
                format!("{name}: a ceiling cannot select on the label `{key}`, which whoever starts a run can choose");
            return Err(vec![UserError::new(what, "select on `user` or `host`")]);
        }
        // What it grants under some labels only is thereby refused to the others.
        let parts = || std::iter::once(written).chain(written.when.iter().map(|when| &when.document));
        let mut bounds: Vec<_> = parts().flat_map(|part| part.stated.iter().copied()).collect();
        bounds.extend(parts().any(|part| !part.uses.is_empty()).then_some("allow"));
        bounds.sort_unstable();
        bounds.dedup();
        let context = Context { labels: context.labels.clone(), ..Context::default() };
        Ok(Self { name, policy: Policy::compile(vec![layer], &context, catalogue)?, bounds })
    }
}

impl Layer {
    fn entries_for_git(&self) -> impl Iterator<Item = Entry> {
        let entry = |rule| Entry { rule, list: List::Allow, source: self.grants().0, origin: Origin::Untrusted };
        self.document.git.rules().into_iter().map(entry)
    }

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
        mut find: impl FnMut(&str) -> Result<Bundle, UserError>,
    ) -> Result<Self, Vec<UserError>> {
        let (mut used, mut errors) = (Self::default(), Vec::new());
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
                Err(error) => errors.push(UserError { what: format!("{layer}: {}", error.what), ..error }),
            }
            used.by.insert(name, layer);
        }
        if errors.is_empty() { Ok(used) } else { Err(errors) }
    }

    fn grants(&self) -> impl Iterator<Item = (Source, &Grants)> {
        bundle_grants(&self.bundles, &self.by)
    }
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

fn lent(document: &Document) -> Vec<NamedCredential> {
    let own = (document.grants.credentials.iter()).map(|(name, credential)| NamedCredential {
        name: name.clone(),
        bundle: None,
        credential: credential.clone(),
    });
    let mut all: Vec<NamedCredential> = own.collect();
    for (bundle, Bundle { grants, .. }) in &document.bundles {
        let mut alternatives: Vec<_> = grants.credentials.iter().collect();
        alternatives.sort_by_key(|(_, credential)| credential.rank);
        all.extend(alternatives.into_iter().map(|(name, credential)| NamedCredential {
            name: format!("{bundle}/{name}"),
            bundle: Some(bundle.as_str().into()),
            credential: credential.clone(),
        }));
    }
    all
}

impl Document {
    /// A layer that adds the signals which only some tools need. When one fails, nothing else is refused.
    fn tool_posture_layer(&self) -> Result<Option<Layer>, UserError> {
        let mut document = Self::default();
        for &signal in self.tools.posture.iter().flat_map(|needed| &needed.signals) {
            match signal {
                _ if self.posture.require.iter().any(|required| required.signal == signal) => {}
                Signal::User | Signal::MachineId | Signal::Hours | Signal::Command | Signal::Url => {
                    let what =
                        format!("`tools.posture` needs the signal `{signal}`, and nothing says what that must be");
                    return Err(UserError::new(what, "add it to `posture.require`, with `on_failure = \"warn\"`"));
                }
                _ => drop(document.posture.require.insert(Requirement::of(signal))),
            }
        }
        Ok((!document.posture.require.is_empty()).then(|| Layer { name: "`tools.posture`".into(), document }))
    }

    /// A layer that hides the files of its servers' credentials.
    fn server_secrets_layer(&self) -> Option<Layer> {
        let mut document = Self::default();
        document.grants.files.hide.extend(self.sources_of_servers().filter_map(|source| match source {
            SecretSource::File(path) => Some(path.clone()),
            _ => None,
        }));
        (document != Self::default()).then(|| Layer { name: "the servers' credentials".into(), document })
    }
}

/// The rules by which the daemon's own layers open private space.
fn own_private_rules(entries: &[Entry]) -> Index {
    let opens = |entry: &&Entry| entry.list != List::Deny && entry.opens_private_space();
    Index::new(entries.iter().filter(|entry| &*entry.source.layer != PUSHED).filter(opens).cloned().collect())
}
