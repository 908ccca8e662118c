//! What can go wrong. No message quotes a URL, which may be a secret.

use std::path::PathBuf;

/// Each message follows the name of the setting that holds the URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("is not an HTTP or HTTPS URL")]
    NotHttp,
    #[error("must begin with `https://`")]
    NeedsTls,
}

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("{} holds no certificate in PEM", .0.display())]
    NoCertificate(PathBuf),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

/// Why a call got no answer.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the URL cannot be used")]
    Url,
    #[error("{0}")]
    Io(std::io::Error),
    #[error("{0}")]
    Tls(rustls::Error),
    #[error("it did not answer in time")]
    Timeout,
    #[error("its name was not found")]
    HostNotFound,
    #[error("it does not speak HTTP/1.1")]
    Protocol,
    #[error("the proxy did not connect to it")]
    Proxy,
    #[error("the call failed")]
    Other,
}

/// Some of the library's errors quote the URL, so only those are kept that do not.
impl From<ureq::Error> for CallError {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Io(error) => Self::Io(error),
            ureq::Error::Rustls(error) => Self::Tls(error),
            ureq::Error::Timeout(_) => Self::Timeout,
            ureq::Error::HostNotFound => Self::HostNotFound,
            ureq::Error::Protocol(_) => Self::Protocol,
            ureq::Error::ConnectProxyFailed(_) | ureq::Error::InvalidProxyUrl => Self::Proxy,
            _ => Self::Other,
        }
    }
}
