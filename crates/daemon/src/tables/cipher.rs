//! Encrypts what the database must not show. One random data key does that. The database holds it only
//! under a passphrase that it never sees, so changing the passphrase rewrites one value.

use std::io;
use std::num::NonZeroU32;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use policy::UserError;
use record::random;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use ring::{hmac, pbkdf2};
use secrets::{API_TOKEN, secret_in};
use serde::Serialize;
use serde::de::DeserializeOwned;
use store::{Database, DatabaseError};

use super::fleet::{Stored, set_value, value};

const STORE_KEY: &str = "DOORWARD_STORE_KEY";
const OLD_STORE_KEY: &str = "DOORWARD_OLD_STORE_KEY";
const DATA_KEY: &str = "data key";
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

/// For a token, which is too long to be guessed from it.
pub(crate) fn hash(token: &[u8]) -> String {
    hex::encode(digest(&SHA256, token))
}

/// The one to use, then those that may have been used before.
pub(super) struct Passphrases(Vec<String>);

impl Passphrases {
    fn or(usual: Option<String>) -> Result<Self, UserError> {
        Ok(Self([secret_in(STORE_KEY)?, usual, secret_in(OLD_STORE_KEY)?].into_iter().flatten().collect()))
    }

    /// Without the variable, a file in the state folder.
    pub(super) fn beside(state: &Path) -> Result<Self, UserError> {
        let file = state.join("store.key");
        let make = || {
            config::replace_file(&file, hex::encode(random::<32>()?).as_bytes())
                .map_err(|problem| io::Error::other(problem.what))
        };
        let is_needed = !file.exists() && secret_in(STORE_KEY)?.is_none();
        match is_needed.then(make).transpose().and_then(|_| std::fs::read_to_string(&file)) {
            Ok(text) => Self::or(Some(text.trim().into())),
            Err(error) if error.kind() == io::ErrorKind::NotFound && !is_needed => Self::or(None),
            Err(error) => Err(UserError::new(
                format!("cannot use {}: {error}", file.display()),
                format!("fix that, or set {STORE_KEY}"),
            )),
        }
    }

    /// Without the variable, the one secret that nodes are likely to share already.
    pub(super) fn of_all_nodes() -> Result<Self, UserError> {
        match secret_in(STORE_KEY)?.is_some() || secret_in(API_TOKEN)?.is_some() {
            true => Self::or(secret_in(API_TOKEN)?),
            false => Err(UserError::new(
                "there is no key with which to encrypt what goes into the database",
                format!("give every node the same {STORE_KEY}, as from `openssl rand -hex 32`"),
            )),
        }
    }
}

pub(super) struct Cipher {
    encrypting: LessSafeKey,
    deriving: hmac::Key,
}

impl Cipher {
    fn new(key: &[u8; 32]) -> Stored<Self> {
        let deriving = hmac::Key::new(hmac::HMAC_SHA256, key);
        let encrypting = UnboundKey::new(&CHACHA20_POLY1305, hmac::sign(&deriving, b"encryption").as_ref());
        Ok(Self {
            encrypting: LessSafeKey::new(encrypting.map_err(|_| io::Error::other("the key does not fit"))?),
            deriving,
        })
    }

    fn of_passphrase(passphrase: &str, salt: &str) -> Stored<Self> {
        let mut key = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt.as_bytes(), passphrase.as_bytes(), &mut key);
        Self::new(&key)
    }

    /// The database's own, which is made if need be.
    pub(super) fn of(database: &mut Database, Passphrases(all): &Passphrases) -> Stored<Result<Self, UserError>> {
        let wrapped = |key: &[u8; 32]| {
            let (salt, wanted) = (hex::encode(random::<16>()?), all.first().map_or("", String::as_str));
            Stored::Ok(format!("{salt} {}", Self::of_passphrase(wanted, &salt)?.seal(DATA_KEY, key)?))
        };
        if value(database, DATA_KEY)?.is_none() {
            let statement = "INSERT INTO doorward_fleet VALUES ($1, $2) ON CONFLICT DO NOTHING";
            database.execute(statement, &[DATA_KEY.into(), wrapped(&random()?)?.as_str().into()])?;
        }
        let stored = value(database, DATA_KEY)?.unwrap_or_default();
        let (salt, sealed) = stored.split_once(' ').unwrap_or_default();
        for (place, passphrase) in all.iter().enumerate() {
            if let Ok(key) = Self::of_passphrase(passphrase, salt)?.open(DATA_KEY, sealed) {
                if place > 0 {
                    set_value(database, DATA_KEY, &wrapped(&key)?)?;
                }
                return Self::new(&key).map(Ok);
            }
        }
        Ok(Err(UserError::new(
            "the stored runs are encrypted under another key",
            format!(
                "set {STORE_KEY} as on the other nodes. If that, or {API_TOKEN} in its place, has changed, give the former in {OLD_STORE_KEY} once"
            ),
        )))
    }

    /// 64 hex digits that only this key and `purpose` give.
    pub(super) fn derive(&self, purpose: &str) -> String {
        hex::encode(hmac::sign(&self.deriving, format!("derived {purpose}").as_bytes()))
    }

    /// It opens only for the same `place`, so that one row's secrets cannot be moved into another.
    pub(super) fn seal(&self, place: &str, value: &impl Serialize) -> Stored<String> {
        let (nonce, mut bytes) = (random::<NONCE_LEN>()?, serde_json::to_vec(value).map_err(io::Error::from)?);
        let sealed =
            self.encrypting.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(place), &mut bytes);
        sealed.map_err(|_| io::Error::other("it is too long to encrypt"))?;
        Ok(BASE64_STANDARD.encode([&nonce[..], &bytes].concat()))
    }

    pub(super) fn open<T: DeserializeOwned>(&self, place: &str, text: &str) -> Stored<T> {
        let open = || {
            let mut bytes = BASE64_STANDARD.decode(text).ok()?;
            let (nonce, sealed) = bytes.split_first_chunk_mut()?;
            let plain =
                self.encrypting.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(place), sealed).ok()?;
            serde_json::from_slice(plain).ok()
        };
        open().ok_or_else(|| DatabaseError::Damaged(format!("what is stored for `{place}` does not decrypt")))
    }
}
