//! A credential that is one header: a template around the secret, or HTTP Basic. It may go in the URL too.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use policy::Form;

use crate::credential::{Credential, CredentialError, OnNewSecret, Renewal};
use crate::scan::known::for_url;
use crate::stored_secret::StoredSecret;

const DEFAULT_TTL: Duration = Duration::from_secs(300);

pub(crate) struct HeaderCredential {
    secret: Arc<StoredSecret>,
    header: String,
    form: Form,
    ttl: Duration,
    /// The stand-in, if it is replaced in the URL.
    in_url: Option<String>,
}

impl HeaderCredential {
    pub(crate) fn new(secret: Arc<StoredSecret>, settings: &policy::Credential, stand_in: &str) -> Self {
        let (ttl, in_url) = (settings.ttl.unwrap_or(DEFAULT_TTL), settings.in_url.then(|| stand_in.to_owned()));
        Self { secret, header: settings.header.clone(), form: settings.form.clone(), ttl, in_url }
    }

    fn put_in_url(&self, head: &mut Parts) -> Result<(), CredentialError> {
        let found = self.in_url.as_ref().zip(head.uri.path_and_query());
        let Some((stand_in, target)) = found.filter(|(stand_in, target)| target.as_str().contains(*stand_in)) else {
            return Ok(());
        };
        let target = self.secret.with_value(|secret| target.as_str().replace(stand_in, &for_url(secret)))?;
        let mut parts = head.uri.clone().into_parts();
        parts.path_and_query = Some(target.try_into().map_err(http::Error::from)?);
        head.uri = http::Uri::from_parts(parts).map_err(http::Error::from)?;
        Ok(())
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
        self.put_in_url(head)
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
