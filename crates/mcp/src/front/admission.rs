//! Authenticates the clients of a guard that listens on a port.

use std::ffi::OsStr;
use std::net::IpAddr;

use http::StatusCode;
use http::header::{self, HeaderMap, HeaderValue};
use policy::{Host, UserError};
use secrets::{API_TOKEN, bearer_token, check_length, is_same_secret};

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum AdmissionError {
    #[error("the request's Origin is not this machine")]
    ForeignOrigin,
    #[error("the request's Host is not this machine")]
    ForeignHost,
    #[error("send `Authorization: Bearer` and the guard's token")]
    WrongToken,
}

impl AdmissionError {
    pub(super) fn status(&self) -> StatusCode {
        if *self == Self::WrongToken { StatusCode::UNAUTHORIZED } else { StatusCode::FORBIDDEN }
    }
}

pub struct Admission {
    token: Option<String>,
}

impl Admission {
    pub fn new(address: IpAddr, token: Option<&OsStr>) -> Result<Self, UserError> {
        let token = token.map(OsStr::to_string_lossy);
        let token = token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        if !address.is_loopback() {
            let hint = format!("set {API_TOKEN} to a long random text, or listen on 127.0.0.1");
            let missing =
                || UserError::new(format!("other machines can reach {address}, so the guard needs a token"), hint);
            check_length(API_TOKEN, token.ok_or_else(missing)?)?;
        }
        Ok(Self { token: token.map(Into::into) })
    }

    pub(super) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub(super) fn check(&self, headers: &HeaderMap) -> Result<(), AdmissionError> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        let is_local = |place: &str| Host::with_optional_port(place).is_ok_and(|(host, _)| host.is_loopback());
        // After DNS rebinding, both headers hold the web page's own name.
        if text(header::ORIGIN)
            .is_some_and(|origin| !origin.split_once("://").is_some_and(|(_, place)| is_local(place)))
        {
            return Err(AdmissionError::ForeignOrigin);
        }
        let Some(token) = &self.token else {
            let is_for_this_machine = text(header::HOST).is_some_and(is_local);
            return if is_for_this_machine { Ok(()) } else { Err(AdmissionError::ForeignHost) };
        };
        match headers.get(header::AUTHORIZATION).and_then(|value| bearer_token(value.as_bytes())) {
            Some(given) if is_same_secret(given, token) => Ok(()),
            _ => Err(AdmissionError::WrongToken),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn a_token_that_is_not_utf8_is_still_asked_for() {
        let headers = HeaderMap::from_iter([(header::HOST, HeaderValue::from_static("127.0.0.1:7070"))]);
        let check = |token| Admission::new([127, 0, 0, 1].into(), token).unwrap().check(&headers);
        assert_eq!(check(None), Ok(()));
        assert_eq!(check(Some(OsStr::from_bytes(b"dummy-\xff"))), Err(AdmissionError::WrongToken));
    }
}
