//! Copies of the user's settings, which a run may change and which follow the user's later edits.

use std::io;
use std::path::{Path, PathBuf};

use config::files::read_text;
use config::{Places, Stamp};
use rustix::fs::FileType;
use serde_json::Value;

use super::agents::AgentFolder;
use super::logins::parse_json;
use super::passwords::{STAND_IN, without_passwords};
use super::placeholders::{make_parent, move_aside};
use super::store::{Copied, State};
use crate::folder::{Folder, kind_of, unless_missing};

pub(super) const MAX_SETTINGS: u64 = 16 << 20;

pub(crate) struct SettingsCopy {
    pub source: PathBuf,
    /// From the home's root.
    pub place: PathBuf,
    /// The agent whose file it is, and its name there.
    pub of_agent: Option<(&'static AgentFolder, &'static str)>,
    /// Lines that go before the user's. In TOML, the keys that count unless the user sets them.
    pub defaults: Option<String>,
}

impl SettingsCopy {
    /// The user's version as a run may read it, which finds its home at `home`.
    fn text(&self, places: &Places, home: &Path) -> Option<String> {
        let text = match &self.defaults {
            Some(defaults) if is_toml(&self.place) => {
                let users = read_text(&self.source).unwrap_or_default();
                merged(&self.place, ["", defaults, &users]).unwrap_or(users)
            }
            Some(defaults) => format!("{defaults}{}", read_text(&self.source).unwrap_or_default()),
            None => read_text(&self.source)?,
        };
        let Some((agent, name)) = self.of_agent else {
            return Some(for_home(&without_passwords(&self.source, &text), places, home));
        };
        let text = agent.keys_in(name, &text).iter().fold(text.clone(), |text, (_, key)| text.replace(key, STAND_IN));
        Some(without_other_projects(name, &text, &places.project).unwrap_or(text))
    }

    /// Whether tools look for the user's own file in the folders above `places.working`, and if so whether it is free of
    /// passwords.
    pub(crate) fn is_found_from(&self, places: &Places) -> Option<bool> {
        let folder =
            self.source.parent().filter(|_| self.of_agent.is_none() && !self.source.ends_with("credentials.toml"))?;
        let folder = if folder.ends_with(".cargo") { folder.parent()? } else { folder };
        let is_found = places.working.starts_with(folder) && !self.source.ends_with(".gitconfig");
        let text = is_found.then(|| read_text(&self.source))??;
        Some(without_passwords(&self.source, &text).trim_end() == text.trim_end())
    }

    /// Brings the user's changes over. Where both sides have changed one setting, the user's wins.
    pub(super) fn follow(&self, root: &Folder, state: &mut State, places: &Places, home: &Path) -> io::Result<()> {
        let (stamp, key) = (Stamp::of(&self.source), self.place.as_os_str());
        let known = state.copies.get(key);
        let is_there =
            || Ok::<_, io::Error>(root.stat_at(&self.place)?.is_some_and(|it| kind_of(&it) == FileType::RegularFile));
        match known {
            _ if self.defaults.is_some() => {}
            None if stamp.is_none() => return Ok(()),
            Some(known) if known.stamp == stamp && known.home == home && is_there()? => return Ok(()),
            _ => {}
        }
        let Some(text) = self.text(places, home) else {
            if state.copies.remove(key).is_some() && is_there()? {
                unless_missing(root.parent_of(&self.place).and_then(|(folder, name)| folder.unlink(name)))?;
            }
            return Ok(());
        };
        let own = root.read(&self.place, MAX_SETTINGS).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let wanted = match (known.map_or("", |known| &known.text), &own) {
            (base, Some(own)) if base == text => own.clone(),
            (base, Some(own)) if base != own => merged(&self.place, [base, own, &text]).unwrap_or_else(|| text.clone()),
            _ => text.clone(),
        };
        if own.as_ref() != Some(&wanted) {
            let (folder, name) = make_parent(root, &self.place)?;
            if folder.stat(name)?.is_some_and(|it| kind_of(&it) == FileType::Directory) {
                move_aside(&folder, name)?;
            }
            folder.write(name, wanted.as_bytes())?;
        }
        state.copies.insert(key.into(), Copied { stamp, home: home.into(), text });
        Ok(())
    }
}

/// Where the run's home is not at the user's path, that path must lead to it. git's conditions are about the project,
/// which stays where it is.
fn for_home(text: &str, places: &Places, home: &Path) -> String {
    let Some(real) = places.home.as_ref().filter(|real| *real != home) else { return text.into() };
    let (real, own) = (format!("{}/", real.display()), format!("{}/", home.display()));
    let rewritten = |line: &str| match line.contains("\"gitdir") {
        true => line.replace(":~/", &format!(":{real}")),
        false => line.replace(&real, &own),
    };
    text.split_inclusive('\n').map(rewritten).collect()
}

/// These files list every project of the user's, with what was typed there and the servers of each.
fn without_other_projects(name: &str, text: &str, project: &Path) -> Option<String> {
    let lists_projects = matches!(name, ".claude.json" | ".config.json" | "projects.json");
    let mut document = lists_projects.then(|| parse_json(text)).flatten()?;
    document.as_object_mut()?.remove("githubRepoPaths");
    if let Some(Value::Object(projects)) = document.get_mut("projects") {
        projects.retain(|path, entry| {
            // Trust in a folder holds for those below it.
            let above = entry.as_object_mut().filter(|_| project.starts_with(path) && project != Path::new(path));
            above.map(|it| it.retain(|key, _| key == "hasTrustDialogAccepted")).is_some()
                || Path::new(path).starts_with(project)
        });
    }
    Some(format!("{document:#}\n"))
}

fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|kind| kind == "toml")
}

/// Merges JSON or TOML by key, from the common version, the run's and the user's.
fn merged(file: &Path, versions: [&str; 3]) -> Option<String> {
    let is_toml = is_toml(file);
    let parse = |text: &str| if is_toml { toml::from_str(text).ok() } else { parse_json(text) };
    let [base, own, users] = versions.map(parse);
    let value = merge(base.as_ref(), Some(&own?), Some(&users?))?;
    if is_toml { toml::to_string(&value).ok() } else { Some(format!("{value:#}\n")) }
}

fn merge(base: Option<&Value>, own: Option<&Value>, users: Option<&Value>) -> Option<Value> {
    match (own, users) {
        _ if base == users => own.cloned(),
        (Some(Value::Object(own)), Some(Value::Object(users))) => {
            let field = |key: &String| merge(base.and_then(|base| base.get(key)), own.get(key), users.get(key));
            let keys = users.keys().chain(own.keys().filter(|key| !users.contains_key(*key)));
            Some(Value::Object(keys.filter_map(|key| Some((key.clone(), field(key)?))).collect()))
        }
        _ => users.cloned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sides_keep_their_changes_and_the_users_wins() {
        let [base, own, users] =
            ["a = 1\nb = 1\nc = 1\nd = 1", "a = 2\nb = 1\nc = 2\nd = 1\nt.x = 1", "a = 1\nb = 3\nc = 3"];
        assert_eq!(merged(Path::new("a.toml"), [base, own, users]).unwrap(), "a = 2\nb = 3\nc = 3\n\n[t]\nx = 1\n");
        assert_eq!(merged(Path::new("a.md"), ["old", "the run's", "the user's"]), None);
    }
}
