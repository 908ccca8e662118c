//! Learns which hosts a package manager's bundle means: the registry that this user's tool is set
//! up for. One policy then serves a team with different mirrors.

mod ask;
mod tools;

use std::path::Path;

use policy::{Bundle, Document, List, Rule, Target, UserError};

use crate::files::replace_file;
use crate::{Places, RegistryLookup, RunScope};

/// What a tool's settings and its registry say.
#[derive(Default)]
struct Found {
    /// Named by the user's own settings, so they may lie in a private network.
    registries: Vec<String>,
    /// Named by a registry's answer.
    downloads: Vec<String>,
    /// Paths below each registry that take a `POST` and change nothing.
    queries: &'static [&'static str],
    /// Why the registry could not be asked. Then nothing is stored, and the next run asks again.
    unanswered: Option<String>,
}

/// Fills in the hosts if `name` is a package manager's bundle, and returns what to tell the user.
pub(crate) fn learn(
    name: &str,
    bundle: &mut Bundle,
    places: &Places,
    learning: RegistryLookup,
    file: &Path,
) -> Result<Option<String>, UserError> {
    let Some(found) = tools::find(name, &RunScope::of_project(places), learning) else { return Ok(None) };
    let mut hosts = Vec::new();
    // A registry within a company's network keeps its files there too. One outside may not point in.
    let is_within = learning == RegistryLookup::Network
        && !found.downloads.is_empty()
        && found.registries.iter().all(|url| ask::is_private(url));
    let for_downloads = if is_within { List::AllowPrivate } else { List::Allow };
    for (list, urls, queries) in
        [(List::AllowPrivate, &found.registries, found.queries), (for_downloads, &found.downloads, &[])]
    {
        for (host, path) in urls.iter().filter_map(|url| place_of(url)) {
            let queries = queries.iter().map(|query| format!("POST {host}{path}/{query}"));
            let reads = (!hosts.contains(&host)).then(|| format!("GET,HEAD {host}"));
            let rules =
                reads.into_iter().chain(queries).filter_map(|rule| Rule::parse(&rule, list, &mut Vec::new()).ok());
            bundle.grants.network.list_mut(list).extend(rules);
            hosts.extend(Some(host).filter(|host| !hosts.contains(host)));
        }
    }
    if hosts.is_empty() {
        return Ok(Some(format!(
            "cannot tell which registry the bundle `{name}` means here, so it allows no host\n    \
             hint: run once with `--dry-run`, then `doorward policy suggest last` prints the rules"
        )));
    }
    let hosts = hosts.join(", ");
    match (learning, found.unanswered) {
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

/// `HOST:PORT` of a web URL, without any login, and its path without a final slash.
fn place_of(url: &str) -> Option<(String, String)> {
    let target = Target::parse(url.starts_with("http").then_some(url)?).ok()?;
    Some((target.host.ok()?.with_port(target.port), target.path?.trim_end_matches('/').to_owned()))
}

/// The web URLs in a tool's output or a file.
fn urls_in(text: &str) -> Vec<String> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'`<>(),|".contains(c));
    words.filter_map(|word| Some(word[word.find("https://").or(word.find("http://"))?..].to_owned())).collect()
}
