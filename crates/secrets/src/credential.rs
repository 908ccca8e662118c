//! What every kind of credential does: given a request, it makes it authentic.

use std::pin::Pin;

use crate::CredentialError;
use http::request::Parts;
use secrecy::SecretString;

/// Is told of a new secret before any request can carry it, so that the scanners know it by then.
pub type OnNewSecret<'a> = Box<dyn Fn(&SecretString) + Send + Sync + 'a>;
pub type Renewal<'a> = Pin<Box<dyn Future<Output = Result<(), CredentialError>> + Send + 'a>>;

/// Renewing is apart from authenticating since it can take long, and a halt may come in between.
pub trait Credential: Send + Sync {
    fn needs_renewal(&self) -> bool;

    /// Reads or fetches the secret again, once for all requests that wait.
    fn renew<'a>(&'a self, on_new_secret: OnNewSecret<'a>) -> Renewal<'a>;

    /// Whether the request is one that this kind can authenticate. Another goes on as it is.
    fn is_wanted_by(&self, _: &Parts) -> bool {
        true
    }

    /// What covers the body too is left in the head's extensions, to be finished just before it is sent.
    fn authenticate(&self, head: &mut Parts) -> Result<(), CredentialError>;

    /// Whether `authenticate` overwrites this header, so that the client's value never leaves.
    fn sets_header(&self, name: &str) -> bool;

    /// The origin has answered 401.
    fn note_rejected(&self);
}
