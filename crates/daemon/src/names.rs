//! What may name a run or a token, and label one.

use policy::UserError;

use crate::failure::Failure;
use crate::tables::Labels;

const MAX_NAME: usize = 128;
const MAX_LABELS: usize = 64;
const MAX_LABEL: usize = 256;

/// A name is a user in a URL, and a word on the command line.
pub(crate) fn check_name(name: &str, what: &str) -> Result<(), Failure> {
    const HINT: &str = "use up to 128 letters, digits, `-`, `_` and `.`, and begin with a letter or digit";
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    match is_plain && name.len() <= MAX_NAME && name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        true => Ok(()),
        false => Err(Failure::bad(UserError::new(format!("that is no name for {what}"), HINT))),
    }
}

pub(crate) fn check_labels(labels: &Labels) -> Result<(), Failure> {
    const HINT: &str = "give up to 64, of up to 256 bytes on one line, with no `=` in a key";
    let is_odd = |text: &String| text.len() > MAX_LABEL || text.contains(char::is_control);
    let has_odd = labels.iter().any(|(key, value)| key.is_empty() || key.contains('=') || is_odd(key) || is_odd(value));
    match labels.len() > MAX_LABELS || has_odd {
        true => Err(Failure::bad(UserError::new("the labels do not fit", HINT))),
        false => Ok(()),
    }
}
