//! A credential that is one header: a template around the secret, or HTTP Basic.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use policy::Form;

use crate::credential::{Credential, CredentialError, OnNewSecret, Renewal};
use crate::stored_secret::StoredSecret;

const DEFAULT_TTL: Duration = Duration::from_secs(300);

pub(crate) struct HeaderCredential {
    secret: Arc<StoredSecret>,
    header: String,
    form: Form,
    ttl: Duration,
}

impl HeaderCredential {
    pub(crate) fn new(secret: Arc<StoredSecret>, settings: &policy::Credential) -> Self {
        let ttl = settings.ttl.unwrap_or(DEFAULT_TTL);
        Self { secret, header: settings.header.clone(), form: settings.form.clone(), ttl }
    }
}

impl Credential for HeaderCredential {
    fn needs_renewal(&self) -> bool {
        self.secret.is_stale(self.ttl)
    }

    fn renew<'a>(&'a self, on_new_secret: OnNewSecret<'a>) -> Renewal<'a> {
        Box::pin(self.secret.read_again(self.ttl, on_new_secret))
    }

    fn authenticate(&self, head: &mut Parts, _: Option<&[u8]>) -> Result<(), CredentialError> {
        let text = self.secret.with_value(|secret| match &self.form {
            Form::Value(template) => template.replacen("{}", secret, 1),
            Form::BasicUser(user) => basic_authorization(user, secret),
        })?;
        let mut value = HeaderValue::try_from(text).map_err(http::Error::from)?;
        value.set_sensitive(true);
        head.headers.insert(HeaderName::try_from(&self.header).map_err(http::Error::from)?, value);
        Ok(())
    }

    fn sets_header(&self, name: &str) -> bool {
        name == self.header
    }

    fn note_rejected(&self) {
        self.secret.expire_soon();
    }
}

pub fn basic_authorization(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}
