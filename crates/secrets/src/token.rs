//! Tokens as requests carry them, and those that open what doorward itself listens on.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};

/// The variable with the token that opens whatever doorward listens on.
pub const API_TOKEN: &str = "DOORWARD_API_TOKEN";

/// Refuses a secret of doorward's own, from the variable `name`, that could be guessed.
pub fn check_length(name: &str, secret: &str) -> Result<(), policy::UserError> {
    let hint = "give at least 16 characters, as from `openssl rand -hex 32`";
    if secret.len() < 16 {
        Err(policy::UserError::new(format!("{name} is short enough to be guessed"), hint))
    } else {
        Ok(())
    }
}

/// One of doorward's own secrets, from its environment. A variable that is empty counts as not set.
pub fn secret_in(variable: &str) -> Result<Option<String>, policy::UserError> {
    config::text_variable(variable).map(|value| check_length(variable, &value).map(|()| value)).transpose()
}

/// By digests, so that the time of the comparison tells nothing.
pub fn is_same_secret(one: impl AsRef<[u8]>, other: impl AsRef<[u8]>) -> bool {
    digest(&SHA256, one.as_ref()).as_ref() == digest(&SHA256, other.as_ref()).as_ref()
}

/// The token in the value of an `Authorization` header.
pub fn bearer_token(authorization: &[u8]) -> Option<&str> {
    let (scheme, token) = str::from_utf8(authorization).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub fn basic_authorization(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}
