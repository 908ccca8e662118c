//! The wildcards of `.gitignore`, in `files.hide` and `files.read_only`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use config::Places;
use ignore::WalkBuilder;
use ignore::gitignore::GitignoreBuilder;
use policy::UserError;

pub(super) fn has_wildcard(written: &str) -> bool {
    written.contains(['*', '?', '['])
}

/// The folder at which a pattern starts, and the rest as a line of a `.gitignore` there.
fn split(written: &str, places: &Places) -> Result<(PathBuf, String), UserError> {
    let plain = written.find(['*', '?', '[']).and_then(|first| written[..first].rfind('/'));
    Ok(match plain {
        Some(slash) => (places.path(&written[..=slash])?, written[slash..].to_owned()),
        None if written.contains('/') => (places.project.clone(), format!("/{written}")),
        None => (places.project.clone(), format!("**/{written}")),
    })
}

/// What exists and matches, for each of `patterns`. Each folder is walked once, and no link is followed.
pub(super) fn expand<'a>(
    patterns: impl IntoIterator<Item = &'a str>,
    places: &Places,
) -> Result<BTreeMap<&'a str, Vec<PathBuf>>, UserError> {
    let (mut by_folder, mut found) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for written in patterns {
        let invalid = |why: &dyn std::fmt::Display| {
            UserError::new(format!("`{written}` is no pattern: {why}"), "write it as in `.gitignore`, with no `!`")
        };
        if written.starts_with('!') {
            return Err(invalid(&"an entry cannot take another back"));
        }
        let (folder, line) = split(written, places)?;
        let matcher = GitignoreBuilder::new("").add_line(None, &line).and_then(|builder| builder.build());
        let depth = if line.contains("**") { usize::MAX } else { line.matches('/').count() };
        by_folder.entry(folder).or_default().push((written, matcher.map_err(|error| invalid(&error))?, depth));
        // A name may hold such a character itself, as `app/[id]` does.
        found.insert(written, Vec::from_iter(places.path(written).ok().filter(|path| path.exists())));
    }
    for (folder, patterns) in by_folder {
        let depth = patterns.iter().map(|(.., depth)| *depth).max();
        let mut walk = WalkBuilder::new(&folder);
        walk.standard_filters(false).max_depth(depth).filter_entry(|entry| entry.file_name() != ".git");
        for entry in walk.build().flatten().skip(1) {
            let (path, is_folder) = (entry.path(), entry.file_type().is_some_and(|kind| kind.is_dir()));
            let below = path.strip_prefix(&folder).unwrap_or(Path::new(""));
            for (written, ..) in patterns.iter().filter(|(_, matcher, _)| matcher.matched(below, is_folder).is_ignore())
            {
                let paths: &mut Vec<PathBuf> = found.entry(*written).or_default();
                if paths.last().is_none_or(|last| !path.starts_with(last)) {
                    paths.push(path.to_owned());
                }
            }
        }
    }
    Ok(found)
}
