//! Takes the secrets out of a program's arguments, before they are recorded.

use std::ops::Range;

use secrets::Scanner;

/// Half of what is read, so that a secret which the reading cut in two lies beyond it.
const MAX_RECORDED: usize = sandbox::ProgramStart::MAX_ARGUMENTS / 2;
const MASK: &str = "***";
const QUOTES: [char; 2] = ['\'', '"'];

pub fn masked_command(scanner: &Scanner, words: &[String]) -> Vec<String> {
    apart(&masked(scanner, words), words)
}

/// Returns them with whether some are left out.
pub(crate) fn masked_arguments(scanner: &Scanner, words: &[String]) -> (Vec<String>, bool) {
    let text = masked(scanner, words);
    let kept = &text[..text.floor_char_boundary(MAX_RECORDED)];
    (apart(kept, words), kept.len() < text.len())
}

fn apart(text: &str, words: &[String]) -> Vec<String> {
    text.split('\0').filter(|_| !words.is_empty()).map(Into::into).collect()
}

/// As one text, with a NUL between two words.
fn masked(scanner: &Scanner, words: &[String]) -> String {
    let each = Vec::from_iter(words.iter().map(|word| scanner.masked(word)));
    // A shell may have split a secret at its spaces.
    let spaced = each.join(" ");
    without_passwords(&match scanner.masked(&spaced) {
        same if same == spaced => each.join("\0"),
        more => more.replace(' ', "\0"),
    })
}

/// Masks what only its place gives away: the value after a name such as `TOKEN`, and a URL's login and query.
fn without_passwords(text: &str) -> String {
    let is_of_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let (mut masked, mut copied, mut at) = (String::with_capacity(text.len()), 0, 0);
    while let Some(start) = text[at..].find(is_of_name).map(|found| at + found) {
        at = end_of(text, start, |c| !is_of_name(c));
        let secrets = if text[at..].starts_with("://") {
            in_url(text, at + 3)
        } else {
            Vec::from_iter(value_of(text, start..at))
        };
        for secret in secrets.into_iter().filter(|it| !it.is_empty() && !text[it.clone()].starts_with('$')) {
            masked.extend([&text[copied..secret.start], MASK]);
            (copied, at) = (secret.end, secret.end);
        }
    }
    masked + &text[copied..]
}

/// No secret is longer, and a search to the end of the text from each word would take quadratic time.
fn end_of(text: &str, from: usize, is_end: impl Fn(char) -> bool) -> usize {
    let rest = &text[from..text.floor_char_boundary(from + 4096)];
    from + rest.find(|c| c == '\0' || is_end(c)).unwrap_or(rest.len())
}

fn in_url(text: &str, start: usize) -> Vec<Range<usize>> {
    let url = &text[start..end_of(text, start, |c| c.is_whitespace() || QUOTES.contains(&c))];
    let login =
        url.split('/').next().and_then(|authority| Some(authority.rsplit_once('@')?.0)).filter(|login| *login != "git");
    let mut secrets =
        Vec::from_iter(login.map(|login| start + login.find(':').map_or(0, |colon| colon + 1)..start + login.len()));
    let after_login = login.map_or(0, str::len);
    let Some(mut at) = url[after_login..].find('?').map(|mark| start + after_login + mark + 1) else { return secrets };
    // In a script, the next command may follow at once.
    for pair in text[at..start + url.len()]
        .split([';', '|', ')'])
        .take(1)
        .flat_map(|query| query.split('&'))
        .take_while(|it| !it.is_empty())
    {
        secrets.push(at + pair.find('=').map_or(0, |sign| sign + 1)..at + pair.len());
        at += pair.len() + 1;
    }
    secrets
}

/// What follows `name`, if that says that it is a secret.
fn value_of(text: &str, name: Range<usize>) -> Option<Range<usize>> {
    let (word, before) = (&text[name.clone()], &text[..name.start]);
    let after = text[name.end..].strip_prefix(QUOTES).unwrap_or(&text[name.end..]);
    let is_option = word.starts_with("--") || word == "-u";
    let sign = after.chars().next().filter(|sign| "=:".contains(*sign) || (is_option && " \0".contains(*sign)))?;
    let start = text.len() - if sign == '=' { &after[1..] } else { after[1..].trim_start_matches(' ') }.len();
    let is_whole_argument = sign == '\0' || before.strip_suffix('\0').is_some_and(|before| !before.ends_with('c'));
    let opening = before.chars().next_back().filter(|c| QUOTES.contains(c) && !text[name.end..].starts_with(*c));
    let value = match (text[start..].chars().next()?, opening) {
        (quote @ ('\'' | '"'), _) => start + 1..end_of(text, start + 1, |c| c == quote),
        (_, Some(quote)) => start..end_of(text, start, |c| c == quote),
        _ if is_whole_argument => start..end_of(text, start, |_| false),
        _ => start..end_of(text, start, |c| c.is_whitespace() || ";&|)},".contains(c) || QUOTES.contains(&c)),
    };
    let given = &text[value.clone()];
    if word == "-u" || word == "--user" {
        let (user, _) =
            given.split_once(':').filter(|(user, _)| user.parse::<u32>().is_err() && !user.starts_with('$'))?;
        return Some(value.start + user.len() + 1..value.end);
    }
    let is_no_value = (is_option && sign != '=' && given.starts_with(['-', '<', '>'])) || word.ends_with("-stdin");
    let is_file =
        given.starts_with(['/', '.', '~']) && given.contains('/') && !word.to_ascii_lowercase().contains("pass");
    // A value that holds a URL or further names is searched by itself.
    let is_secret =
        || config::looks_secret(word.trim_start_matches('-'), given.split(['=', ':']).next().unwrap_or(given).as_ref());
    (!is_no_value && !is_file && is_secret()).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_known_by_its_place() {
        for (given, recorded) in [
            (
                "sh\0-c\0DB_PASSWORD=otter psql; export API_TOKEN=\"an otter\"",
                "sh\0-c\0DB_PASSWORD=*** psql; export API_TOKEN=\"***\"",
            ),
            (
                "login --password 'an otter' --name a --password=/otter",
                "login --password '***' --name a --password=***",
            ),
            ("env\0PASSWORD=an &otter\0login\0--password\0an otter\0a", "env\0PASSWORD=***\0login\0--password\0***\0a"),
            (
                "curl -u me:1234 --user=me:otter https://me:o&tter@a.test/?sig=otter&otter&&ls",
                "curl -u me:*** --user=me:*** https://me:***@a.test/?sig=***&***&&ls",
            ),
            (
                "curl -H 'authorization: bearer otter' -d '{\"password\":\"otter\"}'",
                "curl -H 'authorization: ***' -d '{\"password\":\"***\"}'",
            ),
            (
                "curl\0-H\0X-Api-Key: otter\0URL=https://otter@a.test/",
                "curl\0-H\0X-Api-Key: ***\0URL=https://***@a.test/",
            ),
        ] {
            assert_eq!(without_passwords(given), recorded);
        }
        for plain in [
            "docker run -u 1:1 a",
            "TOKEN=$TOKEN a --key ./a.pem --token-file t --password-stdin a",
            "git commit -m 'token refresh'",
            "ssh://git@a.test é='",
        ] {
            assert_eq!(without_passwords(plain), plain);
        }
    }
}
