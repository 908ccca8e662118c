//! A compiled policy together with what it needs from this machine.

use std::sync::Arc;

use policy::{Digest, Lent, Mistake, OnFound, Policy};
use secrecy::SecretString;
use settings::Reach;

use crate::scan::Scanner;
use crate::vault::Vault;

pub struct Generation {
    pub policy: Policy,
    /// From 1.
    pub number: u64,
    pub(crate) vault: Vault,
}

impl Generation {
    /// Reads the policy's credentials. `withheld` are the secrets kept out of the run's
    /// environment, by variable.
    pub fn first(policy: Policy, reach: &Reach, withheld: Vec<(String, SecretString)>) -> Result<Self, Mistake> {
        let vault = Vault::open(&policy, reach, withheld)?;
        Ok(Self { policy, number: 1, vault })
    }

    pub fn digest(&self) -> &Digest {
        self.policy.digest()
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

    pub(crate) fn on_found(&self) -> OnFound {
        self.policy.document().secrets.on_found.unwrap_or(OnFound::Report)
    }

    pub(crate) fn is_set(&self) -> impl Fn(&Lent) -> bool {
        |lent| self.vault.holds(lent)
    }
}
