//! The secrets that doorward holds for a run.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use config::{CredentialSource, RunScope};
use policy::{AWS_VARIABLES, CredentialKind, Host, Issuers, NamedCredential, Policy, SecretSource, UserError};
use sandbox::lock;
use secrecy::{ExposeSecret, SecretString};

use crate::aws::AwsCredential;
use crate::aws_keys::{AwsKeys, stand_in_keys};
use crate::credential::Credential;
use crate::error::CredentialError;
use crate::fetched::FetchedToken;
use crate::header::HeaderCredential;
use crate::rotated::{Holder, Learnt, MAX_ROTATED, Rotated, among_the_newest};
use crate::scan::known::{Known, stand_in};
use crate::scan::scanner::Scanner;
use crate::stored_secret::StoredSecret;

pub struct Vault {
    held: HashMap<String, Entry>,
    /// The variables and files that were kept from the run when it started.
    kept_out: Arc<[SecretSource]>,
    has_withdrawn_some: bool,
    patterns: Vec<(Arc<str>, regex::bytes::Regex)>,
    known: Mutex<KnownSecrets>,
    rotated: Rotated,
    /// The access tokens of logins to MCP servers, each with the host that it is for.
    logins: Arc<Mutex<Vec<(Host, SecretString)>>>,
}

struct Entry {
    credential: Box<dyn Credential>,
    source: SecretSource,
    /// Generations share it for as long as its source stays the same.
    secret: Arc<StoredSecret>,
    token: Option<Arc<FetchedToken>>,
    placeholder: Option<String>,
    stand_in: String,
}

/// What the scanners look for, of one value of a credential.
fn known_of(name: &str, kind: CredentialKind, value: &SecretString, stand_in: &str) -> Vec<Known> {
    match kind {
        CredentialKind::Aws => AwsKeys::parse(value.expose_secret()).map(|keys| keys.known(name)).unwrap_or_default(),
        _ => vec![Known::credential(name, value, stand_in)],
    }
}

struct KnownSecrets {
    at_start: Vec<Known>,
    /// The vault's, as of when the scanners were made.
    rotated: Arc<[Learnt]>,
    scanners: Scanners,
    /// Made when a push first needs it.
    of_parts: Option<Arc<Scanner>>,
}

fn each_of<'a>(rotated: &'a [Learnt], at_start: &'a [Known]) -> impl Iterator<Item = &'a Known> {
    rotated.iter().map(|it| &it.known).chain(at_start)
}

impl KnownSecrets {
    fn new(at_start: Vec<Known>, rotated: Arc<[Learnt]>, patterns: &[(Arc<str>, regex::bytes::Regex)]) -> Self {
        let scanners = Scanners::new(&Vec::from_iter(each_of(&rotated, &at_start).cloned()), patterns);
        Self { at_start, rotated, scanners, of_parts: None }
    }

    fn each(&self) -> impl Iterator<Item = &Known> {
        each_of(&self.rotated, &self.at_start)
    }

    fn all(&self) -> Vec<Known> {
        self.each().cloned().collect()
    }

    fn renew_scanners(&mut self, patterns: &[(Arc<str>, regex::bytes::Regex)]) {
        (self.scanners, self.of_parts) = (Scanners::new(&self.all(), patterns), None);
    }
}

#[derive(Clone)]
pub struct Scanners {
    pub outgoing: Arc<Scanner>,
    /// Knows only the credentials, and puts their stand-ins in their place.
    pub incoming: Arc<Scanner>,
}

impl Vault {
    pub fn open(
        policy: &Arc<Policy>,
        run_scope: &RunScope,
        withheld: Vec<(String, SecretString)>,
    ) -> Result<Self, UserError> {
        let named = policy.credentials().iter().map(|lent| lent.credential.from.clone());
        let kept_out = withheld.iter().map(|(name, _)| SecretSource::Env(name.clone())).chain(named).collect();
        let known = withheld.into_iter().filter_map(|(name, value)| Known::withheld(&name, value)).collect();
        Self::build(policy, run_scope, kept_out, known, Rotated::default(), &HashMap::new())
    }

    /// For the next generation. Every secret that this one knows is still looked for.
    pub fn reopen(&self, policy: &Arc<Policy>, run_scope: &RunScope) -> Result<Self, UserError> {
        let known = lock(&self.known).at_start.clone();
        let mut vault = Self::build(policy, run_scope, self.kept_out.clone(), known, self.rotated.clone(), &self.held)?;
        vault.logins = self.logins.clone();
        vault.has_withdrawn_some =
            self.has_withdrawn_some || self.held.keys().any(|name| !vault.held.contains_key(name));
        Ok(vault)
    }

    fn build(
        policy: &Arc<Policy>,
        run_scope: &RunScope,
        kept_out: Arc<[SecretSource]>,
        mut known: Vec<Known>,
        rotated: Rotated,
        earlier: &HashMap<String, Entry>,
    ) -> Result<Self, UserError> {
        let mut held = HashMap::new();
        for (place, lent) in policy.credentials().iter().enumerate().filter(|_| run_scope.lends_credentials) {
            let in_context = |error: UserError| UserError {
                what: format!("the credential `{}`: {}", lent.name, error.what),
                ..error
            };
            let outranked = policy.credentials()[..place]
                .iter()
                .any(|earlier| earlier.is_alternative_to(lent) && held.contains_key(&earlier.name));
            if lent.bundle.is_some() && (outranked || !run_scope.is_set(&lent.credential.from)) {
                continue;
            }
            let (source, kind) = (lent.credential.from.clone(), lent.credential.kind);
            let is_the_same = |earlier: &&Entry| {
                let pushed = || run_scope.is_of_client().then(|| run_scope.credential_source(&source));
                (&earlier.source, earlier.secret.kind) == (&source, kind)
                    && match (&earlier.secret.source, pushed()) {
                        (CredentialSource::Pushed(was), Some(Ok(CredentialSource::Pushed(is)))) => {
                            was.expose_secret() == is.expose_secret()
                        }
                        (was, _) => !matches!(was, CredentialSource::Pushed(_)),
                    }
            };
            let same = earlier.get(&lent.name).filter(is_the_same);
            let (secret, placeholder, stand_in) = match same {
                Some(same) => (same.secret.clone(), same.placeholder.clone(), same.stand_in.clone()),
                None => {
                    let read = run_scope.credential_source(&source).and_then(|source| StoredSecret::read(source, kind));
                    let (secret, value) = read.map_err(in_context)?;
                    if !secret.source.expires() && !run_scope.is_of_client() && !kept_out.contains(&source) {
                        let what = format!("{source} was not kept from this run when it started");
                        return Err(in_context(UserError::new(what, "start a new run")));
                    }
                    let stand_in = match kind {
                        CredentialKind::GitHubApp => stand_in(&lent.name, &format!("ghs_{}", "z".repeat(36))),
                        _ => stand_in(&lent.name, value.expose_secret()),
                    };
                    known.splice(..0, known_of(&lent.name, kind, &value, &stand_in));
                    // A tool that has stored its key must not find one in that key's variable too.
                    let is_stored = matches!(secret.source, CredentialSource::Stored(_) | CredentialSource::Login(_));
                    let placeholder = lent.credential.placeholder.clone();
                    (
                        Arc::new(secret),
                        placeholder.filter(|it| !(is_stored && lent.credential.owns_variable(it))),
                        stand_in,
                    )
                }
            };
            let earlier_token = same.and_then(|same| same.token.as_ref());
            let token = kind.is_fetched().then(|| FetchedToken::of(&lent.credential, policy, run_scope, earlier_token));
            let credential: Box<dyn Credential> = match kind {
                CredentialKind::Aws => Box::new(AwsCredential::new(&lent.name, secret.clone(), &lent.credential)),
                _ => Box::new(HeaderCredential::new(secret.clone(), token.clone(), &lent.credential, &stand_in)),
            };
            held.insert(lent.name.clone(), Entry { credential, source, secret, token, placeholder, stand_in });
        }

        if run_scope.is_of_client() {
            // A secret may be pushed anew on every turn.
            let mut is_recent = among_the_newest();
            known.retain(|known| is_recent(known.detector.clone()));
        }
        let compile = |(name, pattern): (&String, &String)| {
            let regex = regex::bytes::RegexBuilder::new(pattern).unicode(false).build();
            Ok((
                format!("pattern {name}").into(),
                regex.map_err(|error| UserError::new(error.to_string(), "fix `secrets.patterns`"))?,
            ))
        };
        let patterns: Vec<_> =
            policy.document().secrets.patterns.iter().map(compile).collect::<Result<_, UserError>>()?;
        let known = Mutex::new(KnownSecrets::new(known, rotated.list(), &patterns));
        Ok(Self { held, kept_out, has_withdrawn_some: false, patterns, known, rotated, logins: Arc::default() })
    }

    fn known(&self) -> MutexGuard<'_, KnownSecrets> {
        let mut known = lock(&self.known);
        let rotated = self.rotated.list();
        if !Arc::ptr_eq(&rotated, &known.rotated) {
            known.rotated = rotated;
            known.renew_scanners(&self.patterns);
        }
        known
    }

    /// Teaches the scanner the secrets that the run can read in the project's `file`, by variable.
    pub fn learn_project(&self, file: &str, issuers: Issuers, secrets: Vec<(String, SecretString)>) {
        let mut known = self.known();
        let before = known.at_start.len();
        let found = secrets.into_iter().filter_map(|(name, value)| Known::of_project(file, &name, value));
        known.at_start.extend(found.map(|it| it.issued_by(issuers)));
        if known.at_start.len() > before {
            known.renew_scanners(&self.patterns);
        }
    }

    /// Teaches the scanner those tokens of an agent's login that it does not know yet.
    pub fn learn_agent_login(&self, mut tokens: Vec<(String, Issuers)>) {
        tokens.retain(|(token, _)| !self.known().each().any(|known| known.is(token)));
        if !tokens.is_empty() {
            self.rotated
                .add(tokens.iter().map(|(token, issuers)| Known::of_agent_login(token, *issuers)).collect(), None);
        }
    }

    /// Only the access token may leave, and only for `host`.
    pub fn learn_login(&self, server: &str, host: &Host, access: &str, refresh: Option<&str>) {
        if !self.is_login_at(host, access) {
            let name = format!("login to {server}");
            let known = |token: &str| Known::credential(&name, &token.into(), &stand_in(&name, token));
            self.rotated.add([access].into_iter().chain(refresh).map(known).collect(), None);
            let mut logins = lock(&self.logins);
            let surplus = logins.len().saturating_sub(MAX_ROTATED);
            logins.splice(..surplus, []);
            logins.push((host.clone(), access.into()));
        }
    }

    pub fn has_login_at(&self, host: &Host) -> bool {
        lock(&self.logins).iter().any(|(at, _)| at == host)
    }

    pub fn is_login_at(&self, host: &Host, token: &str) -> bool {
        lock(&self.logins).iter().any(|(at, access)| at == host && crate::is_same_secret(access.expose_secret(), token))
    }

    pub fn has_withdrawn_some(&self) -> bool {
        self.has_withdrawn_some
    }

    /// Teaches the scanner a rotated secret, even before any request has carried it.
    pub fn notice_changed_files(&self) {
        for (name, entry) in &self.held {
            if let Some(secret) = entry.secret.changed_file() {
                self.learn(name, entry, &secret);
            }
        }
    }

    pub fn holds(&self, lent: &NamedCredential) -> bool {
        self.held.contains_key(&lent.name)
    }

    pub fn stand_ins(&self) -> Vec<(String, String)> {
        let mut held: Vec<_> = self.held.iter().collect();
        // Where two share a variable, the user's own comes last and so wins.
        held.sort_by_key(|(name, _)| (!name.contains('/'), *name));
        let of_one = |(name, held): (&String, &Entry)| match held.secret.kind {
            CredentialKind::Aws => {
                Vec::from_iter(AWS_VARIABLES.map(str::to_owned).into_iter().zip(stand_in_keys(name)))
            }
            _ => Vec::from_iter(held.placeholder.clone().map(|variable| (variable, held.stand_in.clone()))),
        };
        held.into_iter().flat_map(of_one).collect()
    }

    /// Also finds the distinctive part of each token alone.
    pub fn scanner_of_parts(&self) -> Arc<Scanner> {
        let mut known = self.known();
        let make = |mut all: Vec<Known>| {
            all.extend(Vec::from_iter(all.iter().filter_map(Known::distinctive_part)));
            Arc::new(Scanner::outgoing(&all, self.patterns.clone()))
        };
        let scanner = known.of_parts.clone().unwrap_or_else(|| make(known.all()));
        known.of_parts.insert(scanner).clone()
    }

    pub fn scanners(&self) -> Scanners {
        self.known().scanners.clone()
    }

    /// Forgets the values that it lends, and returns whether it had any. The scanners go on knowing them.
    pub fn forget_values(&self) -> bool {
        self.held.values().for_each(|entry| entry.secret.forget());
        !self.held.is_empty()
    }

    pub fn credential(&self, name: &str) -> Option<&dyn Credential> {
        self.held.get(name).map(|entry| &*entry.credential)
    }

    /// The credential, renewed if it has changed or expired.
    pub async fn renewed(&self, name: &str) -> Result<&dyn Credential, CredentialError> {
        let entry @ Entry { credential, .. } = self.held.get(name).ok_or(CredentialError::NotSet)?;
        if credential.needs_renewal() {
            credential.renew(Box::new(|value| self.learn(name, entry, value))).await?;
        }
        Ok(&**credential)
    }

    fn learn(&self, name: &str, entry: &Entry, value: &SecretString) {
        let holder: Holder = match &entry.token {
            Some(token) => Arc::<FetchedToken>::downgrade(token),
            None => Arc::<StoredSecret>::downgrade(&entry.secret),
        };
        self.rotated.add(known_of(name, entry.secret.kind, value, &entry.stand_in), Some(holder));
    }
}

impl Scanners {
    fn new(known: &[Known], patterns: &[(Arc<str>, regex::bytes::Regex)]) -> Self {
        // A daemon's runs that have no secrets share these.
        static PLAIN: LazyLock<Scanners> =
            LazyLock::new(|| Scanners { outgoing: Scanner::of_shapes(), incoming: Scanner::incoming(&[]).into() });
        if known.is_empty() && patterns.is_empty() {
            return PLAIN.clone();
        }
        Self {
            outgoing: Arc::new(Scanner::outgoing(known, patterns.to_vec())),
            incoming: Arc::new(Scanner::incoming(known)),
        }
    }
}
