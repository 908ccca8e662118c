//! Finds the secret within a longer value. A client sends the password, and not the URL that it read it from.

use config::{looks_secret, url_passwords};
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// A URL's password, a header's token, and what a connection string or a JSON object names as a secret.
pub(crate) fn secrets_within(value: &str) -> Vec<String> {
    let is_secret = |name: &str, value: &str| looks_secret(&format!("_{}", name.trim()), value.as_ref());
    let passwords = url_passwords(value).map(|password| percent_decode_str(password).decode_utf8_lossy().into_owned());
    let words = Vec::from_iter(value.split_whitespace());
    let is_scheme = |word: &str| ["bearer", "basic", "token"].contains(&word.to_ascii_lowercase().as_str());
    let tokens = words.windows(2).filter(|pair| is_scheme(pair[0])).map(|pair| pair[1].to_owned());
    let settings = (value.split([';', '&', '?', ' ']).filter_map(|setting| setting.split_once('=')))
        .filter(|(name, value)| is_secret(name, value) || name.ends_with("Key"))
        .map(|(_, value)| value.trim_matches(['"', '\'']).to_owned());
    let fields = serde_json::from_str::<serde_json::Map<String, Value>>(value).into_iter().flatten();
    let fields =
        fields.filter_map(|(name, field)| field.as_str().filter(|text| is_secret(&name, text)).map(str::to_owned));
    passwords
        .chain(tokens)
        .chain(settings)
        .chain(fields)
        .filter(|part| part != value && !part.contains("://"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secret_part_is_found_and_no_other() {
        for value in [
            "postgres://app:Xk39%2Ffjq0@db/x",
            "postgres://app@db/x?sslmode=require&password=Xk39/fjq0",
            "Authorization: Bearer Xk39/fjq0",
            "Server=db7.example;Pwd=Xk39/fjq0;",
            "AccountName=store7;AccountKey=Xk39/fjq0",
            r#"{"client_id": "a1b2c3d4e5", "client_secret": "Xk39/fjq0", "token_uri": "https://a.test/t"}"#,
        ] {
            assert_eq!(secrets_within(value), ["Xk39/fjq0"], "{value}");
        }
        assert!(secrets_within("Xk39fjq0==").is_empty());
    }
}
