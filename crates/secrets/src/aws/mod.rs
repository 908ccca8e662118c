//! A credential for AWS. The run signs with stand-in keys, and that signature is replaced by one with the real keys.

mod chunks;
mod operations;
mod signature;
mod signer;

use std::sync::Arc;
use std::time::Duration;

pub use chunks::ChunkSigner;
use http::header::AUTHORIZATION;
use http::request::Parts;
pub use signature::PendingSignature;

use crate::aws_keys::{AwsKeys, stand_in_keys};
use crate::credential::{Credential, OnNewSecret, Renewal};
use crate::error::{CredentialError, Unsignable};
use crate::stored_secret::{DEFAULT_TTL, StoredSecret};

const SECURITY_TOKEN: &str = "x-amz-security-token";

pub(crate) struct AwsCredential {
    secret: Arc<StoredSecret>,
    ttl: Duration,
    stand_in_id: String,
}

impl AwsCredential {
    pub(crate) fn new(name: &str, secret: Arc<StoredSecret>, settings: &policy::Credential) -> Self {
        let [stand_in_id, _] = stand_in_keys(name);
        Self { secret, ttl: settings.ttl.unwrap_or(DEFAULT_TTL), stand_in_id }
    }

    /// A link that somebody else signed needs nothing of the user's.
    fn is_presigned(&self, head: &Parts) -> bool {
        let mut parameters = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        parameters.any(|(name, value)| {
            ["x-amz-credential", "awsaccesskeyid"].contains(&&*name.to_ascii_lowercase())
                && value.starts_with(&self.stand_in_id)
        })
    }
}

impl Credential for AwsCredential {
    fn needs_renewal(&self) -> bool {
        self.secret.is_stale(self.ttl)
    }

    fn renew<'a>(&'a self, on_new_secret: OnNewSecret<'a>) -> Renewal<'a> {
        Box::pin(async move { self.secret.read_again(self.ttl, &on_new_secret).await })
    }

    fn is_wanted_by(&self, head: &Parts) -> bool {
        head.headers.get(AUTHORIZATION).is_some_and(|value| value.as_bytes().starts_with(b"AWS"))
            || self.is_presigned(head)
    }

    fn authenticate(&self, head: &mut Parts) -> Result<(), CredentialError> {
        if self.is_presigned(head) {
            return Err(Unsignable::Presigned.into());
        }
        let keys = self.secret.with_value(AwsKeys::parse)?.map_err(CredentialError::Unreadable)?;
        let pending = PendingSignature::take_from(head, keys)?;
        head.extensions.insert(Arc::new(pending));
        Ok(())
    }

    fn sets_header(&self, name: &str) -> bool {
        name == AUTHORIZATION || name == SECURITY_TOKEN
    }

    fn note_rejected(&self) {
        self.secret.expire_soon();
    }
}
