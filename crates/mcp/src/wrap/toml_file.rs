//! Settings in TOML, as Codex has them.

use serde_json::Value;
use toml_edit::{DocumentMut, Item, TableLike};

use super::change::{Change, Edit, FileError};
use super::values::{pairs, texts};

pub(super) fn rewrite(text: &str, change: &mut dyn FnMut(&str, &Value) -> Option<Change>) -> Result<String, FileError> {
    let values: Value = toml::from_str(text)?;
    let mut document: DocumentMut = text.parse()?;
    let servers = document.get_mut("mcp_servers").and_then(|servers| servers.as_table_like_mut());
    for (key, entry) in servers.into_iter().flat_map(TableLike::iter_mut) {
        if let Some((entry, change)) =
            entry.as_table_like_mut().zip(change(key.get(), &values["mcp_servers"][key.get()]))
        {
            apply(entry, change);
        }
    }
    // The library writes every line's end as `\n`, and ends the last line.
    let mut written = document.to_string();
    if !text.ends_with('\n') && written.ends_with('\n') {
        written.pop();
    }
    Ok(if text.contains("\r\n") { written.replace("\r\n", "\n").replace('\n', "\r\n") } else { written })
}

/// Puts what `make` makes of the setting `from` in its place. The first of those keeps its comments.
fn replace_with(entry: &mut dyn TableLike, from: &str, make: impl Fn(Item) -> Vec<(String, Item)>) {
    let keys = Vec::from_iter(entry.iter().map(|(key, _)| key.to_owned()));
    for name in keys.iter().skip_while(|key| *key != from) {
        let Some((key, item)) = entry.key(name).cloned().zip(entry.remove(name)) else { continue };
        if name != from {
            entry.entry_format(&key).or_insert(item);
            continue;
        }
        let mut comments = item.as_value().map(|old| (key.leaf_decor().clone(), old.decor().clone()));
        for (to, mut item) in make(item) {
            let (before, after) = comments.take().unwrap_or_default();
            item.as_value_mut().into_iter().for_each(|value| *value.decor_mut() = after.clone());
            entry.entry_format(&toml_edit::Key::new(to).with_leaf_decor(before)).or_insert(item);
        }
    }
}

fn replace(entry: &mut dyn TableLike, from: &str, to: &str, text: &str) {
    replace_with(entry, from, |_| vec![(to.into(), toml_edit::value(text))]);
}

fn edit(entry: &mut dyn TableLike, edit: Edit) {
    match edit {
        Edit::Rename { from, to, names } => {
            entry.remove(to);
            if let Some(table) = entry.get_mut(from).and_then(Item::as_table_like_mut) {
                names.iter().for_each(|(old, new)| replace_with(table, old, |item| vec![(new.clone(), item)]));
            }
            replace_with(entry, from, |item| vec![(to.into(), item)]);
        }
        Edit::Replace { from, to } => {
            let item = |value: &Value| match value {
                Value::Array(_) => toml_edit::value(toml_edit::Array::from_iter(texts(value))),
                Value::Object(_) => toml_edit::value(toml_edit::InlineTable::from_iter(pairs(value))),
                _ => toml_edit::value(value.as_str().unwrap_or_default()),
            };
            to.iter().for_each(|(empty, _)| drop(entry.remove(empty)));
            let first = from.iter().find(|key| entry.contains_key(key)).copied().unwrap_or_default();
            replace_with(entry, first, |_| to.iter().map(|(key, value)| ((*key).into(), item(value))).collect());
            from.iter().for_each(|key| drop(entry.remove(key)));
        }
    }
}

fn apply(entry: &mut dyn TableLike, change: Change) {
    let (command, words, count) = match change {
        Change::Prefix { command, words } => (command, words, 0),
        Change::Strip { command, count } => (command, Vec::new(), count),
        Change::FromUrl { key, command, words, edits } => {
            edits.into_iter().for_each(|it| edit(entry, it));
            entry.remove("command");
            entry.remove("args");
            replace(entry, key, "command", &command);
            (command, words, 0)
        }
        Change::ToUrl { key, url, edits, .. } => {
            edits.into_iter().for_each(|it| edit(entry, it));
            entry.remove("args");
            entry.remove(&key);
            return replace(entry, "command", &key, &url);
        }
    };
    replace(entry, "command", "command", &command);
    let Some(own) = entry.entry("args").or_insert(toml_edit::value(toml_edit::Array::new())).as_array_mut() else {
        return;
    };
    (0..count.min(own.len())).for_each(|_| drop(own.remove(0)));
    words.into_iter().enumerate().for_each(|(place, word)| own.insert(place, word));
    if own.is_empty() {
        entry.remove("args");
    }
}
