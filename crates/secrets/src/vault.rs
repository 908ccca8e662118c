//! The secrets that the supervisor holds for a run.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use config::{CredentialSource, RunScope, Stamp};
use http::{HeaderName, HeaderValue};
use policy::{Form, Lent, Policy, SecretSource, UserError};
use secrecy::{ExposeSecret, SecretString};

use crate::scan::{Known, Scanner, stand_in};
use sandbox::lock;

const USUAL_TTL: Duration = Duration::from_secs(300);
/// However often an origin says 401, a command is not run more often than this.
const MIN_TTL: Duration = Duration::from_secs(5);
/// Values that were rotated away may still be good, so this many are still looked for.
const MAX_ROTATED: usize = 16;

pub struct Vault {
    held: HashMap<String, Arc<Held>>,
    /// The variables and files that were kept from the run when it started.
    kept_out: Arc<[SecretSource]>,
    has_withdrawn_some: bool,
    patterns: Vec<(Arc<str>, regex::bytes::Regex)>,
    known: Mutex<Knowledge>,
}

struct Held {
    source: SecretSource,
    /// The state of its file when the scanner last learnt what is in it.
    scanned: Mutex<Option<Stamp>>,
    credential_source: CredentialSource,
    placeholder: Option<String>,
    stand_in: String,
    /// The origin has refused the current value.
    doubted: AtomicBool,
    current: tokio::sync::Mutex<Reading>,
}

struct Reading {
    secret: SecretString,
    stamp: Option<Stamp>,
    when: Instant,
}

struct Knowledge {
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
        Self::fill(policy, run_scope, kept_out, known, &HashMap::new())
    }

    /// For the next generation. Every secret that this one knows is still looked for.
    pub fn reopen(&self, policy: &Policy, run_scope: &RunScope) -> Result<Self, UserError> {
        let known =
            Some(lock(&self.known)).map(|known| [&known.at_start[..], &known.rotated].concat()).unwrap_or_default();
        let mut vault = Self::fill(policy, run_scope, self.kept_out.clone(), known, &self.held)?;
        vault.has_withdrawn_some =
            self.has_withdrawn_some || self.held.keys().any(|name| !vault.held.contains_key(name));
        Ok(vault)
    }

    fn fill(
        policy: &Policy,
        run_scope: &RunScope,
        kept_out: Arc<[SecretSource]>,
        mut known: Vec<Known>,
        earlier: &HashMap<String, Arc<Held>>,
    ) -> Result<Self, UserError> {
        let mut held = HashMap::new();
        for (place, lent) in policy.credentials().iter().enumerate().filter(|_| run_scope.lends_credentials) {
            let blame = |problem: UserError| UserError {
                what: format!("the credential `{}`: {}", lent.name, problem.what),
                ..problem
            };
            let outranked = policy.credentials()[..place]
                .iter()
                .any(|earlier| earlier.is_alternative_to(lent) && held.contains_key(&earlier.name));
            if lent.bundle.is_some() && (outranked || !run_scope.is_set(&lent.credential.from)) {
                continue;
            }
            let source = lent.credential.from.clone();
            let is_the_same = |earlier: &&Arc<Held>| {
                earlier.source == source
                    && match (
                        &earlier.credential_source,
                        run_scope.is_of_client().then(|| run_scope.credential_source(&source)),
                    ) {
                        (CredentialSource::Pushed(was), Some(Ok(CredentialSource::Pushed(is)))) => {
                            was.expose_secret() == is.expose_secret()
                        }
                        (credential_source, _) => !matches!(credential_source, CredentialSource::Pushed(_)),
                    }
            };
            if let Some(same) = earlier.get(&lent.name).filter(is_the_same) {
                held.insert(lent.name.clone(), same.clone());
                continue;
            }
            let credential_source = run_scope.credential_source(&source).map_err(blame)?;
            let reading = Reading::of(&credential_source).map_err(blame)?;
            if !credential_source.expires() && !run_scope.is_of_client() && !kept_out.contains(&source) {
                return Err(blame(UserError::new(
                    format!("{source} was not kept from this run when it started"),
                    "start a new run",
                )));
            }
            let stand_in = stand_in(&lent.name, reading.secret.expose_secret());
            known.insert(0, Known::credential(&lent.name, &reading.secret, &stand_in));
            let placeholder = lent.credential.placeholder.clone();
            held.insert(
                lent.name.clone(),
                Arc::new(Held {
                    source,
                    scanned: reading.stamp.into(),
                    credential_source,
                    placeholder,
                    stand_in,
                    doubted: false.into(),
                    current: reading.into(),
                }),
            );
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
                regex.map_err(|error| UserError::new(error.to_string(), "mend `secrets.patterns`"))?,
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
            known: Mutex::new(Knowledge { at_start: known, rotated: Vec::new(), scanners }),
        })
    }

    pub fn has_withdrawn_some(&self) -> bool {
        self.has_withdrawn_some
    }

    /// Teaches the scanner a rotated secret, even before any request has carried it.
    pub fn notice_changed_files(&self) {
        for (name, held) in
            self.held.iter().filter(|(_, held)| matches!(held.credential_source, CredentialSource::File(_)))
        {
            let stamp = held.credential_source.stamp();
            if std::mem::replace(&mut *lock(&held.scanned), stamp) != stamp
                && let Ok(secret) = held.credential_source.read()
            {
                self.learn(Known::credential(name, &secret, &held.stand_in));
            }
        }
    }

    pub fn holds(&self, lent: &Lent) -> bool {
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
    pub fn empty_out(&self) -> bool {
        // One that is being read just now is lent to nobody either.
        self.held
            .values()
            .filter_map(|held| held.current.try_lock().ok())
            .for_each(|mut current| current.secret = "".into());
        !self.held.is_empty()
    }

    /// Makes the next request read a command's secret again.
    pub fn doubt(&self, name: &str) {
        self.held.get(name).inspect(|held| held.doubted.store(true, Relaxed));
    }

    /// The header that carries the credential, read again if it has changed or expired.
    pub async fn header(&self, lent: &Lent) -> Result<(HeaderName, HeaderValue), String> {
        let failed = |why: &dyn std::fmt::Display| format!("the credential `{}`: {why}", lent.name);
        let held = self.held.get(&lent.name).ok_or_else(|| failed(&"its source is not set"))?;
        let mut current = held.current.lock().await;
        let ttl = lent.credential.ttl.unwrap_or(USUAL_TTL);
        let ttl = if held.doubted.load(Relaxed) { ttl.min(MIN_TTL) } else { ttl };
        if held.credential_source.stamp() != current.stamp
            || (held.credential_source.expires() && current.when.elapsed() >= ttl)
        {
            let credential_source = held.credential_source.clone();
            let reading = tokio::task::spawn_blocking(move || Reading::of(&credential_source))
                .await
                .map_err(|error| failed(&error))?;
            let reading = reading.map_err(|problem| failed(&problem.what))?;
            if reading.secret.expose_secret() != current.secret.expose_secret() {
                self.learn(Known::credential(&lent.name, &reading.secret, &held.stand_in));
            }
            *current = reading;
            held.doubted.store(false, Relaxed);
        }
        let secret = current.secret.expose_secret();
        let text = match &lent.credential.form {
            Form::Value(template) => template.replacen("{}", secret, 1),
            Form::BasicUser(user) => basic_authorization(user, secret),
        };
        let mut value = HeaderValue::try_from(text).map_err(|error| failed(&error))?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(&lent.credential.header).map_err(|error| failed(&error))?, value))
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

impl Reading {
    fn of(credential_source: &CredentialSource) -> Result<Self, UserError> {
        // The stamp comes first: a change during the read then shows at the next request.
        Ok(Self { stamp: credential_source.stamp(), secret: credential_source.read()?, when: Instant::now() })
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

pub fn basic_authorization(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}
