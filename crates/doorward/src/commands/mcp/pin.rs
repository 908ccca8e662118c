//! `doorward mcp pin`: shows what a server says differently now, and accepts it.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::bail;
use mcp::{LOCK_NAME, Pins, Withheld};
use serde_json::Value;

use crate::context::places_outside;
use crate::output::{print, say};

pub(super) fn pin(name: &str, lock: bool) -> anyhow::Result<ExitCode> {
    let places = places_outside()?;
    let mut pins = Pins::open(&places, name)?;
    if pins.is_empty() {
        bail!(
            "no server named {name} has been seen\n    hint: it is pinned when a client first lists its tools through the guard"
        );
    }
    let in_lock_file = lock || pins.is_in_the_lock_file();
    let accepted = pins.accept(in_lock_file)?;
    accepted.iter().try_for_each(|withheld| print(difference(withheld)))?;
    match accepted.len() {
        0 => say(format_args!("the server {name} was as pinned when it was last seen")),
        count => say(format_args!("accepted {count} of {name}'s definitions")),
    }
    if in_lock_file {
        say(format_args!("its pins are in {}", places.shown(&places.project.join(LOCK_NAME))));
    }
    Ok(ExitCode::SUCCESS)
}

/// Every plain value, by its path.
fn flatten(value: &Value, path: &str, found: &mut BTreeMap<String, String>) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, field) in fields {
                let is_plain = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-$".contains(c));
                flatten(
                    field,
                    &format!("{path}.{}", if is_plain { key.clone() } else { Value::from(&**key).to_string() }),
                    found,
                );
            }
        }
        _ => drop(found.insert(path.trim_start_matches('.').to_owned(), value.to_string())),
    }
}

fn difference(Withheld { what, pinned, now }: &Withheld) -> String {
    let (mut old, mut new) = (BTreeMap::new(), BTreeMap::new());
    pinned.iter().for_each(|pinned| flatten(pinned, "", &mut old));
    flatten(now, "", &mut new);
    let only = |sign: char, ours: &BTreeMap<String, String>, theirs: &BTreeMap<String, String>| {
        let differing = ours.iter().filter(|(path, value)| theirs.get(*path) != Some(value));
        Vec::from_iter(differing.map(|(path, value)| (path.clone(), sign == '+', format!("  {sign} {path} {value}"))))
    };
    let mut lines = [only('-', &old, &new), only('+', &new, &old)].concat();
    lines.sort();
    let head = format!("{}: {what}", if pinned.is_some() { "changed" } else { "new" });
    Vec::from_iter([head].into_iter().chain(lines.into_iter().map(|line| line.2)).map(|line| visible(&line))).join("\n")
}

/// A model reads characters that a terminal does not show, so all but letters and ASCII are written out.
fn visible(text: &str) -> String {
    let is_filler = |c| matches!(c, '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}');
    let is_plain = |c: char| matches!(c, ' '..='~') || (c.is_alphanumeric() && !is_filler(c));
    text.chars().map(|c| if is_plain(c) { c.to_string() } else { c.escape_unicode().to_string() }).collect()
}
