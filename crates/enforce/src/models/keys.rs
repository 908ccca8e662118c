//! Lets only the user's own keys reach a model's host. With a stranger's, a run could store the project in that account.

use http::request::Parts;
use policy::{Api, Host, ModelTarget, NamedCredential, Reason};
use protocols::ShownKey;

use crate::decisions::Subject;
use crate::enforcer::Enforcer;
use crate::generation::Generation;
use crate::refusal::Refusal;
use crate::user_keys::KeyKind;

/// The keys that a request to a model's host carries.
#[derive(Default)]
pub(crate) struct CarriedKeys(Vec<(ShownKey, Option<KeyKind>)>);

impl CarriedKeys {
    /// Whether the agent has chosen its login, which no key of a bundle's may then replace.
    pub(crate) fn has_login(&self) -> bool {
        self.0.iter().any(|(shown, kind)| shown.header == Some("authorization") && *kind == Some(KeyKind::Login))
    }

    pub(crate) fn is_subscription(&self, target: &ModelTarget) -> bool {
        target.api == Api::Anthropic && self.has_login()
    }

    /// Whether `header` holds a key of the user's and nothing else.
    pub(crate) fn vouch_for(&self, header: &str) -> bool {
        let mut there = self.0.iter().filter(|(shown, _)| shown.header == Some(header)).peekable();
        header.ends_with("key") && there.peek().is_some() && there.all(|(_, kind)| kind.is_some())
    }
}

impl Enforcer {
    pub(crate) fn carried_keys(&self, generation: &Generation, host: &Host, head: &Parts) -> CarriedKeys {
        let kind_of = |key: &str| match generation.stand_ins().iter().any(|(_, stand_in)| stand_in == key) {
            true => Some(KeyKind::Given),
            false => self.user_keys().and_then(|keys| keys.kind_of(key, host)),
        };
        let shown = protocols::keys_in(&head.headers, head.uri.query().unwrap_or_default());
        let kinds = Vec::from_iter(shown.iter().map(|shown| kind_of(&shown.key)));
        CarriedKeys(shown.into_iter().zip(kinds).collect())
    }

    /// Call it once the headers that `lent` displaces are gone from `head`.
    pub(crate) fn refuse_foreign_keys(
        &self,
        generation: &Generation,
        subject: Subject<'_>,
        (target, keys): (&ModelTarget, &CarriedKeys),
        (head, lent): (&Parts, Option<&NamedCredential>),
    ) -> Result<(), Refusal> {
        if !target.is_providers && !generation.policy.lends_to(subject.host, subject.port, generation.is_set()) {
            return Ok(());
        }
        let credential = lent.and_then(|lent| generation.vault.credential(&lent.name));
        let goes_on = |name: &str| head.headers.contains_key(name) && credential.is_none_or(|it| !it.sets_header(name));
        match keys.0.iter().find(|(shown, kind)| kind.is_none() && shown.header.is_none_or(goes_on)) {
            Some((ShownKey { header, .. }, _)) => {
                let place = header.map_or("the URL".into(), |name| format!("the header {name}"));
                Err(self.refuse_for(
                    subject,
                    Reason::ForeignCredential,
                    &format!("the key in {place} is not the user's"),
                ))
            }
            None => Ok(()),
        }
    }
}
