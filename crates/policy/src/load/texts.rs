//! The kinds of text that a policy's values are: names, paths, patterns and the like.

use std::time::Duration;

use ipnet::Ipv4Net;

use crate::{OWN_SECRETS, UserError};

pub(super) fn pushed_name(text: &str) -> Result<String, UserError> {
    word(text, "-_:.", "a secret's name", "use letters, digits, `-`, `_`, `.` and `:`")
}

/// The name of a bundle, a credential or a pattern.
pub(super) fn name(text: &str) -> Result<String, UserError> {
    word(text, "-_:.", "a name", "use letters, digits, `-`, `_`, `.` and `:`").map(|name| name.to_ascii_lowercase())
}

pub(super) fn variable(text: &str) -> Result<String, UserError> {
    word(text, "_-.", "a variable's name", "write the name alone, such as `NPM_TOKEN`, with no `$` and no value")
}

pub(super) fn credential_variable(text: &str) -> Result<String, UserError> {
    match variable(text)? {
        name if OWN_SECRETS.contains(&name.as_str()) => {
            Err(UserError::new(format!("{name} is doorward's own secret"), "give the credential a variable of its own"))
        }
        name => Ok(name),
    }
}

pub(crate) fn header_name(text: &str) -> Result<String, UserError> {
    const FRAMING: &[&str] = &["host", "content-length", "transfer-encoding", "connection", "upgrade", "te"];
    let name =
        word(text, "-_", "a header's name", "write the name alone, such as `Authorization`")?.to_ascii_lowercase();
    match FRAMING.contains(&name.as_str()) {
        true => Err(UserError::new(
            format!("`{text}` cannot carry a credential"),
            "name the header that the service expects",
        )),
        false => Ok(name),
    }
}

fn word(text: &str, marks: &str, kind: &str, hint: &str) -> Result<String, UserError> {
    let word = text.trim();
    match !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c)) {
        true => Ok(word.to_owned()),
        false => Err(UserError::new(format!("`{text}` is not {kind}"), hint)),
    }
}

pub(super) fn header_template(text: &str) -> Result<String, UserError> {
    match text.matches("{}").count() == 1 && !text.contains(char::is_control) {
        true => Ok(text.to_owned()),
        false => Err(UserError::new(
            "a credential's value is one line, with `{}` once where the secret goes",
            "write `value = \"Bearer {}\"`; the secret itself never stands in a policy",
        )),
    }
}

pub(super) fn path(text: &str) -> Result<String, UserError> {
    let path = without_nul(text.trim())?;
    match path.trim_end_matches('/') {
        "" if path.is_empty() => {
            Err(UserError::new("the path is empty", "write `.` for the project, or remove the entry"))
        }
        "" => Ok("/".into()),
        trimmed => Ok(trimmed.into()),
    }
}

pub(super) fn without_nul(text: &str) -> Result<String, UserError> {
    match text.contains('\0') {
        true => Err(UserError::new("the text holds a zero byte", "remove the `\\u0000`")),
        false => Ok(text.to_owned()),
    }
}

pub(super) fn duration(text: &str) -> Result<Duration, UserError> {
    humantime::parse_duration(text.trim()).map_err(|_| {
        UserError::new(format!("`{text}` is not a duration"), "write a number and a unit, such as `90s`, `5m` or `8h`")
    })
}

/// With the memory that it takes when compiled.
pub(super) fn pattern(text: &str) -> Result<(String, usize), UserError> {
    crate::pattern::for_bytes(text).map(|regex| (text.to_owned(), regex.memory_usage()))
}

pub(super) fn synthetic_range(text: &str) -> Result<Ipv4Net, UserError> {
    let usable = |range: &Ipv4Net| {
        (8..=24).contains(&range.prefix_len())
            && *range == range.trunc()
            && !matches!(range.addr().octets()[0], 0 | 127 | 224..=239 | 255)
    };
    text.trim().parse().ok().filter(usable).ok_or_else(|| {
        UserError::new(
            format!("`{text}` cannot be the synthetic range"),
            "write an IPv4 block from /8 to /24 that is neither loopback nor multicast, such as `198.18.0.0/15`",
        )
    })
}
