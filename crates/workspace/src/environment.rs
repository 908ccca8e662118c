//! The variables that a run gets, and those that stay outside.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};

use config::{Places, looks_secret};
use policy::{OWN_SECRETS, Policy, SecretSource, UserError};
use secrecy::{ExposeSecret, SecretString};

use crate::embedded_secrets::secrets_within;

pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
    /// The secrets that stay outside, by variable.
    pub withheld: Vec<(String, SecretString)>,
    /// The variables that stay outside only for looking secret, and that `env.pass` would let in.
    looking_secret: BTreeSet<String>,
    /// What the user should be told.
    pub notes: Vec<String>,
}

fn is_proxy_setting(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["http", "https", "all", "no", "ftp", "socks", "rsync", "grpc", "npm_config", "pip", "yarn"].iter().any(|kind| {
        name.strip_suffix("_proxy").is_some_and(|start| start == *kind || start.ends_with(&format!("_{kind}")))
    })
}

impl Environment {
    /// Sorts this process's variables. `has_key` says whether a value holds a well-known kind of key.
    pub fn sort(
        policy: &Policy,
        places: &Places,
        secret_names: &BTreeSet<String>,
        has_key: impl Fn(&[u8]) -> bool,
    ) -> Result<Self, UserError> {
        let (variables, withheld, looking_secret, notes) = Default::default();
        let mut environment = Self { variables, withheld, looking_secret, notes };
        let is_credential = |name: &str| policy.credentials().iter().any(|entry| entry.credential.owns_variable(name));
        // A short value could stand in another variable by chance.
        let own = Vec::from_iter(
            OWN_SECRETS.iter().filter_map(|name| std::env::var(name).ok()).filter(|own| own.len() >= 32),
        );
        for (variable, value) in std::env::vars_os() {
            let name = variable.to_string_lossy();
            let wanted = policy.grants().any(|(_, grants)| grants.env.pass.contains(&*name));
            let is_a_copy = own.iter().any(|own| value.to_string_lossy().contains(own));
            let never = OWN_SECRETS.contains(&&*name) || is_a_copy || is_credential(&name);
            if wanted && never {
                environment.notes.push(format!(
                    "`env.pass` names {name}, but a credential or doorward's own secret never enters a run"
                ));
            }
            let is_secret =
                || secret_names.contains(&*name) || looks_secret(&name, &value) || has_key(value.as_encoded_bytes());
            if never || (!wanted && is_secret()) {
                environment.looking_secret.extend((!never).then(|| name.to_string()));
                let value = value.to_string_lossy().into_owned();
                let secrets = secrets_within(&value).into_iter().chain([value]);
                environment.withheld.extend(secrets.map(|secret| (name.to_string(), secret.into())));
                // git refuses to start if one of a numbered pair is missing.
                if name.starts_with("GIT_CONFIG_VALUE_") {
                    environment.set(&*name, "");
                }
            } else if wanted || !is_proxy_setting(&name) {
                environment.variables.insert(variable, value);
            }
        }
        for (source, grants) in policy.grants() {
            for (name, value) in &grants.env.set {
                let name_the_key = |error: UserError| UserError {
                    what: format!("`env.set.{name}` ({source}): {}", error.what),
                    ..error
                };
                environment.set(
                    name,
                    if value.contains('$') || value.starts_with("~/") {
                        places.expand(value).map_err(name_the_key)?
                    } else {
                        value.into()
                    },
                );
            }
        }
        // A value that the run was given on purpose is its to use, whatever other variable holds it too.
        if policy.on_found().is_none() {
            let passed = policy.joined_grants().env.pass;
            let given = Vec::from_iter(passed.iter().filter_map(|name| environment.variables.get(OsStr::new(name))));
            environment.withheld.retain(|(name, value)| {
                is_credential(name) || !given.iter().any(|given| given.as_os_str() == value.expose_secret())
            });
        }
        Ok(environment)
    }

    /// Sets the variables of `-e NAME=VALUE`, as they are written. The policy must pass one that looks secret.
    pub fn add_given(&mut self, given: &[(String, String)], policy: &Policy) {
        let passed = policy.joined_grants().env.pass;
        for (name, value) in given {
            if OWN_SECRETS.contains(&name.as_str()) || (looks_secret(name, value.as_ref()) && !passed.contains(name)) {
                self.notes.push(format!("`-e` names {name}, which a ceiling or doorward itself keeps out of a run"));
                continue;
            }
            if policy.on_found().is_none() {
                let is_lent =
                    |from: &str| policy.credentials().iter().any(|entry| entry.credential.owns_variable(from));
                self.withheld.retain(|(from, secret)| is_lent(from) || secret.expose_secret() != value);
            }
            self.set(name, value);
        }
    }

    /// A client that is told of a profile looks for that, which the run cannot read, and passes over the stand-ins.
    pub fn point_aws_at_stand_ins(&mut self, policy: &Policy, run_scope: &config::RunScope) {
        let Some(lent) = policy.credentials().iter().find(|lent| lent.credential.kind == policy::CredentialKind::Aws)
        else {
            return;
        };
        self.variables.retain(|name, _| name != "AWS_PROFILE" && name != "AWS_DEFAULT_PROFILE");
        let profile =
            if let SecretSource::AwsProfile(name) = &lent.credential.from { Some(name.as_str()) } else { None };
        let names = ["AWS_REGION", "AWS_DEFAULT_REGION"];
        if let Some(region) =
            run_scope.aws_region(profile).filter(|_| names.iter().all(|name| self.get(name).is_none()))
        {
            names.into_iter().for_each(|name| self.set(name, &region));
        }
    }

    /// Says which of the `given` variables do not have their values after all.
    pub fn check_given(&mut self, given: &[(String, String)]) {
        for (name, value) in BTreeMap::from_iter(given.iter().cloned()) {
            let is_said = self.notes.iter().any(|note| note.starts_with(&format!("`-e` names {name},")));
            if self.get(&name) != Some(value.as_ref()) && !is_said {
                self.notes
                    .push(format!("`-e` names {name}, but doorward sets that itself, or holds it as a credential"));
            }
        }
    }

    /// The names of the variables that the command lacks because they look secret.
    pub fn kept_out(&self) -> BTreeSet<String> {
        self.looking_secret.iter().filter(|name| self.get(name).is_none()).cloned().collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.variables.iter()
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    /// Keeps out every variable whose value `holds_credential`, under whatever name.
    pub fn remove_copies(&mut self, holds_credential: impl Fn(&[u8]) -> bool) {
        self.variables.retain(|_, value| !holds_credential(value.as_encoded_bytes()));
    }

    /// Adds a git setting for this run alone.
    pub(crate) fn set_for_git(&mut self, key: &str, value: &str) {
        let count: u32 = self.get("GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
        self.set(format!("GIT_CONFIG_KEY_{count}"), key);
        self.set(format!("GIT_CONFIG_VALUE_{count}"), value);
        self.set("GIT_CONFIG_COUNT", count.saturating_add(1).to_string());
    }

    /// What doorward has set so that programs work in the run, such as the authorities to trust, and no secret or
    /// stand-in. git's numbered settings are of no use in part.
    pub fn set_for_the_run(&self, policy: &Policy) -> Vec<(OsString, OsString)> {
        let passed = policy.joined_grants().env.pass;
        let is_ours = |(variable, value): &(&OsString, &OsString)| {
            let name = variable.to_string_lossy();
            std::env::var_os(variable).as_ref() != Some(value)
                && !(passed.contains(&*name) || looks_secret(&name, value) || name.starts_with("GIT_CONFIG_"))
        };
        self.variables.iter().filter(is_ours).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub fn into_variables(self) -> Vec<(OsString, OsString)> {
        self.variables.into_iter().collect()
    }
}
