//! The regular expressions and wildcards that users write.

use regex_automata::meta::{BuildError, Regex};
use regex_automata::util::syntax;

use crate::UserError;

/// For a secret: it matches bytes, anywhere.
pub(crate) fn for_bytes(text: &str) -> Result<Regex, UserError> {
    let config = Regex::config().nfa_size_limit(Some(1 << 20)).utf8_empty(false);
    let compiled =
        Regex::builder().configure(config).syntax(syntax::Config::new().unicode(false).utf8(false)).build(text);
    let hint = "write a regular expression over ASCII, in single quotes, such as 'corp_[a-z0-9]{32}'";
    match compiled.map_err(|error| explain(&error, hint))? {
        regex if regex.is_match("") => {
            Err(UserError::new("the pattern matches empty text, and so every request", hint))
        }
        regex => Ok(regex),
    }
}

/// For an argument: it must match the whole text.
pub(crate) fn for_whole_text(text: &str) -> Result<Regex, UserError> {
    let explain = |error| explain(&error, r"write a regular expression in single quotes, such as '[a-z]+-\d+'");
    let text = with_ascii_classes(text);
    // Alone first, since `a)|(b` would undo the anchors.
    Regex::new(&text).map_err(explain)?;
    Regex::new(&format!(r"\A(?:{text})\z")).map_err(explain)
}

/// `\d`, `\w`, `\s` and `\b` as JSON Schema, JavaScript and Go have them. Over all of Unicode they would pass what
/// the user did not think of, and `\w{1,255}` would be too large to compile.
fn with_ascii_classes(text: &str) -> String {
    let (mut rewritten, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        let not = if escaped.is_some_and(char::is_uppercase) { "^" } else { "" };
        match escaped {
            Some('d' | 'D') => rewritten += &format!("[[:{not}digit:]]"),
            Some('w' | 'W') => rewritten += &format!("[[:{not}word:]]"),
            Some('s' | 'S') => rewritten += &format!("[[:{not}space:]]"),
            Some(boundary @ ('b' | 'B')) => rewritten += &format!(r"(?-u:\{boundary})"),
            _ => rewritten.extend([character].into_iter().chain(escaped)),
        }
    }
    rewritten
}

fn explain(error: &BuildError, hint: &str) -> UserError {
    let why = match (error.syntax_error(), error.size_limit()) {
        // The lines before the last draw the pattern, which the loader does itself.
        (Some(syntax), _) => syntax.to_string().lines().last().unwrap_or_default().replacen("error: ", "", 1),
        (_, Some(limit)) => format!("it would take over {} MiB", limit >> 20),
        _ => error.to_string(),
    };
    UserError::new(format!("the pattern does not compile: {why}"), hint)
}

/// `*` in `pattern` stands for any text.
pub(crate) fn label_matches(pattern: &str, value: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == value };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = value.strip_prefix(first).and_then(|value| value.strip_suffix(last));
    between.is_some_and(|between| {
        middle.split('*').try_fold(between, |left, part| Some(left.split_once(part)?.1)).is_some()
    })
}
