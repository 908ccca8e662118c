//! What every kind of credential does: given a request, it makes it authentic.

use std::pin::Pin;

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

    /// `body` is all of it, if that was read.
    fn authenticate(&self, head: &mut Parts, body: Option<&[u8]>) -> Result<(), CredentialError>;

    /// Whether `authenticate` overwrites this header, so that the client's value never leaves.
    fn sets_header(&self, name: &str) -> bool;

    /// The origin has answered 401.
    fn note_rejected(&self);
}

/// It never quotes a secret.
#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("its source is not set")]
    NotSet,
    #[error("the kill switch has dropped it")]
    Dropped,
    #[error("{}", .0.what)]
    Unreadable(policy::UserError),
    #[error(transparent)]
    Interrupted(#[from] tokio::task::JoinError),
    #[error(transparent)]
    InvalidHeader(#[from] http::Error),
}
