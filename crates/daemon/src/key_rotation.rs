//! Replaces the authority and the signing key while runs go on.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use proxy::Authority;
use record::Key;
use sandbox::lock;

use crate::caller::Caller;
use crate::failure::Failure;
use crate::keys::Keys;
use crate::node::Node;
use crate::tables::{NextAuthority, Stored, StoredKeys};

/// The old authority stays in the bundle for so long after the new one signs, for a node whose clock is behind.
const CLOCK_MARGIN: Duration = Duration::from_secs(60);

impl Node {
    pub(crate) fn keys(&self) -> Arc<Keys> {
        lock(&self.keys).clone()
    }

    pub(crate) fn read_keys(&self) -> Stored<()> {
        // So that an older reading never replaces a newer one.
        static TURN: Mutex<()> = Mutex::new(());
        let (_turn, stored) = (lock(&TURN), self.store.keys()?);
        if stored != self.keys().stored {
            *lock(&self.keys) = Keys::of(stored, &self.places)?.into();
        }
        self.update_authority();
        Ok(())
    }

    pub(crate) fn update_authority(&self) {
        *lock(&self.authority) = self.keys().authority();
    }

    /// Drops the old authority once no node signs with it.
    pub(crate) fn finish_rotation(&self) -> Stored<()> {
        let is_over = |keys: &StoredKeys| {
            keys.next_authority.as_ref().is_some_and(|next| next.signs_from + CLOCK_MARGIN < SystemTime::now())
        };
        if is_over(&self.keys().stored) {
            self.store.change_keys(|keys| _ = is_over(keys).then(|| keys.finish_rotation()))?;
        }
        Ok(())
    }

    /// While a new one waits, this only changes when that signs. Returns that time, and the nodes that lag.
    pub(crate) fn rotate_authority(
        &self,
        caller: &Caller,
        overlap: Duration,
    ) -> Result<(SystemTime, Vec<String>), Failure> {
        let (made, now) = (Authority::generate_pem()?, SystemTime::now());
        let signs_from = now + overlap;
        let revision = self.store.change_keys(|keys| {
            keys.next_authority.as_ref().is_some_and(|next| next.signs_from <= now).then(|| keys.finish_rotation());
            keys.next_authority.get_or_insert(NextAuthority { pem: made, signs_from }).signs_from = signs_from;
            overlap.is_zero().then(|| keys.finish_rotation());
        })?;
        let detail = Some(format!("the new one signs from {}", control::Moment::shown(signs_from)));
        self.note(record::Operator { detail, ..caller.did("rotate", "authority") });
        self.read_keys()?;
        Ok((signs_from, self.await_nodes(revision)?))
    }

    /// Returns the nodes that lag.
    pub(crate) fn rotate_signing_key(&self, caller: &Caller) -> Result<Vec<String>, Failure> {
        if Key::is_given_by_variable() {
            return Err(Failure::conflict(
                "DOORWARD_SIGNING_KEY gives this node its key\n    hint: change that, and restart one node after another",
            ));
        }
        let key = Key::parse(&hex::encode(record::random::<32>()?))
            .ok_or_else(|| Failure::unavailable("no key could be made"))?;
        let revision = self.store.change_keys(|keys| keys.sign_with(&key))?;
        // This chain has an earlier key, which so vouches for the new one.
        self.note(record::Operator { detail: Some(key.public().to_string()), ..caller.did("rotate", "signing-key") });
        self.read_keys()?;
        Ok(self.await_nodes(revision)?)
    }
}
