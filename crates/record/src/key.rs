//! The Ed25519 key that signs, and its public half.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use policy::UserError;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use secrecy::zeroize::Zeroizing;
use serde_with::{DeserializeFromStr, SerializeDisplay};

const VARIABLE: &str = "DOORWARD_SIGNING_KEY";
const FILE: &str = "signing.key";
/// The public halves of the keys that were replaced, one a line.
const FORMER: &str = "former.keys";

/// With the text that it was read from.
pub struct Key(Ed25519KeyPair, Zeroizing<String>);

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display, SerializeDisplay, DeserializeFromStr,
)]
#[display("{}", hex::encode(_0))]
pub struct PublicKey([u8; 32]);

#[derive(Debug, thiserror::Error)]
#[error("a public key is 64 hex digits, as `doorward evidence key` prints it")]
pub struct InvalidPublicKey;

impl Key {
    /// The key in `DOORWARD_SIGNING_KEY`, or else the one in the state folder, which is made if need be.
    pub fn find_or_make(state: &Path) -> Result<Self, UserError> {
        if let Some(key) = Self::find(state)? {
            return Ok(key);
        }
        let unmade = |why: &dyn fmt::Display| {
            UserError::new(
                format!("cannot make a signing key in {}: {why}", state.display()),
                format!("check that the folder is writable and has room, or set {VARIABLE}"),
            )
        };
        let seed = crate::random::<32>().map(Zeroizing::new);
        seed.and_then(|seed| Self::keep(state, &Zeroizing::new(hex::encode(&seed[..]))))
            .map_err(|error| unmade(&error))?;
        Self::find(state)?.ok_or_else(|| unmade(&"it is a link that leads nowhere"))
    }

    /// The same, but it makes none.
    pub fn find(state: &Path) -> Result<Option<Self>, UserError> {
        const FORMS: &str = "64 hex digits, as from `openssl rand -hex 32`, the same in base64, or PKCS #8 in PEM";
        if let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) {
            let wrong = || UserError::new(format!("{VARIABLE} holds no Ed25519 key"), format!("give {FORMS}"));
            return text.to_str().and_then(Self::parse).map(Some).ok_or_else(wrong);
        }
        let path = state.join(FILE);
        let unusable = |why: &dyn fmt::Display, hint: &str| {
            UserError::new(format!("the signing key {} cannot be used: {why}", path.display()), hint)
        };
        let mut text = Zeroizing::new(String::with_capacity(1024));
        let read = File::open(&path).and_then(|file| (&file).take(1000).read_to_string(&mut text).and(file.metadata()));
        match read {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(unusable(&error, "restore it, or remove it so that a new one is made")),
            Ok(file) if file.mode() & 0o077 != 0 => {
                Err(unusable(&"others have access to it", "`chmod 600` it, or remove it so that a new one is made"))
            }
            Ok(_) => Self::parse(&text)
                .map(Some)
                .ok_or_else(|| unusable(&"it holds no Ed25519 key", &format!("remove it, or write {FORMS}"))),
        }
    }

    /// Stores a key, unless one is there. So of several runs that make one at once, one wins and all use that.
    pub fn keep(state: &Path, text: &str) -> io::Result<()> {
        match draft(state, text)?.persist_noclobber(state.join(FILE)) {
            Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
            _ => Ok(()),
        }
    }

    /// Stores it in the place of the one that is there. What the `former` ones signed still counts as this user's.
    pub fn replace(&self, state: &Path, former: &[PublicKey]) -> io::Result<()> {
        draft(state, &String::from_iter(former.iter().map(|key| format!("{key}\n"))))?.persist(state.join(FORMER))?;
        Ok(draft(state, self.secret_text())?.persist(state.join(FILE)).map(drop)?)
    }

    /// The key that this user signs with, and then those that it has replaced.
    pub fn own(state: &Path) -> Result<Vec<PublicKey>, UserError> {
        let former = std::fs::read_to_string(state.join(FORMER)).unwrap_or_default();
        Ok(Self::find(state)?.map(|key| key.public()).into_iter().chain(former.lines().flat_map(str::parse)).collect())
    }

    pub fn parse(text: &str) -> Option<Self> {
        // Between the dashes of a PEM block stand its two labels and its content.
        let content = text.split("-----").nth(2).unwrap_or(text);
        let content = Zeroizing::new(String::from_iter(content.split_whitespace()));
        let bytes = Zeroizing::new(hex::decode(&*content).ok().or_else(|| BASE64_STANDARD.decode(&*content).ok())?);
        let pair = match bytes.len() {
            32 => Ed25519KeyPair::from_seed_unchecked(&bytes),
            _ => Ed25519KeyPair::from_pkcs8_maybe_unchecked(&bytes),
        };
        Some(Self(pair.ok()?, content))
    }

    /// For a daemon, whose nodes share one key.
    pub fn secret_text(&self) -> &str {
        &self.1
    }

    pub fn is_given_by_variable() -> bool {
        std::env::var_os(VARIABLE).is_some_and(|text| !text.is_empty())
    }

    pub fn public(&self) -> PublicKey {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(self.0.public_key().as_ref());
        PublicKey(bytes)
    }

    pub(crate) fn sign(&self, message: &[u8]) -> impl AsRef<[u8]> + use<> {
        self.0.sign(message)
    }
}

fn draft(state: &Path, text: &str) -> io::Result<tempfile::NamedTempFile> {
    crate::make_private_folder(state)?;
    let mut draft = tempfile::NamedTempFile::with_prefix_in(".key", state)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all().map(|()| draft)
}

impl PublicKey {
    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(message, signature).is_ok()
    }
}

impl FromStr for PublicKey {
    type Err = InvalidPublicKey;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim(), &mut bytes).map_err(|_| InvalidPublicKey)?;
        Ok(Self(bytes))
    }
}
