//! Which found policies the user has read and accepted. Neither a cloned repository nor an agent
//! can widen a run by leaving a `doorward.toml` behind.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use policy::{Document, UserError};

use crate::files::{load_file, replace_file};
use crate::paths::resolve;
use crate::places::key_of;
use crate::worktrees::in_other_worktrees;
use crate::{LoadError, Places, Untrusted, difference_among_layers};

/// A folder with the accepted document of each path, in its normal form.
pub struct Trust {
    folder: PathBuf,
    places: Places,
}

/// A link is trusted as itself: its policy's relative paths start at its own project.
fn folder_of(file: &Path) -> PathBuf {
    file.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default()
}

fn document_in(file: &Path) -> Option<Document> {
    load_file(file).ok().map(|loaded| loaded.document)
}

impl Trust {
    pub fn new(places: &Places) -> Self {
        Self { folder: places.settings.join("trusted"), places: places.clone() }
    }

    /// It changes whenever anything is trusted.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where the accepted document of `file` is kept, if that lay in `folder`.
    fn entry(&self, folder: &Path, file: &Path) -> PathBuf {
        self.folder.join(format!("{}.json", key_of(&folder.join(file.file_name().unwrap_or_default()))))
    }

    /// The accepted documents that count for `file`, the newest first: its own, and those accepted since then for the
    /// same file in the repository's other worktrees. So what was taken away here does not come back from there.
    pub fn copies(&self, file: &Path) -> Vec<PathBuf> {
        let folder = folder_of(file);
        let dated = |entry: PathBuf| Some((entry.metadata().and_then(|it| it.modified()).ok()?, entry));
        let own = dated(self.entry(&folder, file));
        let others = in_other_worktrees(&folder).unwrap_or_default().into_iter().filter_map(|other| {
            let (time, entry) = dated(self.entry(&other, file))?;
            let is_newer = own.as_ref().is_none_or(|(own, _)| time > *own);
            (is_newer && self.means_the_same(document_in(&entry)?, &folder, &other)).then_some((time, entry))
        });
        let mut copies = Vec::from_iter(others.chain(own.clone()));
        copies.sort_by_key(|(time, _)| Reverse(*time));
        copies.into_iter().map(|(_, entry)| entry).collect()
    }

    /// A path that leads out of its project with `..` can name something else in another worktree.
    fn means_the_same(&self, mut document: Document, folder: &Path, other: &Path) -> bool {
        let leads_to = |folder, path: &str| self.places.at(folder).path(path).ok().map(|path| resolve(&path).target);
        let mut paths = document.paths_mut().flat_map(|paths| paths.iter());
        paths.all(|path| !path.contains("..") || leads_to(folder, path) == leads_to(other, path))
    }

    /// The copy that was accepted last, or where it would be.
    pub(crate) fn latest(&self, file: &Path) -> PathBuf {
        self.copies(file).into_iter().next().unwrap_or_else(|| self.entry(&folder_of(file), file))
    }

    pub fn accepted(&self, file: &Path) -> Option<Document> {
        document_in(&self.latest(file))
    }

    /// The copies that are just `document`.
    pub fn copies_of(&self, file: &Path, document: &Document) -> impl Iterator<Item = PathBuf> {
        let is_it = |copy: &PathBuf| document_in(copy).is_some_and(|accepted| accepted.digest() == document.digest());
        self.copies(file).into_iter().filter(is_it)
    }

    /// Passes what was accepted, and what only narrows that.
    pub fn require(&self, file: &Path, document: &Document) -> Result<(), LoadError> {
        let narrows =
            |copy: &PathBuf| document_in(copy).is_some_and(|accepted| self.narrows(file, &accepted, document));
        if self.copies_of(file, document).next().is_some() || self.copies(file).iter().any(narrows) {
            return Ok(());
        }
        let (file, accepted, document) = (file.to_owned(), self.accepted(file), document.clone());
        Err(LoadError::Untrusted(Box::new(Untrusted { file, accepted, document })))
    }

    /// Alone, and over each layer that comes before it: a limit where there was none still loosens a stricter one there.
    fn narrows(&self, file: &Path, accepted: &Document, document: &Document) -> bool {
        let places = self.places.at(&folder_of(file));
        let above = places.found_policies().skip(1).map(|other| self.latest(&other));
        let earlier = [Places::machine_policy(), places.user_policy(), places.kept_policy()].into_iter().chain(above);
        let mut bases = vec![Document::default()];
        for mut layer in earlier.filter_map(|file| document_in(&file)) {
            bases.extend(std::mem::take(&mut layer.when).into_iter().map(|when| when.document));
            bases.push(layer);
        }
        let narrows_over = |base: &Document| {
            let [old, new] = [accepted, document].map(|later| {
                let mut joined = base.clone();
                joined.add(later);
                joined
            });
            difference_among_layers(&old, &new, &places).is_ok_and(|difference| difference.wider.is_empty())
        };
        // A bundle may mean nothing yet, and more once its registry is learned.
        bundles_used(document).is_subset(&bundles_used(accepted)) && bases.iter().all(narrows_over)
    }

    pub fn accept(&self, file: &Path, document: &Document) -> Result<(), UserError> {
        let text = format!("{:#}\n", serde_json::json!(document.normal()));
        replace_file(&self.entry(&folder_of(file), file), text.as_bytes())
    }
}

/// Each with who uses it.
fn bundles_used(document: &Document) -> BTreeSet<(String, &String)> {
    let own = [(String::new(), &document.uses)].into_iter();
    let of_bundles = document.bundles.iter().map(|(name, bundle)| (format!("bundle {name}"), &bundle.uses));
    let of_servers = document.servers.iter().map(|(name, server)| (format!("server {name}"), &server.uses));
    let selected = document.when.iter().map(|when| (format!("{:?}", when.labels), &when.document.uses));
    let users = own.chain(of_bundles).chain(of_servers).chain(selected);
    users.flat_map(|(user, names)| names.iter().map(move |name| (user.clone(), name))).collect()
}
