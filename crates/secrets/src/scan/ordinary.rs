//! Tells a withheld value that could turn up in ordinary text from one that could not.

/// From this length on, words are taken for a passphrase.
const MIN_PASSPHRASE: usize = 16;

/// How the name of a variable ends that says something about a secret, as `AUTH_TYPE` does.
const SETTINGS: &[&str] = &[
    "ACCOUNT", "AUDIENCE", "BACKEND", "DIR", "DOMAIN", "EMAIL", "ENDPOINT", "FILE", "HEADER", "HOST", "ISSUER",
    "METHOD", "MODE", "NAME", "PATH", "PROVIDER", "SCOPE", "SCOPES", "SERVER", "TYPE", "URI", "URL", "USER",
    "USERNAME",
];

pub(super) fn could_be_ordinary(variable: &str, value: &str) -> bool {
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
