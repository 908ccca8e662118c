//! The hosts by which data could leave a run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Policy;
use crate::{Entry, List, Mode, NamedCredential, Verdict};

/// A host that can take a write, and the credential that the write would carry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WriteHost {
    pub host: String,
    pub credential: Option<String>,
}

impl Policy {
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
