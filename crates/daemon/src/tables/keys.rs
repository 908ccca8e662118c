//! The fleet's authorities and signing keys, each encrypted.

use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use store::Database;

use super::connection::Store;
use super::fleet::{Stored, next_revision, set_value, value};

#[derive(Clone, PartialEq)]
pub(crate) struct StoredKeys {
    /// Its certificate and its key, in PEM.
    pub authority: Option<[String; 2]>,
    pub next_authority: Option<NextAuthority>,
    pub signing: Option<String>,
    /// They are kept to seal the chains that they began. The oldest first.
    pub former_signing: Vec<String>,
}

/// Clients are given it at once, so that they trust it by the time that it signs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct NextAuthority {
    pub pem: [String; 2],
    pub signs_from: SystemTime,
}

const NAMES: [&str; 4] = ["authority", "next authority", "signing key", "former signing keys"];

impl Store {
    fn secret<T: DeserializeOwned + Default>(&self, database: &mut Database, name: &str) -> Stored<T> {
        value(database, name)?.map_or_else(|| Ok(T::default()), |text| self.cipher.open(name, &text))
    }

    fn read_keys(&self, database: &mut Database) -> Stored<StoredKeys> {
        Ok(StoredKeys {
            authority: self.secret(database, NAMES[0])?,
            next_authority: self.secret(database, NAMES[1])?,
            signing: self.secret(database, NAMES[2])?,
            former_signing: self.secret(database, NAMES[3])?,
        })
    }

    pub(crate) fn keys(&self) -> Stored<StoredKeys> {
        self.with(|database| database.transaction(None, |database| self.read_keys(database)))
    }

    /// Returns the revision that has the change, or 0 if there is none.
    pub(crate) fn change_keys(&self, change: impl FnOnce(&mut StoredKeys)) -> Stored<u64> {
        self.change(|database| {
            let (before, mut keys) = self.read_keys(database).map(|keys| (keys.clone(), keys))?;
            change(&mut keys);
            if keys == before {
                return Ok(0);
            }
            set_value(database, NAMES[0], &self.cipher.seal(NAMES[0], &keys.authority)?)?;
            set_value(database, NAMES[1], &self.cipher.seal(NAMES[1], &keys.next_authority)?)?;
            set_value(database, NAMES[2], &self.cipher.seal(NAMES[2], &keys.signing)?)?;
            set_value(database, NAMES[3], &self.cipher.seal(NAMES[3], &keys.former_signing)?)?;
            next_revision(database)
        })
    }
}
