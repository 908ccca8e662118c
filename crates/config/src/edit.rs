//! Adds a rule to a policy file, keeping its comments and its trust.

use std::fs::File;
use std::path::{Path, PathBuf};

use policy::{List, Rule, UserError};
use toml_edit::{Array, DocumentMut, Item};

use crate::files::{is_present, make_private_folder, read_bounded};
use crate::{LoadError, Places, Trust, replace_file};

fn lock_file(places: &Places) -> PathBuf {
    places.settings.join("edit.lock")
}

/// Keeps other commands from editing, and runs from reading a file whose trust is yet to follow.
pub(crate) fn lock(places: &Places) -> Result<File, UserError> {
    let lock = || {
        make_private_folder(&places.settings)?;
        let file = File::options().create(true).append(true).open(lock_file(places))?;
        file.lock().map(|()| file)
    };
    lock().map_err(UserError::cannot("lock", &lock_file(places), "check that its folder is writable"))
}

/// While this is held, no command is half way through an edit.
pub fn wait_for_edits(places: &Places) -> Option<File> {
    File::open(lock_file(places)).ok().filter(|file| file.lock_shared().is_ok())
}

/// Refuses to write `text` in place of `saved` if decoding those bytes lost some, as in a comment in Latin-1.
pub(crate) fn refuse_lossy(file: &Path, saved: &[u8], text: &str) -> Result<(), UserError> {
    match text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)) {
        Some(index) if str::from_utf8(saved).is_err() => Err(UserError::new(
            format!("{} is left as it is: line {} is not UTF-8 text, and would be damaged", file.display(), index + 1),
            "save the file as UTF-8, or make the change by hand",
        )),
        _ => Ok(()),
    }
}

/// Edits `named`, or else the project's policy. Returns the file, and whether the rule is new to it.
pub fn add_rule(places: &Places, named: Option<&Path>, list: List, rule: &Rule) -> Result<(PathBuf, bool), LoadError> {
    edit(places, named, list, rule, false)
}

/// The same, to answer a question for good. With `was_asked`, the rule is moved there from `ask`.
pub fn approve_rule(
    places: &Places,
    named: Option<&Path>,
    list: List,
    rule: &Rule,
    was_asked: bool,
) -> Result<PathBuf, LoadError> {
    Ok(edit(places, named, list, rule, was_asked)?.0)
}

fn edit(
    places: &Places,
    named: Option<&Path>,
    list: List,
    rule: &Rule,
    was_asked: bool,
) -> Result<(PathBuf, bool), LoadError> {
    let _lock = lock(places)?;
    let found = places.found_policy().filter(|_| named.is_none());
    let file = named.map(|named| places.working.join(named)).or(found.clone()).unwrap_or_else(|| places.kept_policy());
    let (name, trust) = (file.display().to_string(), Trust::new(places));
    let bytes = match named.is_some() || is_present(&file) {
        true => read_bounded(&file)
            .map_err(|error| UserError::new(format!("cannot read the policy {name}: {error}"), "check the path"))?,
        false => format!("# For the project {:?}\nversion = 1\n", places.project).into(),
    };
    let before = policy::load(&name, &bytes)?.document;
    let trusted = trust.require(&file, &before);
    let keeps_trust = trusted.is_ok();
    if found.is_some() {
        trusted?;
    }
    if was_asked && !before.grants.network.ask.contains(rule) {
        let what = format!("the rule that asks about `{rule}` is not in the `[network]` of {name}");
        return Err(UserError::new(
            what,
            "approve it with `--for`, or edit the file that `doorward policy show` names",
        )
        .into());
    }
    let is_there = before.grants.network.list(list).contains(rule);
    if is_there && !was_asked {
        return Ok((file, false));
    }
    let text = policy::decode(&bytes)?;
    refuse_lossy(&file, &bytes, &text)?;
    let edited = if is_there { Some(text.clone()) } else { with_rule(&text, list, rule) };
    let edited =
        edited.and_then(|text| if was_asked { without_ask(&text, rule) } else { Some(text) }).ok_or_else(|| {
            UserError::new(
                format!("{name} is not TOML, so it cannot be edited"),
                format!("add \"{rule}\" to `network.{list}` by hand"),
            )
        })?;
    let edited = if text.contains("\r\n") { edited.replace("\r\n", "\n").replace('\n', "\r\n") } else { edited };
    let after = policy::load(&name, edited.as_bytes())?.document;
    replace_file(&file, edited.as_bytes())?;
    if keeps_trust {
        trust.accept(&file, &after)?;
    }
    Ok((file, true))
}

fn without_ask(text: &str, rule: &Rule) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let rules = document.get_mut("network")?.get_mut("ask")?.as_array_mut()?;
    let is_it = |value: &toml_edit::Value| {
        value.as_str().is_some_and(|text| Rule::parse(text, List::Ask, &mut Vec::new()).is_ok_and(|it| it == *rule))
    };
    while let Some(place) = Vec::from_iter(rules.iter()).into_iter().position(is_it) {
        // The comments around it stay.
        let gone = rules.remove(place);
        let around = [gone.decor().prefix(), gone.decor().suffix()]
            .map(|text| text.and_then(|it| it.as_str()).unwrap_or_default());
        let kept = Some(around.concat()).filter(|text| text.contains('#')).unwrap_or_default();
        let join = |rest: Option<&str>| format!("{}{}", kept.trim_end_matches([' ', '\t']), rest.unwrap_or_default());
        match rules.get_mut(place).map(|next| next.decor_mut()) {
            Some(next) => next.set_prefix(join(next.prefix().and_then(|it| it.as_str()))),
            None => rules.set_trailing(join(rules.trailing().as_str())),
        }
    }
    Some(document.to_string())
}

fn with_rule(text: &str, list: List, rule: &Rule) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let network = document.entry("network").or_insert(toml_edit::table()).as_table_like_mut()?;
    let rules = network.entry(&list.to_string()).or_insert(Item::Value(Array::new().into())).as_array_mut()?;
    // In a list of one rule a line, what follows the last rule is its comment and stays with it.
    let is_multiline = rules.to_string().trim().trim_start_matches('[').split(']').next()?.contains('\n')
        || rules.trailing().as_str()?.contains('\n');
    let mut value = toml_edit::Value::from(rule.to_string());
    if is_multiline {
        let mut after_last = String::new();
        if let Some(last) = rules.iter_mut().last() {
            after_last.push_str(last.decor().suffix().and_then(|suffix| suffix.as_str()).unwrap_or_default());
            last.decor_mut().set_suffix("");
        }
        after_last.push_str(rules.trailing().as_str()?);
        value.decor_mut().set_prefix(format!("{}\n    ", after_last.trim_end()));
        rules.set_trailing("\n");
        rules.set_trailing_comma(true);
    } else if !rules.is_empty() {
        value.decor_mut().set_prefix(" ");
    }
    rules.push_formatted(value);
    Some(document.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_that_is_not_utf8_is_never_rewritten() {
        let folder = tempfile::tempdir().unwrap();
        let (root, file) = (folder.path(), folder.path().join("policy.toml"));
        let [settings, state, working, project] = [root; 4].map(PathBuf::from);
        let places = Places { home: None, settings, state, working, project };
        let rule = Rule::parse("a.test", List::Allow, &mut Vec::new()).unwrap();
        let allow = |saved: &[u8]| {
            std::fs::write(&file, saved).unwrap();
            (add_rule(&places, Some(&file), List::Allow, &rule), std::fs::read(&file).unwrap())
        };
        let latin1 = b"\n# caf\xe9\nversion = 1\n";
        let (refused, after) = allow(latin1);
        assert!(refused.unwrap_err().to_string().contains("line 2 is not UTF-8 text"));
        assert_eq!(after, latin1);
        let (added, after) = allow("\n# café\nversion = 1\n".as_bytes());
        assert!(added.unwrap().1);
        assert!(String::from_utf8(after).is_ok_and(|text| text.contains("# café") && text.contains("a.test")));
    }
}
