//! The outcomes of a question.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use policy::Reason;

/// A person's approval.
#[derive(Clone, Debug)]
pub struct Consent {
    pub id: Arc<str>,
    pub(crate) scope: Arc<str>,
    pub(crate) until: Option<Instant>,
}

/// Why there is no approval.
#[derive(Clone, Debug)]
pub struct Unapproved {
    pub reason: Reason,
    pub detail: String,
}

impl Unapproved {
    pub(super) fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

/// What a person has approved of one connection.
#[derive(Clone, Default)]
pub(crate) struct Consents {
    pub name: Option<Consent>,
    /// The private address that the name turned out to have.
    pub address: Option<(IpAddr, Consent)>,
}

impl Consents {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Consent> {
        self.address.iter().map(|(_, consent)| consent).chain(&self.name)
    }
}
