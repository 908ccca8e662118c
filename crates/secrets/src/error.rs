//! Why a request cannot be given its credential.

use http_client::{CallError, UrlError};

/// It never quotes a secret.
#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("its source is not set")]
    NotSet,
    #[error("the kill switch has dropped it")]
    Dropped,
    #[error("{}; {}", .0.what, .0.hint)]
    Unreadable(policy::UserError),
    #[error("no token was issued: {0}")]
    NotIssued(std::sync::Arc<FetchError>),
    #[error(transparent)]
    Unsignable(#[from] Unsignable),
    #[error(transparent)]
    Interrupted(#[from] tokio::task::JoinError),
    #[error(transparent)]
    InvalidHeader(#[from] http::Error),
}

/// It quotes of an answer only its status and the code of its error.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("the token's URL {0}")]
    Url(#[from] UrlError),
    #[error("the issuer cannot be reached: {0}")]
    Call(#[from] CallError),
    #[error("the issuer answered with status {status}{}", code.as_ref().map(|code| format!(" and `{code}`")).unwrap_or_default())]
    Refused { status: u16, code: Option<String> },
    #[error("the issuer's answer holds no bearer token")]
    NoToken,
    #[error("the private key cannot sign")]
    Key,
    #[error("`[git]` names no repository of the account that installed the App")]
    NoRepository,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unsignable {
    #[error("a presigned link is not signed again, since whoever held it could use it outside the run")]
    Presigned,
    #[error("{0} returns new keys, which would then be inside the run")]
    ReturnsKeys(String),
    #[error("its operation cannot be read, and some of this service's return new keys")]
    UnknownOperation,
    #[error("only AWS4-HMAC-SHA256 is signed again, with the time in x-amz-date")]
    Scheme,
    #[error("a stream of signed events is not signed again")]
    Events,
    #[error("a body of more than 100 MiB is signed only if the client gives x-amz-content-sha256")]
    TooLarge,
    #[error("its body is not in signed chunks of at most 16 MiB")]
    Chunks,
}
