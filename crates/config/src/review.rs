//! What is asked of one policy file before it counts: whether it is valid, and what it changes.

use std::collections::BTreeMap;

use policy::{Bundle, Change, Context, Difference, Document, Layer, Policy, UserError, compare_documents};

use crate::{Catalogue, LoadError, Places, RegistryLookup, load_file};

/// The bundles that the machine's and the user's policies define.
pub fn shared_bundles(places: &Places) -> BTreeMap<String, Bundle> {
    let files = [Places::machine_policy(), places.user_policy()];
    files.iter().filter_map(|file| load_file(file).ok()).flat_map(|loaded| loaded.document.bundles).collect()
}

/// Finds the bundles that a file can use without defining them.
pub fn bundles_beside(places: &Places, lookup: RegistryLookup) -> impl FnMut(&str) -> Result<Bundle, UserError> {
    let (shared, mut catalogue) = (shared_bundles(places), Catalogue::new(places, lookup));
    move |name| shared.get(name).cloned().map_or_else(|| catalogue.bundle(name), Ok)
}

/// Finds what only shows once the bundles are in, for each `[[when]]` too. `check` may object to each.
pub fn validate<T>(
    name: &str,
    document: &Document,
    places: &Places,
    check: impl Fn(&Policy) -> Result<T, UserError>,
) -> Result<(), LoadError> {
    let mut bundles = bundles_beside(places, RegistryLookup::None);
    for labels in std::iter::once(BTreeMap::new()).chain(document.when.iter().map(|when| when.labels.clone())) {
        let layers = vec![Layer { name: name.into(), document: document.clone() }];
        check(&Policy::compile(layers, &Context { labels, ..Context::default() }, &mut bundles)?)?;
    }
    Ok(())
}

/// Takes each as the only layer.
pub fn difference(old: &Document, new: &Document, places: &Places) -> Result<Difference, LoadError> {
    Ok(compare_documents(old, new, &places.context(), bundles_beside(places, RegistryLookup::Local))?)
}

/// The same, but a refusal that is lifted is wider and a new one narrower, since another layer may allow what it refuses.
pub fn difference_among_layers(old: &Document, new: &Document, places: &Places) -> Result<Difference, LoadError> {
    let mut difference = difference(old, new, places)?;
    difference.wider.extend(policy::lifted(old, new));
    let is_new = |it: &Change| {
        it.section == "network" && difference.narrower.iter().all(|known| !known.example.contains(&it.example))
    };
    let imposed = Vec::from_iter(policy::lifted(new, old).into_iter().filter(is_new));
    let detail = "now refused or asked about, even where another layer allows it";
    difference.narrower.extend(imposed.into_iter().map(|change| Change { detail: detail.into(), ..change }));
    Ok(difference)
}
