//! Settings in TOML, as Codex has them.

use serde_json::Value;
use toml_edit::{DocumentMut, TableLike};

use super::change::{Change, FileError};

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

fn apply(entry: &mut dyn TableLike, change: Change) {
    /// Gives the setting `from` the key `to` and a new text. It keeps its place and its comments.
    fn replace(entry: &mut dyn TableLike, from: &str, to: &str, text: &str) {
        let keys = Vec::from_iter(entry.iter().map(|(key, _)| key.to_owned()));
        for name in keys.iter().skip_while(|key| *key != from) {
            let Some((mut key, mut item)) = entry.key(name).cloned().zip(entry.remove(name)) else { continue };
            if let Some(old) = item.as_value_mut().filter(|_| name == from) {
                key = toml_edit::Key::new(to).with_leaf_decor(key.leaf_decor().clone());
                let decor = old.decor().clone();
                *old = text.into();
                *old.decor_mut() = decor;
            }
            entry.entry_format(&key).or_insert(item);
        }
    }
    let (command, words, count) = match change {
        Change::Prefix { command, words } => (command, words, 0),
        Change::Strip { command, count } => (command, Vec::new(), count),
        Change::FromUrl { command, words } => {
            entry.remove("command");
            entry.remove("args");
            replace(entry, "url", "command", &command);
            (command, words, 0)
        }
        Change::ToUrl(url) => {
            entry.remove("args");
            entry.remove("url");
            return replace(entry, "command", "url", &url);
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
