//! Settings in JSON, which may have comments.

use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstRootNode, ObjectPropName};
use serde_json::Value;

use super::change::{Change, Edit, FileError};

pub(super) fn rewrite(text: &str, change: &mut dyn FnMut(&str, &Value) -> Option<Change>) -> Result<String, FileError> {
    let options = jsonc_parser::ParseOptions { allow_missing_commas: false, ..Default::default() };
    let root = CstRootNode::parse(text, &options)?;
    let top = root.object_value().ok_or(FileError::NotAnObject)?;
    let within = |object: CstObject| {
        object.properties().into_iter().filter_map(|it| Some((it.decoded_name()?, it.object_value()?)))
    };
    // A key may be repeated, and readers differ on which one counts.
    let under = |object: &CstObject, keys: &'static [&str]| {
        within(object.clone()).filter(move |(key, _)| keys.contains(&key.as_str())).map(|(_, inner)| inner)
    };
    let projects = under(&top, &["projects"]).flat_map(within).map(|(_, project)| project);
    let holders = Vec::from_iter([top.clone()].into_iter().chain(under(&top, &["mcp"])).chain(projects));
    for (key, entry) in holders.iter().flat_map(|holder| under(holder, &["mcpServers", "servers"])).flat_map(within) {
        let keys = Vec::from_iter(entry.properties().into_iter().filter_map(|field| field.decoded_name()));
        if let Some(twice) = ["command", "args", "url", "type", "headers", "env"]
            .iter()
            .find(|it| keys.iter().filter(|key| key == it).count() > 1)
        {
            return Err(FileError::RepeatedKey { server: key, key: twice });
        }
        let value = jsonc_parser::parse_to_serde_value(&entry.to_string(), &options)?;
        if let Some(change) = change(&key, &value) {
            apply(&entry, change).ok_or(FileError::NotRewritable(key))?;
        }
    }
    Ok(root.to_string())
}

fn apply(entry: &CstObject, change: Change) -> Option<()> {
    let list = |words: Vec<String>| CstInputValue::Array(words.into_iter().map(CstInputValue::String).collect());
    let set = |key: &str, text: &str| entry.get(key).map(|field| field.set_value(CstInputValue::String(text.into())));
    let place_of = |key: &str| entry.get(key).map(|field| field.property_index());
    match change {
        Change::Prefix { command, words } => {
            set("command", &command)?;
            match (entry.array_value("args"), entry.get("args")) {
                (Some(own), _) => (words.into_iter().enumerate())
                    .for_each(|(place, word)| drop(own.insert(place, CstInputValue::String(word)))),
                (None, Some(null)) => null.set_value(list(words)),
                // Standing before `command` marks it as added.
                (None, None) => drop(entry.insert(place_of("command")?, "args", list(words))),
            }
        }
        Change::Strip { command, count } => {
            set("command", &command)?;
            let words = entry.array_value("args")?.elements();
            match words.len() == count && place_of("args")? + 1 == place_of("command")? {
                true => entry.get("args")?.remove(),
                false => words.into_iter().take(count).for_each(remove_word),
            }
        }
        Change::FromUrl { key, command, words, edits } => {
            ["command", "args"].into_iter().filter_map(|key| entry.get(key)).for_each(|empty| empty.remove());
            entry.insert(place_of(key)?, "args", list(words));
            entry.get(key)?.replace_with("command", CstInputValue::String(command));
            set("type", "stdio");
            edits.into_iter().try_for_each(|edit| rename(entry, edit))?;
        }
        Change::ToUrl { key, url, kind, edits } => {
            ["args", &key].into_iter().filter_map(|key| entry.get(key)).for_each(|field| field.remove());
            entry.get("command")?.replace_with(&key, CstInputValue::String(url));
            set("type", &kind);
            edits.into_iter().try_for_each(|edit| rename(entry, edit))?;
        }
    }
    Some(())
}

fn rename(entry: &CstObject, edit: Edit) -> Option<()> {
    let Edit::Rename { from, to, names } = edit else { return None };
    let set_key = |object: &CstObject, from: &str, to: &str| {
        match object.get(from)?.name()? {
            ObjectPropName::String(name) => name.set_raw_value(Value::from(to).to_string()),
            ObjectPropName::Word(name) => name.set_raw_value(Value::from(to).to_string()),
        }
        Some(())
    };
    entry.get(to).into_iter().for_each(|empty| empty.remove());
    let table = entry.object_value(from)?;
    names.iter().try_for_each(|(old, new)| set_key(&table, old, new))?;
    set_key(entry, from, to)
}

/// On one line, the library would leave the space after its comma behind.
fn remove_word(word: CstNode) {
    let after = word.trailing_comma().and_then(|comma| comma.next_sibling());
    after.into_iter().filter(CstNode::is_whitespace).for_each(CstNode::remove);
    word.remove();
}
