//! Adds a rule or a bundle to a policy file, or removes one, keeping the file's comments and its trust.

use std::fs::File;
use std::path::{Path, PathBuf};

use policy::{Document, List, Rule, UserError};
use toml_edit::{Array, DocumentMut, Item};

use crate::files::{is_present, load_file, make_private_folder, read_bounded};
use crate::{LoadError, Places, Trust, replace_file};

/// An item of one of a policy's lists.
#[derive(Clone, Copy)]
pub enum PolicyEntry<'a> {
    Rule(List, &'a Rule),
    Bundle(&'a str),
}

impl PolicyEntry<'_> {
    pub fn is_in(self, document: &Document) -> bool {
        match self {
            Self::Rule(list, rule) => document.grants.network.list(list).contains(rule),
            Self::Bundle(name) => document.uses.contains(name),
        }
    }

    fn is_written_as(self, text: &str) -> bool {
        match self {
            Self::Rule(list, rule) => Rule::parse(text, list, &mut Vec::new()).is_ok_and(|it| it == *rule),
            Self::Bundle(name) => text.trim().eq_ignore_ascii_case(name),
        }
    }

    /// Its text, and the key of its list.
    fn described(self) -> (String, String) {
        match self {
            Self::Rule(list, rule) => (rule.to_string(), format!("network.{list}")),
            Self::Bundle(name) => (name.into(), "use".into()),
        }
    }

    /// Its list, which is made if it is missing.
    fn list_in(self, document: &mut DocumentMut) -> Option<&mut Array> {
        let (table, key): (&mut dyn toml_edit::TableLike, _) = match self {
            Self::Rule(list, _) => {
                (document.entry("network").or_insert(toml_edit::table()).as_table_like_mut()?, list.to_string())
            }
            Self::Bundle(_) => (document.as_table_mut(), "use".into()),
        };
        table.entry(&key).or_insert(Item::Value(Array::new().into())).as_array_mut()
    }

    fn missing_from(self, file: &str) -> UserError {
        let (text, key) = self.described();
        match self {
            Self::Rule(List::Ask, _) => UserError::new(
                format!("the rule that asks about `{text}` is not in the `[network]` of {file}"),
                "approve it with `--for`, or edit the file that `doorward policy show` names",
            ),
            _ => UserError::new(
                format!("`{text}` is not in the `{key}` of {file}"),
                "`doorward policy show` says where each line comes from; `--policy FILE` edits another file",
            ),
        }
    }
}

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

/// Edits `named`, or else the project's policy. Returns the file, and whether the entry is new to it.
pub fn add_entry(places: &Places, named: Option<&Path>, entry: PolicyEntry<'_>) -> Result<(PathBuf, bool), LoadError> {
    edit(places, named, Some(entry), &[])
}

/// Fails if the file has none of them. Without `named`, the project's rules in the settings folder count too.
pub fn remove_entries(
    places: &Places,
    named: Option<&Path>,
    entries: &[PolicyEntry<'_>],
) -> Result<PathBuf, LoadError> {
    let kept = Some(places.kept_policy())
        .filter(|kept| load_file(kept).is_ok_and(|it| entries.iter().any(|entry| entry.is_in(&it.document))));
    Ok(edit(places, named.or(kept.as_deref()), None, entries)?.0)
}

/// The same, to answer a question for good. With `was_asked`, the rule is moved there from `ask`.
pub fn approve_rule(
    places: &Places,
    named: Option<&Path>,
    list: List,
    rule: &Rule,
    was_asked: bool,
) -> Result<PathBuf, LoadError> {
    let asking = was_asked.then_some(PolicyEntry::Rule(List::Ask, rule));
    Ok(edit(places, named, Some(PolicyEntry::Rule(list, rule)), asking.as_slice())?.0)
}

fn edit(
    places: &Places,
    named: Option<&Path>,
    add: Option<PolicyEntry<'_>>,
    remove: &[PolicyEntry<'_>],
) -> Result<(PathBuf, bool), LoadError> {
    let _lock = lock(places)?;
    let found = places.found_policy().filter(|_| named.is_none());
    let file = named.map(|named| places.working.join(named)).or(found.clone()).unwrap_or_else(|| places.kept_policy());
    let (name, trust) = (file.display().to_string(), Trust::new(places));
    let bytes = match (named.is_some() && file != places.kept_policy()) || is_present(&file) {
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
    let (add, present) =
        (add.filter(|it| !it.is_in(&before)), Vec::from_iter(remove.iter().filter(|it| it.is_in(&before))));
    if let (Some(first), []) = (remove.first(), &present[..]) {
        return Err(first.missing_from(&name).into());
    }
    let Some(first) = add.or(present.first().map(|it| **it)) else { return Ok((file, false)) };
    let text = policy::decode(&bytes)?;
    refuse_lossy(&file, &bytes, &text)?;
    let edited = text.parse().ok().and_then(|mut document: DocumentMut| {
        add.iter().try_for_each(|entry| push(entry.list_in(&mut document)?, entry.described().0))?;
        present.iter().try_for_each(|entry| entry.list_in(&mut document).map(|list| take_out(list, **entry)))?;
        Some(document.to_string())
    });
    let edited = edited.ok_or_else(|| {
        let ((text, key), (verb, to)) =
            (first.described(), if add.is_some() { ("add", "to") } else { ("remove", "from") });
        UserError::new(
            format!("{name} is not TOML, so it cannot be edited"),
            format!("{verb} \"{text}\" {to} `{key}` by hand"),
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

fn take_out(rules: &mut Array, entry: PolicyEntry<'_>) {
    let is_it = |value: &toml_edit::Value| value.as_str().is_some_and(|text| entry.is_written_as(text));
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
}

fn push(rules: &mut Array, text: String) -> Option<()> {
    // In a list of one rule a line, what follows the last rule is its comment and stays with it.
    let is_multiline = rules.to_string().trim().trim_start_matches('[').split(']').next()?.contains('\n')
        || rules.trailing().as_str()?.contains('\n');
    let mut value = toml_edit::Value::from(text);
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
    Some(())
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
            (add_entry(&places, Some(&file), PolicyEntry::Rule(List::Allow, &rule)), std::fs::read(&file).unwrap())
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
