//! Reads a GitHub App's private key.

use base64::prelude::{BASE64_STANDARD, Engine};
use policy::UserError;
use ring::signature::RsaKeyPair;
use secrecy::SecretString;

/// The base64 of the key in a PEM file, as one line. In a variable its line breaks are often written as `\n`.
pub(crate) fn private_key_in(pem: &str) -> Result<SecretString, UserError> {
    let body = pem.split("-----").nth(2).unwrap_or_default().replace("\\n", "").replace(char::is_whitespace, "");
    let hint = "give the `.pem` file that GitHub made for the App";
    key_of(&body)
        .map(|_| body.into())
        .ok_or_else(|| UserError::new("its source is not an RSA private key in PEM", hint))
}

pub(crate) fn key_of(body: &str) -> Option<RsaKeyPair> {
    let der = BASE64_STANDARD.decode(body).ok()?;
    RsaKeyPair::from_der(&der).or_else(|_| RsaKeyPair::from_pkcs8(&der)).ok()
}
