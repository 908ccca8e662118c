//! How data could leave a run: by which hosts, and what happens to a secret on its way there.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Policy;
use crate::{Entry, Floor, List, Mode, NamedCredential, OnFound, Origin, Question, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretKind {
    /// A value that doorward holds or withheld.
    Known,
    /// A withheld value that could be ordinary text.
    Ordinary,
    /// A key that is known only by its shape or a pattern.
    Key,
    /// Such a key where logins and signed links carry one.
    Login,
    /// A value in the project's `.env`. The run's programs may use it as any key, but a model is not shown it.
    Project,
}

/// A set of the parties that gave the user a secret, such as an agent's provider. Each may be sent its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Issuers(u64);

impl Issuers {
    pub const NONE: Self = Self(0);

    /// Empty if `number` is past those that a set can hold.
    pub fn one(number: usize) -> Self {
        Self(if number < 64 { 1 << number } else { 0 })
    }

    pub fn and(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }
}

/// An action for each kind of secret. A kind without one is not looked for, nor is a secret of these issuers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SecretActions([Option<OnFound>; 5], Issuers);

impl SecretActions {
    pub const fn always(action: OnFound) -> Self {
        Self([Some(action); 5], Issuers::NONE)
    }

    /// On the way to a host of `issuers`.
    pub fn towards(self, issuers: Issuers) -> Self {
        Self(self.0, issuers)
    }

    pub fn spares(self, issuers: Issuers) -> bool {
        self.1.0 & issuers.0 != 0
    }

    /// What a value of `secrets.on_found`, or its absence, means towards a host or a server.
    pub(crate) fn of(on_found: Option<OnFound>, to: Origin) -> Self {
        use OnFound::{Deny, Redact, Report};
        match (on_found, to) {
            (Some(action), _) => Self::always(action),
            // A conversation is sent whole on every turn, so one refusal would end it.
            (None, Origin::Trusted) => {
                Self([Some(Redact), None, Some(Report), Some(Report), Some(Redact)], Issuers::NONE)
            }
            (None, Origin::Untrusted) => Self([Some(Deny), None, Some(Deny), Some(Report), Some(Deny)], Issuers::NONE),
        }
    }

    pub fn on(self, kind: SecretKind) -> Option<OnFound> {
        self.0[kind as usize]
    }

    pub fn includes(self, action: OnFound) -> bool {
        self.0.contains(&Some(action))
    }

    /// For a place where a key is expected: a header, a URL or a login.
    pub fn expecting_keys(mut self) -> Self {
        self.0[SecretKind::Key as usize] = self.on(SecretKind::Login);
        self.0[SecretKind::Project as usize] = self.on(SecretKind::Login);
        self
    }

    pub fn ignoring(mut self, kind: SecretKind) -> Self {
        self.0[kind as usize] = None;
        self
    }

    /// For a place where `action` is not possible.
    pub fn replacing(self, action: OnFound, with: OnFound) -> Self {
        Self(self.0.map(|own| if own == Some(action) { Some(with) } else { own }), self.1)
    }

    /// Whether more of some kind of secret can leave than under `other`.
    pub(crate) fn is_laxer_than(self, other: Self) -> bool {
        self.0
            .iter()
            .zip(&other.0)
            .any(|(own, other)| own.unwrap_or(OnFound::Report) < other.unwrap_or(OnFound::Report))
    }
}

impl Policy {
    /// `None` leaves it to the kind of secret and its destination.
    pub fn on_found(&self) -> Option<OnFound> {
        self.document.secrets.on_found
    }

    pub fn secret_actions(&self, to: Origin) -> SecretActions {
        let minimum = self.ceilings.iter().filter_map(|ceiling| ceiling.policy.on_found());
        // Reporting is the least that any policy does.
        let minimum = minimum.filter(|minimum| *minimum > OnFound::Report).max();
        SecretActions(SecretActions::of(self.on_found(), to).0.map(|own| own.max(minimum)), Issuers::NONE)
    }

    /// Whether the policy itself trusts the host. A ceiling's `after_untrusted` can take that out of a
    /// decision, but it is about what the host returns, and not about what the host is sent.
    pub fn trusts(&self, question: &Question<'_>, floor: &Floor) -> bool {
        self.index.judge(question, floor, self.unlisted(), self.mode()).origin == Origin::Trusted
    }

    /// Where data can be written. `is_set` says whether a bundle's credential has a value.
    pub fn write_hosts(&self, is_set: impl Fn(&NamedCredential) -> bool) -> BTreeSet<WriteHost> {
        let usable = || self.credentials.iter().filter(|lent| lent.bundle.is_none() || is_set(lent));
        let mut hosts = BTreeSet::new();
        let denied = |entry: &Entry| {
            let about_its_host = entry.rule.host.only().map(|host| self.index.about(&host)).unwrap_or_default();
            about_its_host
                .iter()
                .any(|other| other.list == List::Deny && other.rule.as_grant(List::Deny).covers(&entry.rule))
        };
        for entry in self.rules().iter().filter(|entry| {
            entry.list != List::Deny && entry.rule.can_write() && !denied(entry) && self.leaves_room_for(entry)
        }) {
            let mut wholly_credentialed = false;
            for lent in usable().filter(|lent| lent.bundle.is_none() || lent.bundle == entry.source.bundle) {
                for to in lent.credential.to.iter().filter(|to| to.can_write() && to.overlaps(&entry.rule)) {
                    let same_hosts = to.host.covers(&entry.rule.host);
                    let host = if same_hosts { &entry.rule.host } else { &to.host };
                    hosts.insert(WriteHost { host: host.to_string(), credential: Some(lent.name.clone()) });
                    wholly_credentialed |= to.covers(&entry.rule);
                }
            }
            if !wholly_credentialed {
                hosts.insert(WriteHost { host: entry.rule.host.to_string(), credential: None });
            }
        }
        let unlisted_passes = self.unlisted() != Verdict::Deny;
        if unlisted_passes || self.mode() == Mode::DryRun {
            hosts.insert(WriteHost { host: "*".into(), credential: None });
        }
        // A dry run lends no credential to what it lets through.
        for lent in usable().filter(|lent| unlisted_passes && lent.bundle.is_none()) {
            let to = lent.credential.to.iter().filter(|to| to.can_write());
            hosts.extend(to.map(|to| WriteHost { host: to.host.to_string(), credential: Some(lent.name.clone()) }));
        }
        hosts
    }
}

/// A host that can take a write, and the credential that the write would carry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WriteHost {
    pub host: String,
    pub credential: Option<String>,
}
