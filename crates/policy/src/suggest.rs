//! The narrowest rules that let through what some runs did.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::git::is_ref_name;
use crate::{
    AddressClass, Bundle, Case, Context, Document, Floor, Host, Layer, List, Policy, PushRule, RefUpdate, Repo, Rule,
    Target, UserError, Verdict,
};

/// Where the known agents report on their own use: a host with all below it, and how the path begins.
const TELEMETRY: &[(&str, &str)] = &[
    ("api.anthropic.com", "/api/event_logging/"),
    ("api.anthropic.com", "/api/eval/"),
    ("statsig.anthropic.com", ""),
    ("http-intake.logs.us5.datadoghq.com", ""),
    ("ab.chatgpt.com", ""),
    ("chatgpt.com", "/backend-api/codex/analytics"),
    ("play.googleapis.com", ""),
    ("copilot-telemetry.githubusercontent.com", ""),
    ("githubcopilot.com", "/telemetry"),
];

/// With more paths than this for one method, a rule names their common folder.
const MAX_PATHS: usize = 8;

/// A request, or a connection whose requests were not seen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub host: Host,
    pub port: u16,
    pub request: Option<(String, String)>,
    pub address: Option<IpAddr>,
}

impl Need {
    pub fn case(&self) -> Case {
        let (method, path) = self.request.clone().unzip();
        let resolved = self.address.filter(|_| matches!(self.host, Host::Name(_)));
        Case {
            method,
            target: Target { host: Ok(self.host.clone()), port: self.port, secure: self.port != 80, path },
            resolved,
            refs: Vec::new(),
        }
    }

    pub fn is_named_by(&self, rule: &Rule) -> bool {
        let fits = |(method, path): &(String, String)| rule.matches_request(method, true, path.as_bytes());
        rule.reaches(&self.host, self.port) && self.request.as_ref().map_or(!rule.is_request_rule(), fits)
    }

    /// An agent works without that, so it is never offered.
    pub fn is_telemetry(&self) -> bool {
        let (host, path) = (format!(".{}", self.host), self.request.as_ref().map_or("", |(_, path)| path));
        let is_below = |domain: &str| host.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'));
        TELEMETRY.iter().any(|(domain, start)| is_below(domain) && path.starts_with(start))
    }

    /// Whether `[git]` alone allows it.
    pub fn is_named_in(&self, git: &crate::Git) -> bool {
        git.rules().iter().any(|rule| self.is_named_by(rule))
    }

    /// Only a tunnel is sure to pass whatever was said in a tunnel.
    fn is_met_by(&self, policy: &Policy, floor: &Floor) -> bool {
        let decision = self.case().judge(policy, floor);
        decision.verdict == Verdict::Allow && (self.request.is_some() || !decision.inspect)
    }
}

impl std::fmt::Display for Need {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (place, scheme) = (self.host.with_port(self.port), if self.port == 80 { "http" } else { "https" });
        match &self.request {
            Some((method, path)) => write!(f, "{method} {scheme}://{place}{path}"),
            None => f.write_str(&place),
        }
    }
}

/// The policy that uses just this bundle, with its name.
pub fn bundle_alone(name: &str, find: impl FnMut(&str) -> Result<Bundle, UserError>) -> Option<(String, Policy)> {
    let layer = Layer { name: "".into(), document: Document { uses: [name.into()].into(), ..Document::default() } };
    Some((name.into(), Policy::compile(vec![layer], &Context::default(), find).ok()?))
}

/// The narrowest of `bundles` that meets `need`. Of a refused connection, only its host is known.
pub fn fitting_bundle<'b>(need: &Need, bundles: &'b [(String, Policy)]) -> Option<&'b (String, Policy)> {
    let fits = |(_, bundle): &&(String, Policy)| {
        let mut allowing = bundle.rules().iter().filter(|entry| entry.list < List::Ask);
        allowing.any(|entry| entry.rule.reaches(&need.host, need.port))
            && (need.request.is_none() || need.is_met_by(bundle, &Floor::default()))
    };
    bundles.iter().filter(fits).min_by_key(|(_, bundle)| breadth(bundle))
}

/// Orders bundles by how much they allow. The rules that one adds for `git.push` are not among its own.
fn breadth(bundle: &Policy) -> (usize, usize, usize) {
    let for_pushes = bundle.document().bundles.values().map(|it| it.git.allow.len()).sum();
    (bundle.write_hosts(|_| false).len(), for_pushes, bundle.rules().len())
}

/// `bundles` are the candidates, each compiled alone. The one that meets the most needs goes first,
/// and among equals the one that can write to the fewest hosts.
pub fn suggest(mut needs: BTreeSet<Need>, bundles: &[(String, Policy)], floor: &Floor) -> Document {
    let mut document = Document::default();
    loop {
        let fit = |(_, bundle): &&(String, Policy)| {
            let met = needs.iter().filter(|need| need.is_met_by(bundle, floor)).count();
            (met, std::cmp::Reverse(breadth(bundle)))
        };
        let Some((name, bundle)) = bundles.iter().max_by_key(fit).filter(|best| fit(best).0 > 0) else { break };
        needs.retain(|need| !need.is_met_by(bundle, floor));
        document.uses.insert(name.clone());
    }
    let mut by_place: BTreeMap<(&Host, u16), Vec<&Need>> = BTreeMap::new();
    needs.iter().for_each(|need| by_place.entry((&need.host, need.port)).or_default().push(need));
    for ((host, port), needs) in by_place {
        let is_private = |need: &&Need| {
            !host.is_loopback()
                && need.case().resolved.is_some_and(|address| floor.space(address) == AddressClass::Private)
        };
        let list = if needs.iter().any(is_private) { List::AllowPrivate } else { List::Allow };
        let place = host.with_port(port);
        let rules = |texts: Vec<String>| {
            texts.iter().map(|text| Rule::parse(text, list, &mut Vec::new()).ok()).collect::<Option<BTreeSet<_>>>()
        };
        let meet_all = |rules: &BTreeSet<Rule>| {
            let mut document = Document::default();
            document.grants.network.list_mut(list).clone_from(rules);
            let policy = Policy::compile(vec![Layer { name: "".into(), document }], &Context::default(), |_| {
                Ok(Default::default())
            });
            policy.is_ok_and(|policy| needs.iter().all(|need| need.is_met_by(&policy, floor)))
        };
        let attempts =
            [request_rules(&place, &needs, true), request_rules(&place, &needs, false), Some(vec![place.clone()])];
        let narrowest = attempts.into_iter().flatten().filter_map(rules).find(meet_all);
        document.grants.network.list_mut(list).extend(narrowest.unwrap_or_default());
    }
    document
}

/// The entries of `git.push` that allow just these pushes, each a repository with its refs.
pub fn suggest_pushes<'a>(pushes: impl Iterator<Item = (&'a str, &'a RefUpdate)>) -> BTreeSet<PushRule> {
    let mut rules = BTreeMap::new();
    // What the run chose must not become a wildcard or an exclusion.
    for (repo, update) in pushes.filter(|(repo, update)| !repo.contains('*') && is_ref_name(&update.name)) {
        let (Ok(repo), Some((kind, name))) =
            (Repo::parse(repo), update.name.strip_prefix("refs/").and_then(|it| it.split_once('/')))
        else {
            continue;
        };
        if ["heads", "tags"].contains(&kind) && !name.starts_with('!') && !name.starts_with("refs/") {
            let delete = update.is_deletion();
            let rule = rules.entry((repo.clone(), delete)).or_insert(PushRule { delete, ..PushRule::of(repo) });
            if kind == "tags" { &mut rule.tags } else { &mut rule.branches }.insert(name.to_owned());
        }
    }
    rules.into_values().collect()
}

/// `None` if one of the needs is a tunnel.
fn request_rules(place: &str, needs: &[&Need], with_paths: bool) -> Option<Vec<String>> {
    let mut by_method: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for need in needs {
        let (method, path) = need.request.as_ref()?;
        by_method.entry(method).or_default().insert(path);
    }
    let mut rules = Vec::new();
    for (method, paths) in by_method {
        if with_paths && paths.len() <= MAX_PATHS && paths.iter().all(|path| path.starts_with('/')) {
            rules.extend(paths.iter().map(|path| format!("{method} {place}{}", with_single_stars(path))));
            continue;
        }
        let first = paths.first()?;
        let shared = |folder: &&str| !folder.contains('*') && paths.iter().all(|path| path.starts_with(*folder));
        let folder = first.rmatch_indices('/').map(|(slash, _)| &first[..=slash]).find(shared).filter(|_| with_paths);
        rules.push(format!("{method} {place}{}**", folder.unwrap_or("/")));
    }
    Some(rules)
}

/// No pattern matches only a star. One star comes closest, since it stays within its segment.
fn with_single_stars(path: &str) -> String {
    let mut letters = Vec::from_iter(path.replace("%2a", "*").replace("%2A", "*").chars());
    letters.dedup_by(|one, other| (*one, *other) == ('*', '*'));
    String::from_iter(letters)
}
