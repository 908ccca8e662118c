//! A credential that is one header: a template around the secret, or HTTP Basic. It may go in the URL too.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderName, HeaderValue};
use policy::{CredentialKind, Form, GitWrite};

use crate::credential::{Credential, OnNewSecret, Renewal};
use crate::error::CredentialError;
use crate::fetched::FetchedToken;
use crate::scan::known::for_url;
use crate::stored_secret::{DEFAULT_TTL, StoredSecret};
use crate::token::basic_authorization;

pub(crate) struct HeaderCredential {
    secret: Arc<StoredSecret>,
    /// What is sent in place of the secret, which then only buys this.
    token: Option<Arc<FetchedToken>>,
    header: String,
    form: Form,
    /// GitHub takes an App's token from git only as a password.
    is_password_for_git: bool,
    ttl: Duration,
    /// The stand-in, if it is replaced in the URL.
    in_url: Option<String>,
}

impl HeaderCredential {
    pub(crate) fn new(
        secret: Arc<StoredSecret>,
        token: Option<Arc<FetchedToken>>,
        settings: &policy::Credential,
        stand_in: &str,
    ) -> Self {
        let (ttl, in_url) = (settings.ttl.unwrap_or(DEFAULT_TTL), settings.in_url.then(|| stand_in.to_owned()));
        let is_password_for_git = settings.kind == CredentialKind::GitHubApp;
        Self {
            secret,
            token,
            header: settings.header.clone(),
            form: settings.form.clone(),
            is_password_for_git,
            ttl,
            in_url,
        }
    }

    fn with_value<T>(&self, work: impl FnOnce(&str) -> T) -> Result<T, CredentialError> {
        match &self.token {
            Some(token) => self.secret.with_value(|_| token.with_value(work))?,
            None => self.secret.with_value(work),
        }
    }

    fn put_in_url(&self, head: &mut Parts) -> Result<(), CredentialError> {
        let found = self.in_url.as_ref().zip(head.uri.path_and_query());
        let Some((stand_in, target)) = found.filter(|(stand_in, target)| target.as_str().contains(*stand_in)) else {
            return Ok(());
        };
        let target = self.with_value(|secret| target.as_str().replace(stand_in, &for_url(secret)))?;
        let mut parts = head.uri.clone().into_parts();
        parts.path_and_query = Some(target.try_into().map_err(http::Error::from)?);
        head.uri = http::Uri::from_parts(parts).map_err(http::Error::from)?;
        Ok(())
    }
}

impl Credential for HeaderCredential {
    fn needs_renewal(&self) -> bool {
        self.token.as_ref().map_or_else(|| self.secret.is_stale(self.ttl), |token| token.is_due())
    }

    fn renew<'a>(&'a self, on_new_secret: OnNewSecret<'a>) -> Renewal<'a> {
        Box::pin(async move {
            self.secret.read_again(self.ttl, &on_new_secret).await?;
            let Some(token) = &self.token else { return Ok(()) };
            token.renew(self.secret.with_value(|secret| secret.into())?, &on_new_secret).await
        })
    }

    fn authenticate(&self, head: &mut Parts) -> Result<(), CredentialError> {
        let text = self.with_value(|secret| match &self.form {
            Form::Value(_) if self.is_password_for_git && is_of_git(head.uri.path()) => {
                basic_authorization("x-access-token", secret)
            }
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
        self.token.iter().for_each(|token| token.expire_soon());
    }
}

fn is_of_git(path: &str) -> bool {
    GitWrite::at(path).is_some() || path.ends_with("/info/refs") || path.ends_with("/git-upload-pack")
}
