//! Secrets that doorward itself holds: their stand-ins, and the spellings in which they travel.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use policy::{Issuers, SecretKind};
use ring::digest::{SHA256, digest};
use secrecy::{ExposeSecret, SecretString};

use crate::scan::shapes::SHAPES;

/// Anything shorter turns up in ordinary text.
pub(super) const MIN_SECRET: usize = 8;

#[derive(Clone)]
pub(crate) struct Known {
    pub(crate) detector: Arc<str>,
    pub(super) secret: SecretString,
    pub(super) kind: SecretKind,
    /// Those who may be sent it.
    pub(super) issuers: Issuers,
    /// Only a credential has one.
    pub(super) stand_in: Option<String>,
}

impl Known {
    pub(crate) fn credential(name: &str, secret: &SecretString, stand_in: &str) -> Self {
        Self {
            detector: format!("credential {name}").into(),
            secret: secret.clone(),
            kind: SecretKind::Known,
            issuers: Issuers::NONE,
            stand_in: Some(stand_in.to_owned()),
        }
    }

    pub(crate) fn of_agent_login(token: &str, issuers: Issuers) -> Self {
        Self {
            detector: "the agent's login".into(),
            secret: token.into(),
            kind: SecretKind::Known,
            issuers,
            stand_in: None,
        }
    }

    pub(crate) fn issued_by(self, issuers: Issuers) -> Self {
        Self { issuers, ..self }
    }

    /// Whether it is `value`, and is treated at least as strictly as a login.
    pub(crate) fn is(&self, value: &str) -> bool {
        self.kind == SecretKind::Known && self.secret.expose_secret() == value
    }

    /// The end of a token, which is what tells it from another of its kind. A git delta may hold only that.
    pub(crate) fn distinctive_part(&self) -> Option<Self> {
        let value = self.secret.expose_secret();
        let is_token =
            value.len() >= 24 && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_+/=".contains(&byte));
        let part = value
            .get(value.len() / 2..value.len().saturating_sub(2))
            .filter(|part| is_token && !could_be_ordinary("", part))?;
        Some(Self { secret: part.into(), stand_in: None, ..self.clone() })
    }

    /// A value that could be ordinary text counts only with its variable before it, and only if it is no common one.
    pub(crate) fn of_project(file: &str, variable: &str, secret: SecretString) -> Option<Self> {
        const COMMON: &[&str] = &["changeme", "password", "postgres"];
        let value = secret.expose_secret();
        let is_chosen =
            variable.contains("PASSWORD") && value.len() >= 8 && value.bytes().all(|it| it.is_ascii_alphanumeric());
        let line = (is_chosen && !COMMON.contains(&value)).then(|| format!("{variable}={value}").into());
        let known = Self::withheld(variable, secret).filter(|known| known.kind == SecretKind::Known);
        let known = known.or_else(|| Self::withheld(variable, line?))?;
        Some(Self { detector: format!("{file} {variable}").into(), kind: SecretKind::Project, ..known })
    }

    /// `None` for a value that only says where a secret is, or that is a plain word such as `postgres`.
    pub(crate) fn withheld(variable: &str, secret: SecretString) -> Option<Self> {
        let value = secret.expose_secret();
        let is_path = value.starts_with('/') && std::path::Path::new(value).exists();
        let is_word = value.len() < 16 && value.bytes().all(|byte| byte.is_ascii_lowercase());
        let kind = if could_be_ordinary(variable, value) { SecretKind::Ordinary } else { SecretKind::Known };
        let detector = format!("withheld {variable}").into();
        (!is_path && !is_word).then_some(Self { detector, secret, kind, issuers: Issuers::NONE, stand_in: None })
    }
}

/// A value that passes a client's checks of the real one: the same well-known prefix, length,
/// separators and alphabet. It follows from the credential's name, so it tells nothing more, and
/// an agent that remembers having seen it is not surprised by the next run.
pub(crate) fn stand_in(name: &str, secret: &str) -> String {
    let prefix = SHAPES
        .iter()
        .flat_map(|shape| shape.prefixes)
        .find(|prefix| secret.starts_with(**prefix))
        .map_or("", |prefix| prefix);
    let body = &secret.as_bytes()[prefix.len()..];
    let is_separator = |byte: &u8| b"-_.".contains(byte);
    let alphabets: [&[u8]; 3] = [b"0123456789", b"0123456789abcdef", b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"];
    let fitting =
        alphabets.into_iter().find(|alphabet| body.iter().all(|byte| alphabet.contains(byte) || is_separator(byte)));
    let alphabet = fitting.unwrap_or(b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
    let noise =
        (0u32..).flat_map(|block| digest(&SHA256, format!("stand-in {name} {block}").as_bytes()).as_ref().to_vec());
    let made = body
        .iter()
        .zip(noise)
        .map(|(byte, noise)| if is_separator(byte) { *byte } else { alphabet[usize::from(noise) % alphabet.len()] });
    prefix.chars().chain(made.map(char::from)).collect()
}

/// Some servers read a token's colon in a path only if it is raw.
const SAFE_IN_URL: &str = "-_.~:";

/// A secret as it is put in a path or a query.
pub(crate) fn for_url(secret: &str) -> String {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || SAFE_IN_URL.as_bytes().contains(&byte);
    percent_encoded(secret, is_safe).into_iter().next().unwrap_or_default()
}

/// A value plain, escaped for JSON, in hex, in URL encoding and in base64, always in this order.
pub(super) fn spellings(value: &str) -> Vec<String> {
    let json = &json_escaped(value);
    let mut all =
        vec![value.to_owned(), json.to_owned(), json.replace('/', "\\/"), hex::encode(value), hex::encode_upper(value)];
    // Python escapes all but ASCII, Go escapes what HTML reads, and a tool's JSON is escaped again in a conversation.
    all.extend([
        unicode_escaped(json, |letter| !letter.is_ascii()),
        unicode_escaped(json, |letter| "<>&".contains(letter)),
        json_escaped(json),
    ]);
    // Encoders disagree about which marks are safe, and about the case of the digits.
    for safe in [SAFE_IN_URL, "-_.~", "-_.~/", "-_.~!*'()", "-_.*", ""] {
        let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || safe.as_bytes().contains(&byte);
        all.extend(percent_encoded(value, is_safe));
    }
    all.extend(percent_encoded(value, |_| false));
    // Within longer text it can begin at any of three places in a group. The characters that it
    // shares with its neighbours are left out.
    for offset in 0..3 {
        let shifted = [&[0; 2][..offset], value.as_bytes()].concat();
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        all.extend(
            [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD]
                .map(|engine| engine.encode(&shifted).get(own.clone()).unwrap_or_default().to_owned()),
        );
    }
    all
}

fn json_escaped(value: &str) -> String {
    let quoted = serde_json::Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn unicode_escaped(json: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let mut text = String::new();
    for letter in json.chars() {
        match is_escaped(letter) {
            true => text.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            false => text.push(letter),
        }
    }
    text
}

fn percent_encoded(value: &str, is_safe: impl Fn(u8) -> bool) -> [String; 2] {
    [b"0123456789ABCDEF", b"0123456789abcdef"].map(|digits| {
        let mut text = String::new();
        for byte in value.bytes() {
            match is_safe(byte) {
                true => text.push(byte.into()),
                false => {
                    text.extend([b'%', digits[usize::from(byte >> 4)], digits[usize::from(byte & 15)]].map(char::from))
                }
            }
        }
        text
    })
}

/// From this length on, words are taken for a passphrase.
const MIN_PASSPHRASE: usize = 16;

/// How the name of a variable ends that says something about a secret, as `AUTH_TYPE` does.
const SETTINGS: &[&str] = &[
    "ACCOUNT", "AUDIENCE", "BACKEND", "DIR", "DOMAIN", "EMAIL", "ENDPOINT", "FILE", "HEADER", "HOST", "ISSUER",
    "METHOD", "MODE", "NAME", "PATH", "PROVIDER", "SCOPE", "SCOPES", "SERVER", "TYPE", "URI", "URL", "USER",
    "USERNAME",
];

fn could_be_ordinary(variable: &str, value: &str) -> bool {
    if !value.split(|mark| " -_.:/@~,".contains(mark)).all(is_word) {
        return false;
    }
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    if let Some((login, _)) = authority.and_then(|authority| authority.rsplit_once('@')) {
        // As in `postgres://postgres:postgres@localhost`, which manuals print.
        return login.split_once(':').is_some_and(|(user, password)| user == password || password == "password");
    }
    let ending = variable.rsplit('_').next().unwrap_or_default();
    value.len() < MIN_PASSPHRASE
        || ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        || (SETTINGS.iter().any(|setting| setting.eq_ignore_ascii_case(ending)) && !variable.contains("WEBHOOK"))
}

/// A number, or letters in one case or capitalised, which a few digits may follow.
fn is_word(text: &str) -> bool {
    let letters = text.trim_end_matches(|last: char| last.is_ascii_digit()).as_bytes();
    let Some((first, rest)) = letters.split_first() else { return text.len() < MIN_PASSPHRASE };
    let is_one_case = letters.iter().all(u8::is_ascii_uppercase)
        || (first.is_ascii_alphabetic() && rest.iter().all(u8::is_ascii_lowercase));
    is_one_case && letters.len() < MIN_PASSPHRASE && text.len() - letters.len() <= 5
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_numbers_and_settings_are_ordinary_and_passwords_are_not() {
        let is_ordinary = |line: &str| line.split_once('=').is_some_and(|(name, value)| could_be_ordinary(name, value));
        for line in [
            "DB_PASSWORD=Password",
            "DB_PASSWORD=postgres123",
            "DB_PASSWORD=test-password",
            "TOKEN_TTL=86400000",
            "AUTH_TYPE=client_credentials",
            "AUTH_URL=https://login.example.com/oauth2/v1",
            "SSH_KEY=~/.ssh/id_ed25519",
            "DATABASE_URL=postgres://postgres:postgres@localhost:5432/app",
        ] {
            assert!(is_ordinary(line), "{line}");
        }
        for line in [
            "DB_PASSWORD=correct-horse-battery-staple",
            "DB_PASSWORD=xK9mPq2v",
            "DB_PASSWORD=Summer2024!",
            "API_KEY=7f3a9c1e5b2d",
            "API_KEY=4929173650284417",
            "AUTH_URL=https://example.com/hook/7f3a9c1e5b2d",
            "WEBHOOK_URL=https://example.com/hook/purple-otter",
            "DATABASE_URL=postgres://app:purple-otter@db/app",
        ] {
            assert!(!is_ordinary(line), "{line}");
        }
    }
}
