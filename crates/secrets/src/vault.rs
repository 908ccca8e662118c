//! The secrets that doorward holds for a run.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use config::{CredentialSource, RunScope};
use policy::{NamedCredential, Policy, SecretSource, UserError};
use sandbox::lock;
use secrecy::{ExposeSecret, SecretString};

use crate::credential::{Credential, CredentialError};
use crate::header::HeaderCredential;
use crate::scan::known::{Known, stand_in};
use crate::scan::scanner::Scanner;
use crate::stored_secret::StoredSecret;

/// Values that were rotated away may still be good, so this many are still looked for.
const MAX_ROTATED: usize = 16;

pub struct Vault {
    held: HashMap<String, Entry>,
    /// The variables and files that were kept from the run when it started.
    kept_out: Arc<[SecretSource]>,
    has_withdrawn_some: bool,
    patterns: Vec<(Arc<str>, regex::bytes::Regex)>,
    known: Mutex<KnownSecrets>,
}

struct Entry {
    credential: Box<dyn Credential>,
    source: SecretSource,
    /// Generations share it for as long as its source stays the same.
    secret: Arc<StoredSecret>,
    placeholder: Option<String>,
    stand_in: String,
}

struct KnownSecrets {
    at_start: Vec<Known>,
    rotated: Vec<Known>,
    scanners: Scanners,
}

#[derive(Clone)]
pub struct Scanners {
    pub outgoing: Arc<Scanner>,
    /// Knows only the credentials, and puts their stand-ins in their place.
    pub incoming: Arc<Scanner>,
}

impl Vault {
    pub fn open(
        policy: &Policy,
        run_scope: &RunScope,
        withheld: Vec<(String, SecretString)>,
    ) -> Result<Self, UserError> {
        let named = policy.credentials().iter().map(|lent| lent.credential.from.clone());
        let kept_out = withheld.iter().map(|(name, _)| SecretSource::Env(name.clone())).chain(named).collect();
        let known = withheld.into_iter().filter_map(|(name, value)| Known::withheld(&name, value)).collect();
        Self::build(policy, run_scope, kept_out, known, &HashMap::new())
    }

    /// For the next generation. Every secret that this one knows is still looked for.
    pub fn reopen(&self, policy: &Policy, run_scope: &RunScope) -> Result<Self, UserError> {
        let known = {
            let known = lock(&self.known);
            [&known.at_start[..], &known.rotated].concat()
        };
        let mut vault = Self::build(policy, run_scope, self.kept_out.clone(), known, &self.held)?;
        vault.has_withdrawn_some =
            self.has_withdrawn_some || self.held.keys().any(|name| !vault.held.contains_key(name));
        Ok(vault)
    }

    fn build(
        policy: &Policy,
        run_scope: &RunScope,
        kept_out: Arc<[SecretSource]>,
        mut known: Vec<Known>,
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
            let source = lent.credential.from.clone();
            let is_the_same = |earlier: &&Entry| {
                let pushed = || run_scope.is_of_client().then(|| run_scope.credential_source(&source));
                earlier.source == source
                    && match (&earlier.secret.source, pushed()) {
                        (CredentialSource::Pushed(was), Some(Ok(CredentialSource::Pushed(is)))) => {
                            was.expose_secret() == is.expose_secret()
                        }
                        (was, _) => !matches!(was, CredentialSource::Pushed(_)),
                    }
            };
            let (secret, placeholder, stand_in) = match earlier.get(&lent.name).filter(is_the_same) {
                Some(same) => (same.secret.clone(), same.placeholder.clone(), same.stand_in.clone()),
                None => {
                    let (secret, value) =
                        run_scope.credential_source(&source).and_then(StoredSecret::read).map_err(in_context)?;
                    if !secret.source.expires() && !run_scope.is_of_client() && !kept_out.contains(&source) {
                        let what = format!("{source} was not kept from this run when it started");
                        return Err(in_context(UserError::new(what, "start a new run")));
                    }
                    let stand_in = stand_in(&lent.name, value.expose_secret());
                    known.insert(0, Known::credential(&lent.name, &value, &stand_in));
                    // A tool that has stored its key must not find one in the environment too.
                    let is_stored = matches!(secret.source, CredentialSource::Stored(_));
                    (Arc::new(secret), lent.credential.placeholder.clone().filter(|_| !is_stored), stand_in)
                }
            };
            let credential = Box::new(HeaderCredential::new(secret.clone(), &lent.credential, &stand_in));
            held.insert(lent.name.clone(), Entry { credential, source, secret, placeholder, stand_in });
        }

        if run_scope.is_of_client() {
            // A secret may be pushed anew on every turn.
            let mut ages = HashMap::new();
            known.retain(|known| {
                *ages.entry(known.detector.clone()).and_modify(|age| *age += 1).or_insert(0) < MAX_ROTATED
            });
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
        let scanners = Scanners::new(&known, &patterns);
        Ok(Self {
            held,
            kept_out,
            has_withdrawn_some: false,
            patterns,
            known: Mutex::new(KnownSecrets { at_start: known, rotated: Vec::new(), scanners }),
        })
    }

    /// Teaches the scanner the secrets of the project's `.env` files, by variable.
    pub fn learn_project(&self, secrets: Vec<(String, SecretString)>) {
        let mut known = lock(&self.known);
        let before = known.at_start.len();
        known.at_start.extend(secrets.into_iter().filter_map(|(name, value)| Known::of_project(&name, value)));
        if known.at_start.len() > before {
            known.scanners = Scanners::new(&[&known.rotated[..], &known.at_start].concat(), &self.patterns);
        }
    }

    pub fn has_withdrawn_some(&self) -> bool {
        self.has_withdrawn_some
    }

    /// Teaches the scanner a rotated secret, even before any request has carried it.
    pub fn notice_changed_files(&self) {
        for (name, entry) in &self.held {
            if let Some(secret) = entry.secret.changed_file() {
                self.learn(Known::credential(name, &secret, &entry.stand_in));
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
        held.into_iter().filter_map(|(_, held)| Some((held.placeholder.clone()?, held.stand_in.clone()))).collect()
    }

    pub fn scanners(&self) -> Scanners {
        lock(&self.known).scanners.clone()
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
        let Entry { credential, stand_in, .. } = self.held.get(name).ok_or(CredentialError::NotSet)?;
        if credential.needs_renewal() {
            credential.renew(Box::new(|secret| self.learn(Known::credential(name, secret, stand_in)))).await?;
        }
        Ok(&**credential)
    }

    fn learn(&self, rotated: Known) {
        let mut known = lock(&self.known);
        if known.rotated.len() >= MAX_ROTATED * self.held.len() {
            known.rotated.remove(0);
        }
        known.rotated.push(rotated);
        known.scanners = Scanners::new(&[&known.rotated[..], &known.at_start].concat(), &self.patterns);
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
