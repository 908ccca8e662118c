//! The secrets in a project's `.env` files. The run may read them, and they are kept out of what it tells a model.

use std::collections::BTreeSet;

use config::files::{entries_of, read_text};
use config::{Places, looks_secret};
use secrecy::SecretString;

use crate::embedded_secrets::secrets_within;
use crate::project_folders;

/// Every start pays for the search, so it goes only as deep as `apps/web`.
const DEPTH: usize = 2;
const MAX_FOLDERS: usize = 128;
const MAX_FILE: u64 = 256 << 10;
const MAX_SECRETS: usize = 256;
const MAX_SECRET: usize = 4096;

/// Files with these words in their names hold no real values.
const SAMPLES: &[&str] = &["example", "sample", "template", "dist", "defaults"];
/// Frameworks put such variables into the pages that they serve.
const PUBLIC: &[&str] = &["NEXT_PUBLIC_", "NUXT_PUBLIC_", "EXPO_PUBLIC_", "PUBLIC_", "VITE_", "REACT_APP_", "GATSBY_"];

/// By variable. `has_key` says whether a value holds a well-known kind of key.
pub fn dotenv_secrets(places: &Places, has_key: impl Fn(&[u8]) -> bool) -> Vec<(String, SecretString)> {
    let mut folders = project_folders(&places.project, DEPTH, MAX_FOLDERS);
    if !folders.contains(&places.working) {
        folders.insert(0, places.working.clone());
    }
    folders.push(places.project.join(".devcontainer"));
    let is_dotenv = |name: &str| {
        (name.ends_with(".env") || name.starts_with(".env.") || name == ".envrc")
            && !name.split('.').any(|word| SAMPLES.contains(&word))
    };
    // A run may have made a link lead to a file that is none of its business.
    let files = (folders.iter().flat_map(|folder| entries_of(folder)))
        .filter(|entry| entry.file_name().to_str().is_some_and(is_dotenv))
        .map(|entry| config::paths::resolve(&entry.path()).target)
        .filter(|file| file.starts_with(&places.project) && file.metadata().is_ok_and(|it| it.len() <= MAX_FILE));
    let settings = files.filter_map(|file| read_text(&file)).flat_map(|text| settings_in(&text));
    let secrets = settings.filter(|(name, value)| {
        let is_public = PUBLIC.iter().any(|prefix| name.starts_with(prefix)) || name.contains("PUBLISHABLE");
        has_key(value.as_bytes()) || (looks_secret(name, value.as_ref()) && !is_public)
    });
    let parts = secrets.flat_map(|(name, value)| {
        // A tool that shows a file puts a number before each line.
        let lines = value.split('\n').flat_map(|line| line.split("\\n")).map(str::trim);
        let lines = Vec::from_iter(lines.filter(|line| !line.starts_with("-----")).map(str::to_owned));
        secrets_within(&value).into_iter().chain(lines).map(move |part| (name.clone(), part))
    });
    let mut seen = BTreeSet::new();
    let distinct = parts.filter(|(_, part)| part.len() <= MAX_SECRET && seen.insert(part.clone()));
    distinct.take(MAX_SECRETS).map(|(name, part)| (name, part.into())).collect()
}

/// As they are written, with no escape and no variable replaced: that is how a model would be shown them.
fn settings_in(mut text: &str) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    while !text.is_empty() {
        let (line, next) = text.split_once('\n').unwrap_or((text, ""));
        let (name, after) = (line.split_once('=').map(|(name, _)| name), std::mem::replace(&mut text, next));
        let Some((name, value)) = name.map(|name| (name, &after[name.len() + 1..])) else { continue };
        // A secret in a line that is commented out is still one.
        let name = name.trim_start_matches(['#', ' ', '\t']).trim_start_matches("export ").trim();
        let value = value.trim_start_matches([' ', '\t']);
        let quoted = ['"', '\'', '`'].into_iter().find_map(|quote| value.strip_prefix(quote)?.split_once(quote));
        // The next lines are read all the same, since the quote may never have been meant to end there.
        let value = match quoted {
            Some((value, _)) => value,
            None => value.lines().next().and_then(|line| line.split(" #").next()).unwrap_or_default().trim(),
        };
        let default = value.strip_prefix("${").and_then(|rest| rest.split_once(":-")?.1.strip_suffix('}'));
        let value = default.unwrap_or(value);
        if !name.contains(' ') && !value.starts_with("${") {
            settings.push((name.to_owned(), value.to_owned()));
        }
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_with_any_quotes_and_comments() {
        let text = "A=1 # one\r\nexport B = 'x #y' # z\n# C=old\n# so that D=4\nE=\"two\nF=lines\"\nG=${A}\nJ=${A:-else}\nH=\nI=\"open";
        let read = Vec::from_iter(settings_in(text).into_iter().map(|(name, value)| format!("{name}:{value}")));
        assert_eq!(read, ["A:1", "B:x #y", "C:old", "E:two\nF=lines", "F:lines\"", "J:else", "H:", "I:\"open"]);
    }
}
