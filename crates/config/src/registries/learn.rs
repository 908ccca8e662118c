//! Fills in a package manager's bundle, and stores it.

use std::path::Path;

use policy::{Bundle, Document, List, Rule, UserError};

use super::urls::host_and_path;
use super::{package_managers, query};
use crate::files::replace_file;
use crate::{Places, RunScope};

/// How far to go to learn a package manager's hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegistryLookup {
    /// Use only what was stored.
    None,
    /// Read local settings, and keep nothing.
    Local,
    /// Ask the registry too, and store the bundle.
    Network,
}

/// Bundles that were learned before runs had homes of their own hold these grants. Programs outside run what is there.
pub(crate) fn drop_grants_of_caches(name: &str, bundle: &mut Bundle) {
    let folders: &[&str] = match name {
        "npm" => &["_cacache", "_logs", "_npx"],
        "pypi" => &["pip", "uv"],
        "cargo" => &["registry", "git"],
        "go" => &["pkg", "go-build"],
        "maven" => &["repository"],
        _ => return,
    };
    let caches = [
        "${npm_config_cache:-~/.npm}",
        "${XDG_CACHE_HOME:-~/.cache}",
        "${CARGO_HOME:-~/.cargo}",
        "${GOPATH:-~/go}",
        "~/.m2",
    ];
    let was_built_in = |(cache, folder): (&str, &str)| caches.contains(&cache) && folders.contains(&folder);
    bundle.grants.files.write.retain(|path| !path.rsplit_once('/').is_some_and(was_built_in));
}

/// Fills in the hosts if `name` is a package manager's bundle, and returns what to tell the user.
pub(crate) fn learn(
    name: &str,
    bundle: &mut Bundle,
    places: &Places,
    lookup: RegistryLookup,
    file: &Path,
) -> Result<Option<String>, UserError> {
    let online = lookup == RegistryLookup::Network;
    let Some(found) = package_managers::find(name, &RunScope::of_project(places), online) else { return Ok(None) };
    let mut hosts = Vec::new();
    // A registry within a company's network keeps its files there too. One outside may not point in.
    let is_within = online && !found.downloads.is_empty() && found.registries.iter().all(|url| query::is_private(url));
    let for_downloads = if is_within { List::AllowPrivate } else { List::Allow };
    for (list, urls, queries) in
        [(List::AllowPrivate, &found.registries, found.queries), (for_downloads, &found.downloads, &[])]
    {
        for (host, path) in urls.iter().filter_map(|url| host_and_path(url)) {
            let queries = queries.iter().map(|query| format!("POST {host}{path}/{query}"));
            let reads = (!hosts.contains(&host)).then(|| format!("GET,HEAD {host}"));
            let rules =
                reads.into_iter().chain(queries).filter_map(|rule| Rule::parse(&rule, list, &mut Vec::new()).ok());
            bundle.grants.network.list_mut(list).extend(rules);
            hosts.extend(Some(host).filter(|host| !hosts.contains(host)));
        }
    }
    for (host, path) in found.buckets.iter().filter_map(|url| host_and_path(url)).filter(|(it, _)| !hosts.contains(it))
    {
        let rule = format!("GET,HEAD {host}/{}/**", path.split('/').nth(1).unwrap_or_default());
        bundle.grants.network.allow.extend(Rule::parse(&rule, List::Allow, &mut Vec::new()).ok());
    }
    bundle.grants.env.set.extend(found.variables);
    if hosts.is_empty() {
        return Ok(Some(format!(
            "cannot tell which registry the bundle `{name}` means here, so it allows no host\n    \
             hint: run once with `--dry-run`, then `doorward policy suggest last` prints the rules"
        )));
    }
    let hosts = hosts.join(", ");
    match (lookup, found.unanswered) {
        (RegistryLookup::None | RegistryLookup::Local, _) => Ok(None),
        (RegistryLookup::Network, Some(why)) => {
            Ok(Some(format!("the bundle `{name}` means {hosts}, but downloads may need another host: {why}")))
        }
        (RegistryLookup::Network, None) => {
            let document = Document { bundles: [(name.to_owned(), bundle.clone())].into(), ..Document::default() };
            let text = format!(
                "# Learned from this machine's settings. Edit it, or delete it to have it learned again.\n{}",
                document.to_toml()
            );
            replace_file(file, text.as_bytes())?;
            Ok(Some(format!("the bundle `{name}` means {hosts} here; stored in {}", places.shown(file))))
        }
    }
}
