//! Tells a variable that holds a secret from one that does not.

use std::ffi::OsStr;

/// Whether a variable's name, or a password in a URL, gives it away as a secret.
pub fn looks_secret(name: &str, value: &OsStr) -> bool {
    const ENDINGS: &[&str] = &[
        "TOKEN",
        "SECRET",
        "SECRETS",
        "PASSWORD",
        "PASSWD",
        "PASSPHRASE",
        "CREDENTIAL",
        "CREDENTIALS",
        "APIKEY",
        "ACCESSKEY",
        "PRIVATEKEY",
        "SECRETKEY",
        "SSHPASS",
        "DBPASS",
    ];
    const WORDS: &[&str] = &[
        "KEY",
        "KEYS",
        "PASS",
        "PAT",
        "AUTH",
        "AUTHORIZATION",
        "BEARER",
        "COOKIE",
        "CREDS",
        "DSN",
        "JWT",
        "WEBHOOK",
        "PW",
    ];
    const HARMLESS: &[&str] = &["SSH_AUTH_SOCK", "GIT_CONFIG_KEY_", "XDG_", "DBUS_SESSION"];
    let (name, value) = (name.to_ascii_uppercase(), value.to_string_lossy());
    let login = value.split("://").skip(1).filter_map(|rest| rest.split(['/', ' ']).next()?.rsplit_once('@'));
    let has_password = login.into_iter().any(|(login, _)| login.contains(':') || login.len() >= 20);
    let by_name = name
        .split(['_', '-', '.', ':'])
        .map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()))
        .any(|word| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending)))
        || name.ends_with("_PWD")
        || (name.ends_with("_TOKENS") && value.parse::<u64>().is_err())
        || name.ends_with("CONNECTION_STRING")
        || name.starts_with("OP_SESSION")
        || name == "BW_SESSION";
    let is_switch = matches!(&*value, "" | "0" | "1" | "true" | "false");
    let lower = value.to_ascii_lowercase();
    let has_setting = ["password=", "authorization:"].iter().any(|mark| lower.contains(mark));
    has_password || has_setting || (by_name && !is_switch && !HARMLESS.iter().any(|start| name.starts_with(start)))
}
