//! The authority and the signing key that all nodes share.

use std::sync::Arc;
use std::time::SystemTime;

use config::Places;
use policy::UserError;
use proxy::Authority;
use record::{Key, PublicKey};
use serde_json::json;
use store::DatabaseError;

use crate::log;
use crate::tables::{Store, Stored, StoredKeys};

pub(crate) struct Keys {
    pub stored: StoredKeys,
    /// The one that begins new chains, and then those before it.
    pub signing: Vec<Arc<Key>>,
    authority: Arc<Authority>,
    next_authority: Option<(Arc<Authority>, SystemTime)>,
    /// What clients must trust, in PEM.
    pub certificates: String,
}

impl StoredKeys {
    pub(crate) fn sign_with(&mut self, key: &Key) {
        let is_another = |text: &String| Key::parse(text).is_none_or(|other| other.public() != key.public());
        if self.signing.as_ref().is_none_or(is_another) {
            self.former_signing.extend(self.signing.replace(key.secret_text().into()));
            self.former_signing.retain(is_another);
        }
    }

    pub(crate) fn finish_rotation(&mut self) {
        self.authority = self.next_authority.take().map(|next| next.pem).or(self.authority.take());
    }
}

impl Keys {
    /// The stored ones, unless the variable gives another signing key. At the first start, this user's is stored.
    pub(crate) fn settle(store: &Store, places: &Places) -> Result<Self, UserError> {
        let unusable = |error: DatabaseError| {
            UserError::new(
                format!("the daemon's keys cannot be used: {error}"),
                "check its database and its state folder",
            )
        };
        let is_given = Key::is_given_by_variable();
        let before = store.keys().map_err(unusable)?.signing.as_deref().and_then(Key::parse);
        // So that `verify` and `evidence` on this machine know it as their own.
        if let Some(stored) = before.as_ref().filter(|_| !is_given) {
            Key::keep(&places.state, stored.secret_text()).map_err(|error| unusable(error.into()))?;
        }
        let (own, made) =
            (Key::find_or_make(&places.state)?, Authority::generate_pem().map_err(|it| unusable(it.into()))?);
        let settle = |keys: &mut StoredKeys| {
            keys.authority.get_or_insert(made);
            (is_given || keys.signing.is_none()).then(|| keys.sign_with(&own));
        };
        let keys = store.change_keys(settle).and_then(|_| Self::of(store.keys()?, places)).map_err(unusable)?;
        let key = keys.current().public();
        if let Some(was) = before.map(|stored| stored.public()).filter(|was| *was != key) {
            log::warn(
                "key.replaced",
                json!({ "was": was, "key": key, "hint": "restart every node that is given the old one" }),
            );
        } else if !keys.public().contains(&own.public()) {
            log::warn(
                "key.differs",
                json!({ "own": own.public(), "key": key, "hint": "the daemon signs with the stored key" }),
            );
        }
        Ok(keys)
    }

    /// It brings the state folder's copies up to date too.
    pub(crate) fn of(stored: StoredKeys, places: &Places) -> Stored<Self> {
        let other = |error: UserError| DatabaseError::Other(error.what);
        let damaged = || DatabaseError::Damaged("it lacks a key".into());
        let texts =
            [stored.signing.as_ref().ok_or_else(damaged)?].into_iter().chain(stored.former_signing.iter().rev());
        let mut signing =
            texts.map(|text| Key::parse(text).map(Arc::new).ok_or_else(damaged)).collect::<Stored<Vec<_>>>()?;
        let former = Vec::from_iter(signing[1..].iter().map(|key| key.public()));
        match Key::find(&places.state).map_err(other)? {
            Some(given) if Key::is_given_by_variable() => {
                signing.retain(|key| key.public() != given.public());
                signing.insert(0, given.into());
            }
            Some(own) if former.contains(&own.public()) => signing[0].replace(&places.state, &former)?,
            _ => {}
        }
        let authority = Arc::new(Authority::from_pem(stored.authority.as_ref().ok_or_else(damaged)?)?);
        let next = stored.next_authority.as_ref();
        let next_authority =
            next.map(|it| Stored::Ok((Authority::from_pem(&it.pem)?.into(), it.signs_from))).transpose()?;
        let certificates = format!("{}{}", authority.certificate().0, next.map_or("", |next| &next.pem[0]));
        // For those who run the doors without the routes.
        config::replace_file(&places.state.join("ca.pem"), certificates.as_bytes()).map_err(other)?;
        Ok(Self { stored, signing, authority, next_authority, certificates })
    }

    pub(crate) fn current(&self) -> &Arc<Key> {
        &self.signing[0]
    }

    pub(crate) fn public(&self) -> Vec<PublicKey> {
        self.signing.iter().map(|key| key.public()).collect()
    }

    /// The one that signs for hosts now.
    pub(crate) fn authority(&self) -> Arc<Authority> {
        let next = self.next_authority.as_ref().filter(|(_, signs_from)| *signs_from <= SystemTime::now());
        next.map_or(&self.authority, |(next, _)| next).clone()
    }
}
