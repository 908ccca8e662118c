//! git's ignore rules, which decide the folders that a snapshot leaves out.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::git::index::tracked_paths;

/// The rules of one folder, with those of the folders above it in the same repository.
pub(super) struct Rules {
    folder: PathBuf,
    text: String,
    /// Most folders with rules have no folder in them to ask about.
    matcher: OnceLock<Gitignore>,
    above: Option<Arc<Rules>>,
}

impl Rules {
    pub(super) fn new(folder: &Path, text: &str, above: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { folder: folder.into(), text: text.into(), matcher: OnceLock::new(), above })
    }

    fn matcher(&self) -> &Gitignore {
        self.matcher.get_or_init(|| {
            let mut builder = GitignoreBuilder::new("");
            for line in self.text.trim_start_matches('\u{feff}').lines() {
                // A line that is no pattern leaves nothing out, as in git.
                let _ = builder.add_line(None, line);
            }
            builder.build().unwrap_or_else(|_| Gitignore::empty())
        })
    }

    pub(super) fn ignore(&self, folder: &Path) -> bool {
        let chain =
            std::iter::successors(Some(self), |rules| rules.above.as_deref()).filter(|rules| !rules.text.is_empty());
        let mut matches =
            chain.filter_map(|rules| Some(rules.matcher().matched(folder.strip_prefix(&rules.folder).ok()?, true)));
        // A project with no rules has this folder too.
        matches.find(|found| !found.is_none()).map_or(folder.ends_with("node_modules"), |found| found.is_ignore())
    }
}

/// The files that a repository tracks. They are kept even in an ignored folder.
pub(super) struct Tracked {
    pub tree: PathBuf,
    pub on_disk: PathBuf,
    pub paths: OnceLock<Vec<Vec<u8>>>,
}

impl Tracked {
    /// The names of those that lie in `folder` itself.
    pub(super) fn names_in(&self, folder: &Path) -> Vec<OsString> {
        use std::os::unix::ffi::OsStringExt;
        let paths = self.paths.get_or_init(|| tracked_paths(&self.on_disk));
        let prefix = [folder.strip_prefix(&self.tree).unwrap_or(folder).as_os_str().as_encoded_bytes(), b"/"].concat();
        let below = paths[paths.partition_point(|path| *path < prefix)..]
            .iter()
            .map_while(|path| path.strip_prefix(&prefix[..]));
        below.filter(|name| !name.contains(&b'/')).map(|name| OsString::from_vec(name.into())).collect()
    }
}
