//! Decides which changes to the listed files pass, and which are held.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use config::paths::resolve;
use config::{Places, Trust};

use super::copies::is_in_removed_folder;
use super::files::is_folder;
use super::git_config::ConfigChange;
use super::pending::Pending;
use super::session::{Repository, Session};
use crate::git::command::Git;
use crate::git::history::{Blob, History, id_of};
use crate::git::keys::Editor;
use crate::held_list::{Kind, is_harmless, is_on_the_list};
use crate::snapshot::area::Area;
use crate::tree::Version;

/// A larger file is no configuration and no script.
const MAX_READ: u64 = 16 << 20;

/// `git init` tries whether modes work on its configuration. Behind a link it finds that they do not, and leaves this.
const PROBED_MODE: u32 = 0o677;

/// What became of one file.
pub(super) struct Edit<'a> {
    pub path: &'a Path,
    pub anchor: &'a Path,
    pub kind: Kind,
    /// What the run was given, and what the project had then.
    pub before: Option<&'a Version>,
    pub base: Option<&'a Version>,
    pub after: Option<&'a Version>,
    /// What the project has without this edit.
    pub real: Option<&'a Version>,
}

pub(super) struct Judge<'a> {
    pub area: &'a Area<'a>,
    pub session: &'a Session,
    pub pending: &'a Pending,
    pub places: &'a Places,
    pub git: Option<&'a Git>,
    /// By git folder.
    pub histories: HashMap<PathBuf, Option<History<'a>>>,
    /// By worktree.
    pub heads: HashMap<PathBuf, Option<String>>,
}

impl<'a> Judge<'a> {
    /// The version for the project, and the one to hold. They are the same if all of the edit passes.
    pub(super) fn judge(&mut self, edit: &Edit<'_>) -> io::Result<[Option<Version>; 2]> {
        if let (Kind::GitConfig, Some(&Version::File { mode, size: ..MAX_READ, .. }), true) =
            (edit.kind, edit.after, edit.path == edit.anchor)
        {
            let (before, base, after, real) = (
                text(self.area, edit.before)?,
                text(self.area, edit.base)?,
                text(self.area, edit.after)?,
                text(self.area, edit.real)?,
            );
            let change = ConfigChange {
                area: self.area,
                file: edit.path,
                before: edit.before.map(|_| &*before),
                base: &base,
                after: &after,
                real: &real,
                is_probed: mode == PROBED_MODE,
            };
            let mode = if let Some(Version::File { mode, .. }) = edit.real { *mode } else { mode & 0o755 };
            if let Some((passing, whole)) = self.git.and_then(Editor::new).and_then(|editor| change.split(&editor)) {
                let keep = |text: Vec<u8>| match edit.real {
                    _ if text == real && (text != after || edit.real.is_some()) => {
                        Ok::<_, io::Error>(edit.real.cloned())
                    }
                    _ => Ok(Some(Version::File { hash: self.area.objects.put(&text)?, size: text.len() as u64, mode })),
                };
                return Ok([keep(passing)?, keep(whole)?]);
            }
        }
        // If the user has changed it too, theirs stays.
        let passes = edit.after == edit.real || (edit.real == edit.base && self.passes(edit)?);
        Ok([if passes { edit.after } else { edit.real }.cloned(), edit.after.cloned()])
    }

    fn passes(&mut self, edit: &Edit<'_>) -> io::Result<bool> {
        let folder = edit.anchor.parent().unwrap_or(edit.anchor);
        let Some(after) = edit.after else {
            let is_nested_pointer = edit.anchor.ends_with(".git") && folder != self.area.project();
            let is_harmless = is_harmless(edit.path, edit.anchor, edit.kind) || is_nested_pointer;
            return Ok(is_harmless || self.governs_nothing(edit.anchor, edit.kind)? || self.is_removed_by_git(edit)?);
        };
        Ok(match edit.kind {
            _ if !matches!(after, Version::File { size: ..MAX_READ, .. } | Version::Link(_)) => false,
            _ if is_harmless(edit.path, edit.anchor, edit.kind) => matches!(after, Version::File { .. }),
            Kind::GitPointer => self.leads_to_a_checked_folder(edit.path, after)?,
            Kind::Settings => self.is_trusted_policy(edit.path, after)? || self.is_in_history(edit.path, after)?,
            Kind::GitConfig | Kind::Hooks => false,
        })
    }

    /// Whether the folder that the anchor had a say in is gone.
    fn governs_nothing(&self, anchor: &Path, kind: Kind) -> io::Result<bool> {
        let folder = anchor.parent().unwrap_or(anchor);
        let is_gits = kind != Kind::Settings && !anchor.ends_with(".git");
        let is_named = self.session.named.contains(anchor.as_os_str());
        // `.github` holds its hooks for the folder above it.
        let is_inner = folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) && !is_gits;
        let governed = if is_inner { folder.parent().unwrap_or(folder) } else { folder };
        Ok(is_in_removed_folder(folder)
            || (!is_named && self.area.holds(governed) && !self.area.stat(governed)?.is_some_and(|it| is_folder(&it)))
            || (is_gits && self.area.stat(&folder.join("HEAD"))?.is_none()))
    }

    /// Every git folder in the area has its configuration judged.
    fn leads_to_a_checked_folder(&self, pointer: &Path, version: &Version) -> io::Result<bool> {
        let (text, folder) = (
            String::from_utf8(text(self.area, Some(version))?).unwrap_or_default(),
            pointer.parent().unwrap_or(pointer),
        );
        let written = text.trim_end_matches(['\n', '\r']);
        if pointer.ends_with("commondir") {
            return Ok(written == "../.." && folder.parent().is_some_and(|it| it.ends_with("worktrees")));
        }
        let Some(target) =
            written.strip_prefix("gitdir: ").filter(|it| folder != self.area.project() && !it.contains(['\n', '\0']))
        else {
            return Ok(false);
        };
        let resolved = resolve(&self.area.on_disk(folder).join(self.area.on_disk(target.as_ref())));
        let target = self.area.named(&resolved.target);
        let is_gits = target.iter().any(|name| name == ".git") || !target.starts_with(self.area.project());
        Ok(resolved.links.is_empty() && self.area.holds(&target) && is_gits)
    }

    /// The user has read this one, so it is their own edit.
    fn is_trusted_policy(&self, path: &Path, version: &Version) -> io::Result<bool> {
        let (text, trust) = (text(self.area, Some(version))?, Trust::new(self.places));
        Ok(trust.accepted(path).is_some()
            && policy::load("", &text).is_ok_and(|loaded| trust.require(path, &loaded.document).is_ok()))
    }

    /// The history that `repository` had when the runs began. One that they made has the project's.
    fn history(&mut self, repository: &Repository) -> Option<(OsString, &mut History<'a>)> {
        let is_old = self.session.tips.contains_key(repository.common.as_os_str());
        let common =
            if is_old { repository.common.clone() } else { Repository::at(self.area, self.area.project())?.common };
        let history = self.histories.entry(common.clone()).or_insert_with(|| {
            let tips =
                self.session.tips.get(common.as_os_str())?.iter().filter(|tip| !self.pending.unread.contains(*tip));
            Some(History::new(self.git?.repository(Some(&self.area.on_disk(&common)))?, tips.cloned().collect()))
        });
        Some((common.into(), history.as_mut()?))
    }

    fn was_brought(&self, common: &OsString, name: &Path, blob: Option<&Blob>) -> bool {
        self.pending.brought.get(common).is_some_and(|brought| brought.contains(&(name.into(), blob.cloned())))
    }

    /// The repository around `path`, the path in it, and the blobs that `version` may be there.
    fn place(
        &mut self,
        path: &Path,
        version: Option<&Version>,
    ) -> io::Result<Option<(Repository, PathBuf, Vec<Blob>)>> {
        let Some(repository) = Repository::around(self.area, path) else { return Ok(None) };
        let Some(uses_sha256) = self.history(&repository).map(|(_, history)| history.repository.uses_sha256) else {
            return Ok(None);
        };
        let name = path.strip_prefix(&repository.tree).unwrap_or(path).to_owned();
        Ok(Some((
            repository,
            name,
            version.map(|it| blobs(self.area, it, uses_sha256)).transpose()?.unwrap_or_default(),
        )))
    }

    fn is_in_history(&mut self, path: &Path, version: &Version) -> io::Result<bool> {
        let Some((repository, name, blobs)) = self.place(path, Some(version))? else { return Ok(false) };
        Ok(blobs.iter().any(|blob| {
            let found =
                self.history(&repository).and_then(|(common, history)| history.holds(&name, blob).then_some(common));
            found.is_some_and(|common| !self.was_brought(&common, &name, Some(blob)))
        }))
    }

    fn head(&mut self, repository: &Repository) -> io::Result<Option<String>> {
        if !self.heads.contains_key(&repository.tree) {
            self.heads.insert(repository.tree.clone(), repository.tips(self.area, &|| self.git.cloned())?.0);
        }
        Ok(self.heads.get(&repository.tree).cloned().flatten())
    }

    /// Whether the file went because the run moved to a commit of the history that does not have it.
    fn is_removed_by_git(&mut self, edit: &Edit<'_>) -> io::Result<bool> {
        let Some((repository, name, blobs)) = self.place(edit.path, edit.real)? else { return Ok(false) };
        let Some((head, (common, history))) = self.head(&repository)?.zip(self.history(&repository)) else {
            return Ok(false);
        };
        let is_gits = history.in_commit(&head, &name) == Some(None)
            && blobs.iter().any(|blob| history.holds(&name, blob))
            && history.builds_on_one_without(&head, &name);
        Ok(is_gits && !self.was_brought(&common, &name, None))
    }

    /// Whether `HEAD` has the held version, so that a commit of the project's own would undo it.
    pub(super) fn is_committed(
        &mut self,
        path: &Path,
        held: Option<&Version>,
        real: Option<&Version>,
    ) -> io::Result<bool> {
        let (Some((repository, name, held)), Some((.., real))) = (self.place(path, held)?, self.place(path, real)?)
        else {
            return Ok(false);
        };
        let Some((head, (_, history))) = self.head(&repository)?.zip(self.history(&repository)) else {
            return Ok(false);
        };
        Ok(match history.in_commit(&head, &name) {
            Some(Some(blob)) => held.contains(&blob),
            Some(None) => held.is_empty() && real.iter().any(|blob| history.holds(&name, blob)),
            None => false,
        })
    }

    /// Notes in `pending` the versions of listed files that the new commits of `repository` hold.
    pub(super) fn note_brought(&mut self, repository: &Repository, tips: Vec<String>, pending: &mut Pending) {
        let known = BTreeSet::from_iter(self.session.tips.get(repository.common.as_os_str()).into_iter().flatten());
        let fresh = Vec::from_iter(tips.into_iter().filter(|tip| !known.contains(tip)));
        if fresh.is_empty() || self.git.is_none() {
            return;
        }
        let (named, common) = (&self.session.named, OsString::from(&repository.common));
        let is_listed =
            |name: &Path| is_on_the_list(name) || named.iter().any(|it| repository.tree.join(name).starts_with(it));
        let on_disk = self.area.on_disk(&repository.common);
        let own = self.git.and_then(|git| git.repository(Some(&on_disk)));
        let mut history = own.map(|own| History::new(own, known.into_iter().cloned().collect()));
        match history.as_mut().and_then(|history| Some((history.changes_in(&fresh, is_listed)?, history))) {
            Some((changes, history)) => {
                let changes = BTreeSet::from_iter(changes).into_iter();
                let brought =
                    changes.filter(|(name, blob)| blob.as_ref().is_none_or(|blob| !history.holds(name, blob)));
                pending.brought.entry(common).or_default().extend(brought.map(|(name, blob)| (name.into(), blob)));
            }
            None => pending.unread.extend(fresh),
        }
    }
}

/// Forgets the versions that runs have brought and that the user has since put in force.
pub(super) fn forget_accepted(area: &Area<'_>, session: &Session, pending: &mut Pending) {
    let Some(repository) = Repository::at(area, area.project()).filter(|_| !pending.brought.is_empty()) else { return };
    let uses_sha256 = crate::git::config::GitConfig::uses_sha256(&area.on_disk(&repository.common));
    let is_in_force = |(name, blob): &(OsString, Option<Blob>)| match (
        session.baseline.get(repository.tree.join(name).as_os_str()),
        blob,
    ) {
        (Some(version), Some(blob)) => blobs(area, version, uses_sha256).is_ok_and(|blobs| blobs.contains(blob)),
        (version, blob) => version.is_none() && blob.is_none(),
    };
    if let Some(brought) = pending.brought.get_mut(repository.common.as_os_str()) {
        brought.retain(|entry| !is_in_force(entry));
    }
}

fn text(area: &Area<'_>, version: Option<&Version>) -> io::Result<Vec<u8>> {
    let small = version.filter(|it| !matches!(it, Version::File { size: MAX_READ.., .. }));
    Ok(small.map(|it| it.content(area.objects)).transpose()?.flatten().unwrap_or_default())
}

/// With its line ends as they are, and as git may have stored them.
fn blobs(area: &Area<'_>, version: &Version, uses_sha256: bool) -> io::Result<Vec<Blob>> {
    let text = text(area, Some(version))?;
    let with_lf =
        str::from_utf8(&text).ok().filter(|it| it.contains("\r\n")).map(|it| it.replace("\r\n", "\n").into_bytes());
    let blob = |text: Vec<u8>| Blob { mode: version.git_mode().into(), id: id_of("blob", &text, uses_sha256) };
    Ok([text].into_iter().chain(with_lf).map(blob).collect())
}
