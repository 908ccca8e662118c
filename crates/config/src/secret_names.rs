//! Tells a variable that holds a secret from one that does not.

use std::ffi::OsStr;

/// Of the URLs in `text`, as written. A login without a password is a token, unless it is as short as a user's name.
pub fn url_passwords(text: &str) -> impl Iterator<Item = &str> {
    let logins = text.split("://").skip(1).filter_map(|rest| Some(rest.split(['/', ' ']).next()?.rsplit_once('@')?.0));
    logins.filter_map(|login| login.split_once(':').map(|it| it.1).or((login.len() >= 20).then_some(login)))
}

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
    let has_password = url_passwords(&value).next().is_some();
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
