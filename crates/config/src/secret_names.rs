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
        "SALT",
    ];
    const HARMLESS: &[&str] = &["SSH_AUTH_SOCK", "GIT_CONFIG_KEY_", "XDG_", "DBUS_SESSION"];
    let (name, value) = (name.to_ascii_uppercase(), value.to_string_lossy());
    let has_password = url_passwords(&value).next().is_some();
    let words = name.split(['_', '-', '.', ':']).map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
    let words = Vec::from_iter(words);
    let last_mark = words.iter().rposition(|word| WORDS.contains(word) || ENDINGS.iter().any(|it| word.ends_with(it)));
    let by_name = last_mark.is_some_and(|mark| !(names_a_setting(&words, mark) && is_plain(&value)))
        || name.ends_with("_PWD")
        || (name.ends_with("_TOKENS") && value.parse::<u64>().is_err())
        || name.ends_with("CONNECTION_STRING")
        || name.starts_with("OP_SESSION")
        || name == "BW_SESSION";
    let lower = value.to_ascii_lowercase();
    let is_switch = matches!(&*lower, "" | "0" | "1" | "true" | "false" | "yes" | "no" | "on" | "off" | "none");
    let has_setting = ["password=", "authorization:"].iter().any(|mark| lower.contains(mark));
    has_password || has_setting || (by_name && !is_switch && !HARMLESS.iter().any(|start| name.starts_with(start)))
}

/// Whether the name says something about a secret, or means another kind of key. `mark` is the place of the last word
/// that would give it away.
fn names_a_setting(words: &[&str], mark: usize) -> bool {
    const PROPERTIES: &str = "AGE ALG ALGO ALGORITHM ALGORITHMS ATTEMPTS AUDIENCE BACKEND BITS BUDGET COLUMN COUNT DAYS \
        DIR DISABLED DOMAIN DRIVER DURATION ENABLED ENDPOINT EXPIRATION EXPIRE EXPIRES EXPIRY FIELD FILE FLOW FORMAT \
        HOURS HTTPONLY INTERVAL ISSUER LENGTH LEVEL LIFETIME LIMIT LOCATION MAX MECHANISM METHOD METHODS MIN MINUTES MODE \
        NAME PATH POLICY PORT PREFIX PROVIDER PROVIDERS RATE REALM REGION REQUIRED ROUNDS SAMESITE SCHEME SCOPE SCOPES \
        SECONDS SIZE STRATEGY THRESHOLD TIMEOUT TTL TYPE URI URL VERSION";
    // `AUTH_USER` is a user, but `PASSWORD_USER` is that user's password.
    const PARTIES: &str = "EMAIL HOST SERVER SERVICE USER USERNAME";
    const OTHER_KEYS: &str = "CACHE FOREIGN GROUP HOT IDEMPOTENCY INDEX LEADER LOOKUP META OBJECT ORDER PARTITION PRIMARY PROJECT \
        PUBLIC RANGE ROUTING ROW SHARD SHORTCUT SORT UNIQUE";
    let is_in = |list: &str, word: &&str| list.split(' ').any(|listed| listed == *word);
    let (before, after) = (&words[..mark], &words[mark + 1..]);
    match words[mark] {
        // Its URL is the secret.
        "WEBHOOK" | "DSN" => after.iter().any(|word| is_in(PROPERTIES, word) && !is_in("ENDPOINT PATH URI URL", word)),
        _ if after.iter().any(|word| is_in(PROPERTIES, word)) => true,
        "AUTH" | "JWT" | "COOKIE" => after.last().is_some_and(|word| is_in(PARTIES, word)),
        "KEY" | "KEYS" => before.last().is_some_and(|word| is_in(OTHER_KEYS, word)),
        _ => false,
    }
}

/// Whether it is made of words, numbers and short codes, as no generated secret is.
fn is_plain(value: &str) -> bool {
    let is_word = |part: &str| {
        let capitals = part.bytes().filter(u8::is_ascii_uppercase).count();
        part.len() < 16
            && part.bytes().all(|byte| byte.is_ascii_alphabetic())
            && (capitals <= 3 || capitals == part.len())
    };
    let is_number = |part: &str| part.len() <= 10 && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_code = |part: &str| part.len() <= 6 && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let mut others = value.split(|mark| " -_.:/@~,".contains(mark)).filter(|part| !is_word(part) && !is_number(part));
    // Several codes make a licence key.
    others.next().is_none_or(is_code) && others.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_needs_both_a_name_and_a_value_that_say_so() {
        let is_secret =
            |line: &str| line.split_once('=').is_some_and(|(name, value)| looks_secret(name, value.as_ref()));
        let settings = "AUTH_MODE=oidc SORT_KEY=createdAt JWT_EXPIRES_IN=7d JWT_ALGORITHM=HS256 PASSWORD_MIN_LENGTH=12 \
            AUTH_USER=admin AUTH_URL=http://localhost:3000 USE_AUTH=Yes PASSWORD_FILE=/run/secrets/db WEBHOOK_TIMEOUT=30";
        let secrets = "API_KEY=name DB_PASSWORD=postgres PASSWORD_USER=otter MAX_TOKEN=otter AUTH_MODE_SECRET=otter \
            SORT_KEY=7f3a9c1e5b2d AUTH_URL=https://a.test/7f3a9c1e5b2d AUTH_URL=https://me:otter@a.test \
            WEBHOOK_URL=https://a.test/purple-otter PROJECT_KEY=AB12C-DE34F MYSQL_PASSWORD_ENV=otter AUTH_HEADER=otter TOKEN_URL=https://a.test/?t=abc";
        assert_eq!(settings.split(' ').find(|line| is_secret(line)), None);
        assert_eq!(secrets.split(' ').find(|line| !is_secret(line)), None);
    }
}
