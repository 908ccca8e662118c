//! A compiled policy together with what it needs from this machine.

use std::sync::Arc;

use config::RunScope;
use policy::{Digest, Issuers, NamedCredential, Policy, UserError};
use secrecy::SecretString;
use secrets::{Scanner, Vault};

pub struct Generation {
    pub policy: Arc<Policy>,
    /// From 1.
    pub number: u64,
    /// Why the policy no longer loads. Then `policy` is the last good one, and allows nothing.
    pub broken: Option<String>,
    digest: Digest,
    pub(crate) ever_asks: bool,
    pub(crate) vault: Arc<Vault>,
}

impl Generation {
    /// Reads the policy's credentials. `withheld` are the secrets kept out of the run's
    /// environment, by variable.
    pub fn first(
        policy: Policy,
        run_scope: &RunScope,
        withheld: Vec<(String, SecretString)>,
    ) -> Result<Self, UserError> {
        let policy = Arc::new(policy);
        Ok(Self::new(Vault::open(&policy, run_scope, withheld)?, policy, 1))
    }

    /// Keeps the secrets that were read already, and reads any new ones.
    pub fn next(&self, policy: Policy, run_scope: &RunScope) -> Result<Self, UserError> {
        let policy = Arc::new(policy);
        Ok(Self::new(self.vault.reopen(&policy, run_scope)?, policy, self.number + 1))
    }

    fn new(vault: Vault, policy: Arc<Policy>, number: u64) -> Self {
        Self {
            ever_asks: policy.ever_asks(),
            digest: policy.digest().clone(),
            policy,
            number,
            broken: None,
            vault: Arc::new(vault),
        }
    }

    pub(crate) fn next_broken(&self, why: &str) -> Self {
        let (policy, vault) = (self.policy.clone(), self.vault.clone());
        Self {
            policy,
            number: self.number + 1,
            broken: Some(why.to_owned()),
            digest: Digest::of_broken_policy(),
            ever_asks: false,
            vault,
        }
    }

    /// The secrets that the run can read in the project's `file`, by variable. Later generations know them too.
    pub fn learn_project_secrets(&self, file: &str, issuers: Issuers, secrets: Vec<(String, SecretString)>) {
        self.vault.learn_project(file, issuers, secrets);
    }

    /// The tokens of a login to the MCP server at `host`, of which only the first may go there.
    pub fn learn_login(&self, server: &str, host: &policy::Host, access: &str, refresh: Option<&str>) {
        self.vault.learn_login(server, host, access, refresh);
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// The variables that hold stand-ins inside the run, with their values.
    pub fn stand_ins(&self) -> Vec<(String, String)> {
        self.vault.stand_ins()
    }

    /// Finds every kind of secret that this run must not send.
    pub fn scanner(&self) -> Arc<Scanner> {
        self.vault.scanners().outgoing
    }

    /// Whether `text` holds one of the credentials.
    pub fn holds_credential(&self, text: &[u8]) -> bool {
        self.vault.scanners().incoming.finds(text)
    }

    pub(crate) fn is_set(&self) -> impl Fn(&NamedCredential) -> bool {
        |lent| self.vault.holds(lent)
    }
}
