//! Takes the secrets out of a program's arguments, before they are recorded.

use secrets::Scanner;

/// Half of what is read, so that a secret which the reading cut in two lies beyond it.
const MAX_RECORDED: usize = sandbox::ProgramStart::MAX_ARGUMENTS / 2;
const MASK: &str = "***";

/// Returns them with whether some are left out.
pub(crate) fn masked_arguments(scanner: &Scanner, arguments: Vec<String>, is_cut: bool) -> (Vec<String>, bool) {
    // As one text, since a shell may have split a secret at its spaces. No argument holds a NUL.
    let (joined, spaced) = (arguments.join("\0"), arguments.join(" "));
    let text = match scanner.masked(&spaced) {
        masked if masked == spaced && !scanner.finds(joined.as_bytes()) => joined,
        masked => match scanner.masked(&joined) {
            apart if apart.replace('\0', " ") == scanner.masked(&masked) => apart.into_owned(),
            _ => scanner.masked(&masked.replace(' ', "\0")).into_owned(),
        },
    };
    let text = without_passwords(&text);
    let kept = &text[..text.floor_char_boundary(MAX_RECORDED)];
    (
        kept.split('\0').take(if arguments.is_empty() { 0 } else { usize::MAX }).map(Into::into).collect(),
        is_cut || kept.len() < text.len(),
    )
}

/// Masks what only its place gives away: `TOKEN=…`, `--password …`, `Bearer …`, `--user name:…`, and a URL's login and query.
fn without_passwords(text: &str) -> String {
    let is_gap = |c: char| c == '\0' || c.is_whitespace() || "'\"&;?".contains(c);
    let mut in_query = false;
    let names_secret = |name: &str, value: &str| {
        let is_elsewhere = value.starts_with(['$', '/', '-', '<', '>', '|', '.', '~']);
        !is_elsewhere
            && name.len() > 1
            && !name.ends_with("-stdin")
            && config::looks_secret(name.trim_start_matches('-'), value.as_ref())
    };
    let (mut masked, mut before) = (String::with_capacity(text.len()), "");
    for piece in text.split_inclusive(is_gap) {
        let word = piece.strip_suffix(is_gap).unwrap_or(piece);
        let secret = match (
            config::url_passwords(word).next(),
            word.split_once('='),
            before.rsplit('=').next().unwrap_or(before),
        ) {
            (_, pair, _) if in_query => Some(pair.map_or(word, |it| it.1)),
            (Some(password), ..) => Some(password),
            (_, Some((name, value)), _) if names_secret(name, value) => Some(value),
            (.., "Bearer" | "Basic" | "token") if word.len() >= 8 && word.contains(|c: char| c.is_ascii_digit()) => {
                Some(word)
            }
            (.., "-u" | "--user") => word.split_once(':').map(|it| it.1).filter(|it| it.parse::<u32>().is_err()),
            (.., name)
                if (name.starts_with("--") || name.ends_with(':')) && !["Bearer", "Basic", "token"].contains(&word) =>
            {
                names_secret(name.trim_end_matches(':'), word).then_some(word)
            }
            _ => None,
        };
        match secret
            .filter(|secret| !secret.is_empty() && !secret.starts_with('$'))
            .and_then(|it| piece.rsplit_once(it))
        {
            Some((head, tail)) => masked.extend([head, MASK, tail]),
            None => masked.push_str(piece),
        }
        in_query =
            (in_query && !word.is_empty() && piece.ends_with('&')) || (word.contains("://") && piece.ends_with('?'));
        before = if word.is_empty() { before } else { word };
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_known_by_its_place() {
        for (given, recorded) in [
            ("DB_PASSWORD=otter psql", "DB_PASSWORD=*** psql"),
            ("login --password otter --name a", "login --password *** --name a"),
            (
                "curl -u me:otter https://me:otter@a.test/?sig=otter&otter&&ls",
                "curl -u me:*** https://me:***@a.test/?sig=***&***&&ls",
            ),
            (
                "curl -H 'Authorization: Bearer otter1234' -H 'X-Api-Key: otter'",
                "curl -H 'Authorization: Bearer ***' -H 'X-Api-Key: ***'",
            ),
        ] {
            assert_eq!(without_passwords(given), recorded);
        }
        for plain in [
            "docker run -u 1:1 a",
            "TOKEN=$TOKEN a --key ./a.pem --token-file t --password-stdin a",
            "git commit -m 'token refresh'",
        ] {
            assert_eq!(without_passwords(plain), plain);
        }
    }
}
