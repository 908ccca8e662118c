//! The keys of `[git]`: which repositories a run may fetch, and which of their refs it may push.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::path::PathPattern;
use crate::pattern::label_matches;
use crate::section::{Join, is_default, section};
use crate::{Host, List, RefUpdate, Rule, Target, UserError};

/// Hosts at which a repository's path reads the same in any letter case.
const CASELESS_HOSTS: [&str; 2] = ["github.com", "gitlab.com"];

/// The requests that git and LFS make, below a repository's URL.
const TO_FETCH: &[(&str, &str)] = &[
    ("GET", "info/refs"),
    ("POST", "git-upload-pack"),
    ("POST", "info/lfs/objects/batch"),
    ("GET", "info/lfs/**"),
    ("GET", "gitlab-lfs/**"),
];
const TO_PUSH: &[(&str, &str)] =
    &[("POST", "git-receive-pack"), ("POST,PUT", "info/lfs/**"), ("POST,PUT", "gitlab-lfs/**")];

section!(Git {
    /// Repositories that the run may clone and fetch, as `HOST[:PORT]/PATH`.
    fetch: BTreeSet<Repo>,
    /// What the run may push. Once it is given, every other push is refused.
    push: PushRules,
});

section!(BundleGit {
    /// The host whose repositories in `[git]` this bundle serves, with its credentials.
    host: Option<String>,
    /// Rules for each repository in `git.push`. `{repo}` is its path, and `{project}` that with `%2F` for `/`.
    allow: BTreeSet<String>,
});

/// `None` while no layer gives it, and then it bounds nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct PushRules(pub Option<BTreeSet<PushRule>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct PushRule {
    /// As `HOST[:PORT]/PATH`.
    pub repo: Repo,
    /// `*` is any text, and `!` before a pattern leaves its branches out.
    #[serde(skip_serializing_if = "is_default")]
    pub branches: BTreeSet<String>,
    /// The same for tags.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: BTreeSet<String>,
    /// Whether they may be deleted too.
    #[serde(skip_serializing_if = "is_default")]
    pub delete: bool,
    /// Whether a person must approve each push.
    #[serde(skip_serializing_if = "is_default")]
    pub ask: bool,
}

/// One repository, or with wildcards in its path several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, serde_with::SerializeDisplay)]
#[schemars(with = "String")]
pub struct Repo {
    pub host: Host,
    pub port: u16,
    /// Without a slash at either end, and without `.git`.
    pub path: String,
    pattern: PathPattern,
}

/// What a request to a repository could change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitWrite {
    Push,
    /// Its body says whether it asks to upload.
    LfsBatch,
    Lfs,
}

impl Join for PushRules {
    fn join(&mut self, later: &Self) {
        later.0.iter().for_each(|rules| self.0.get_or_insert_default().join(rules));
    }
}

impl Git {
    pub fn push_rules(&self) -> impl Iterator<Item = &PushRule> {
        self.push.0.iter().flatten()
    }

    /// Each with whether it may be pushed to.
    pub fn repos(&self) -> impl Iterator<Item = (&Repo, bool)> {
        self.fetch.iter().map(|repo| (repo, false)).chain(self.push_rules().map(|rule| (&rule.repo, true)))
    }

    /// The requests that it allows.
    pub(crate) fn rules(&self) -> BTreeSet<Rule> {
        self.repos().flat_map(|(repo, pushes)| repo.rules(pushes)).collect()
    }
}

impl BundleGit {
    pub(crate) fn fill(template: &str, path: &str) -> Result<Vec<Rule>, UserError> {
        // Across segments, a wildcard would match other routes of the API.
        let path = path.replace("**", "*");
        let project = path.replace('/', "%2F");
        // GitLab's own clients escape the dots too.
        let texts = [project.replace('.', "%2E"), project]
            .map(|it| template.replace("{repo}", &path).replace("{project}", &it));
        texts.iter().map(|text| Rule::parse(text, List::Allow, &mut Vec::new())).collect()
    }

    /// What the bundle allows for the repositories that `git` names on its host.
    pub(crate) fn rules(&self, git: &Git, may_push: impl Fn(&Repo) -> bool) -> BTreeSet<Rule> {
        let mut rules = BTreeSet::new();
        for (repo, pushes) in git.repos().filter(|(repo, _)| self.host.as_ref() == Some(&repo.place())) {
            rules.extend(repo.rules(pushes));
            for template in self.allow.iter().filter(|_| pushes && may_push(repo)) {
                rules.extend(repo.spellings().iter().flat_map(|path| Self::fill(template, path)).flatten());
            }
        }
        rules
    }
}

impl Repo {
    pub fn parse(text: &str) -> Result<Self, UserError> {
        let wrong = || {
            UserError::new(format!("`{text}` is not a repository"), "write `HOST/PATH`, such as `github.com/acme/app`")
        };
        let text = text.trim();
        let place = text.strip_prefix("https://").unwrap_or(text);
        if place.contains("://") || place.contains(['@', '?', '#', '\\']) || place.contains(char::is_whitespace) {
            return Err(wrong());
        }
        let Ok(Target { host: Ok(host), port, path: Some(path), .. }) = Target::parse(place) else {
            return Err(wrong());
        };
        let path = path.trim_matches('/').trim_end_matches(".git").trim_end_matches('/').to_owned();
        if path.is_empty() {
            return Err(wrong());
        }
        let pattern = if is_caseless(&host) { path.to_ascii_lowercase() } else { path.clone() };
        let repo = Self { pattern: PathPattern::parse(&format!("/{pattern}"))?, host, port, path };
        repo.rule("POST", &format!("{}.git/info/lfs/objects/batch", repo.path)).map(|_| repo)
    }

    /// `HOST`, or `HOST:PORT` if that is not 443.
    pub fn place(&self) -> String {
        let place = self.host.with_port(self.port);
        place.strip_suffix(":443").unwrap_or(&place).to_owned()
    }

    fn spellings(&self) -> BTreeSet<String> {
        [self.path.clone()].into_iter().chain(is_caseless(&self.host).then(|| self.path.to_ascii_lowercase())).collect()
    }

    fn rule(&self, methods: &str, path: &str) -> Result<Rule, UserError> {
        // Digits after an address would read as the length of a block.
        let path = path.strip_prefix(|first: char| first.is_ascii_digit()).map_or(path.into(), |_| format!("%3{path}"));
        Rule::parse(&format!("{methods} {}/{path}", self.host.with_port(self.port)), List::Allow, &mut Vec::new())
    }

    fn rules(&self, pushes: bool) -> Vec<Rule> {
        let paths = self.spellings().into_iter().flat_map(|path| [format!("{path}.git"), path]);
        let below = |path: String| {
            let requests = TO_FETCH.iter().chain(TO_PUSH.iter().filter(|_| pushes));
            Vec::from_iter(requests.flat_map(|(methods, rest)| self.rule(methods, &format!("{path}/{rest}"))))
        };
        paths.flat_map(below).collect()
    }

    /// `path` is one reading of a URL's path, up to the end of the repository's name.
    pub(crate) fn matches(&self, host: &Host, port: u16, path: &[u8]) -> bool {
        let path = if is_caseless(host) { path.to_ascii_lowercase() } else { path.to_vec() };
        (&self.host, self.port) == (host, port) && self.pattern.matches(path.strip_suffix(b".git").unwrap_or(&path))
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|repo| repo.rule("POST", &repo.pattern.to_string()[1..]).ok());
        ours.zip(theirs).is_some_and(|(ours, theirs)| ours.covers(&theirs))
    }
}

fn is_caseless(host: &Host) -> bool {
    matches!(host, Host::Name(name) if CASELESS_HOSTS.contains(&name.as_str()))
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.place(), self.path)
    }
}

impl PushRule {
    pub fn of(repo: Repo) -> Self {
        Self { repo, branches: BTreeSet::new(), tags: BTreeSet::new(), delete: false, ask: false }
    }

    /// The patterns that bear on a ref, and its name without `refs/heads/` or `refs/tags/`.
    fn patterns_for<'a>(&self, name: &'a str) -> Option<(&BTreeSet<String>, &'a str)> {
        let branch = name.strip_prefix("refs/heads/").map(|branch| (&self.branches, branch));
        branch.or_else(|| Some((&self.tags, name.strip_prefix("refs/tags/")?)))
    }

    /// In any letter case, since some servers keep refs on a file system that has none.
    pub fn leaves_out(&self, update: &RefUpdate) -> bool {
        self.patterns_for(&update.name).is_some_and(|(patterns, name)| {
            exclusions(patterns).any(|pattern| label_matches(&pattern.to_lowercase(), &name.to_lowercase()))
        })
    }

    pub(crate) fn allows(&self, update: &RefUpdate) -> bool {
        let is_named = |(patterns, name)| inclusions(patterns).any(|pattern| label_matches(pattern, name));
        is_ref_name(&update.name)
            && (self.delete || !update.is_deletion())
            && self.patterns_for(&update.name).is_some_and(is_named)
            && !self.leaves_out(update)
    }
}

pub(crate) fn inclusions(patterns: &BTreeSet<String>) -> impl Iterator<Item = &str> {
    patterns.iter().map(String::as_str).filter(|pattern| !pattern.starts_with('!'))
}

pub(crate) fn exclusions(patterns: &BTreeSet<String>) -> impl Iterator<Item = &str> {
    patterns.iter().filter_map(|pattern| pattern.strip_prefix('!'))
}

/// As `git check-ref-format` has it. A server that is laxer could read `agent/../main` as `main`.
pub(crate) fn is_ref_name(name: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.split('/').all(is_part)
        && !name.ends_with('.')
        && !["..", "@{"].iter().any(|mark| name.contains(mark))
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\\u{fffd}".contains(c))
}

impl GitWrite {
    /// For one reading of a path, with the part that names the repository. Some servers route in any letter case.
    pub(crate) fn in_reading(reading: &[u8]) -> Option<(Self, &[u8])> {
        let lower = reading.to_ascii_lowercase();
        let lower = &lower[..lower.iter().rposition(|&byte| byte != b'/')? + 1];
        let before = |ending: &[u8]| lower.strip_suffix(ending).map(|repo| &reading[..repo.len()]);
        let holding = |mark: &[u8]| lower.windows(mark.len()).position(|it| it == mark).map(|at| &reading[..at]);
        (before(b"/git-receive-pack").map(|repo| (Self::Push, repo)))
            .or_else(|| before(b"/info/lfs/objects/batch").map(|repo| (Self::LfsBatch, repo)))
            .or_else(|| holding(b"/info/lfs/").or_else(|| holding(b"/gitlab-lfs/")).map(|repo| (Self::Lfs, repo)))
    }

    /// What a request with a body to `path` is, in any of its readings, and the repository's path without `.git`.
    pub fn at(path: &str) -> Option<(Self, String)> {
        let readings = crate::path::readings(path.as_bytes())?;
        let found = readings.iter().filter_map(|reading| Self::in_reading(reading));
        let (kind, repo) = found.min_by_key(|(kind, _)| *kind as u8)?;
        Some((kind, crate::path::escaped(repo.strip_suffix(b".git").unwrap_or(repo))))
    }
}
