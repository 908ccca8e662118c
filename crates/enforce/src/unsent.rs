//! Reads a request that no rule allowed: for the record, and so that no hint offers a host that a secret was meant for.

use std::sync::atomic::Ordering::Relaxed;

use http::header::AUTHORIZATION;
use http::request::Parts;
use policy::{Issuers, OnFound, Origin, Reason};
use record::{Caller, Event};

use crate::enforcer::Enforcer;
use crate::refusal::Refusal;
use crate::request_head::size_of_body;
use crate::run_log::action_of;

impl Enforcer {
    pub fn scan_unsent_head(&self, refusal: &mut Refusal, head: &Parts) {
        if let Some(to) = refusal.destination.as_ref().filter(|to| to.is_unseen.swap(false, Relaxed)) {
            let scanner = self.generation().scanner();
            let [method, path] = [head.method.as_str(), head.uri.path()].map(|text| {
                let text = scanner.masked(text);
                text[..text.floor_char_boundary(1024)].into()
            });
            self.log.note(&Event::Unsent { of: to.line, method, path, size: size_of_body(head) });
        }
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        self.scan_unsent(refusal, target.as_bytes(), "the URL");
        // An agent shows its login on all of its provider's routes, also on those that are closed.
        let generation = self.generation();
        let issuers = refusal.destination.as_ref().map(|to| self.issuers_at(&generation, &to.need.host, to.need.port));
        let issuers = issuers.filter(|it| *it != Issuers::NONE);
        for (name, value) in &head.headers {
            if name != AUTHORIZATION || issuers.is_none_or(|it| generation.scanner().finds_known(value.as_bytes(), it))
            {
                self.scan_unsent(refusal, value.as_bytes(), "a header");
            }
        }
    }

    /// It records the first secret that it finds for a host, and looks no further.
    pub fn scan_unsent(&self, refusal: &mut Refusal, text: &[u8], place: &str) {
        let is_unlisted = matches!(refusal.reason, Reason::NotListed | Reason::PrivateAddress);
        let Some(to) = refusal.destination.as_mut().filter(|to| is_unlisted && !to.drew_secret) else { return };
        let (generation, mut first) = (self.generation(), None);
        let issuers = self.issuers_at(&generation, &to.need.host, to.need.port);
        let actions = generation.policy.secret_actions(Origin::Untrusted).towards(issuers);
        generation.scanner().redact(text, actions, |detector, _| _ = first.get_or_insert_with(|| detector.clone()));
        if let Some(detector) = first {
            to.drew_secret = true;
            self.record_finding(to.line, &detector, place, action_of(OnFound::Deny), (&to.host, to.caller.clone()));
        }
    }

    pub(crate) fn record_finding(
        &self,
        of: u64,
        detector: &str,
        place: &str,
        action: &str,
        (host, caller): (&str, Caller),
    ) {
        let (detector, place, action, to) = (detector.into(), place.into(), action.into(), Some(host.into()));
        self.log.note(&Event::Finding { of, detector, place, action, to, caller });
        self.log.note_secret_to(host);
    }
}
