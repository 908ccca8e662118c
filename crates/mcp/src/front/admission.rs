//! Who may speak to a listening guard.

use std::ffi::OsStr;
use std::net::IpAddr;

use http::StatusCode;
use http::header::{self, HeaderMap, HeaderValue};
use policy::{Host, UserError};
use secrets::API_TOKEN;
use secrets::bearer_token;
use secrets::check_length;
use secrets::is_same_secret;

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

    pub(super) fn check(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        let is_local = |place: &str| Host::with_optional_port(place).is_ok_and(|(host, _)| host.is_loopback());
        // A page whose name was made to lead here sends that name in both.
        if text(header::ORIGIN)
            .is_some_and(|origin| !origin.split_once("://").is_some_and(|(_, place)| is_local(place)))
        {
            return Err((StatusCode::FORBIDDEN, "the request's Origin is not this machine"));
        }
        let Some(token) = &self.token else {
            let is_meant = text(header::HOST).is_some_and(is_local);
            return if is_meant {
                Ok(())
            } else {
                Err((StatusCode::FORBIDDEN, "the request's Host is not this machine"))
            };
        };
        match headers.get(header::AUTHORIZATION).and_then(|value| bearer_token(value.as_bytes())) {
            Some(given) if is_same_secret(given, token) => Ok(()),
            _ => Err((StatusCode::UNAUTHORIZED, "send `Authorization: Bearer` and the guard's token")),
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
        assert_eq!(check(Some(OsStr::from_bytes(b"dummy-\xff"))).unwrap_err().0, StatusCode::UNAUTHORIZED);
    }
}
