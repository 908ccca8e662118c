//! Approvals for a time, in the form in which a daemon's nodes tell each other of them.

use std::time::{Instant, SystemTime};

use record::{Approval, ApprovalEvent, Event};
use sandbox::lock;
use serde::{Deserialize, Serialize};

use crate::approvals::consent::Consent;
use crate::enforcer::Enforcer;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approved {
    pub id: String,
    scope: String,
    pub until: SystemTime,
    /// The chain that recorded it.
    chain: String,
}

impl Enforcer {
    pub fn approved(&self) -> Vec<Approved> {
        let approved = |consent: &Consent| {
            let until = SystemTime::now() + consent.until?.checked_duration_since(Instant::now())?;
            let (id, scope) = (consent.id.to_string(), consent.scope.to_string());
            Some(Approved { id, scope, until, chain: self.log.run.clone() })
        };
        lock(&self.approvals.standing).iter().filter_map(approved).collect()
    }

    /// Lets an approval from another chain hold here too, once this record has it.
    pub fn adopt(&self, Approved { id, scope, until, chain }: &Approved) {
        let Ok(left) = until.duration_since(SystemTime::now()) else { return };
        let about = Approval {
            id: id.clone(),
            event: ApprovalEvent::Approved,
            via: Some(format!("chain {chain}")),
            until: Some(humantime::format_rfc3339_seconds(*until).to_string()),
            ..Approval::default()
        };
        if lock(&self.approvals.standing).iter().any(|known| *known.id == **id)
            || self.log.append(&Event::Approval(about.clone().into())).is_err()
        {
            return;
        }
        let consent =
            Consent { id: id.as_str().into(), scope: scope.as_str().into(), until: Some(Instant::now() + left) };
        lock(&self.approvals.standing).push(consent.clone());
        for covered in self.questions().into_iter().filter(|question| question.subject.scope == *scope) {
            covered.settle(ApprovalEvent::Approved, &about, Ok(consent.clone()), false);
        }
    }
}
