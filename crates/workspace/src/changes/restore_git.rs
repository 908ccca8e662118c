//! Takes a repository from one state to another. Its objects only come back and never go. Its refs are compared by
//! value, since git packs them when it likes, and other worktrees are left to those who work there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use config::files::{entries_of, read_text};

use super::diff::is_gits;
use super::restore::{Restore, Step};
use crate::folder::unless_missing;
use crate::git::refs::{self, PACKED, Refs};
use crate::held::session::Repository;
use crate::objects::Hash;
use crate::tree::{self, Change, Version};

/// What all worktrees share. The rest of the main git folder is the main worktree's.
const SHARED: &[&str] = &[
    "branches",
    "config",
    "description",
    "hooks",
    "info",
    "lfs",
    "logs/refs",
    "modules",
    "objects",
    "packed-refs",
    "refs",
    "reftable",
    "shallow",
    "worktrees",
];
/// Of git's other files, a conflict is told only in these.
const MAJOR: &[&str] = &["HEAD", "config", "config.worktree", "index", "tables.list"];

/// For each root, the trees to go from and to.
pub(super) type Trees = Vec<[Hash; 2]>;

/// The refs that a repository is to have.
struct Wanted {
    common: PathBuf,
    refs: Refs,
    packed: Option<Change>,
}

/// Another worktree that is still there, outside the project.
struct Other {
    own: PathBuf,
    branch: Option<OsString>,
}

impl Restore<'_> {
    /// `run` names the branches that are made for commits which cannot go where they were. With `None` none is made.
    pub(super) fn everything(&mut self, mut changes: Vec<Change>, trees: &Trees, run: Option<&str>) -> io::Result<()> {
        let fixed = if run.is_some() && !self.force { self.spare_checkout(&mut changes, trees)? } else { None };
        let (mut steps, mut by_repository, mut known) = (Vec::new(), BTreeMap::<_, Vec<_>>::new(), HashMap::new());
        for change in changes {
            match self.repository_of(change.path(), trees, &mut known)? {
                Some(common) => by_repository.entry(common).or_default().push(change),
                None => steps.push(Step { change, is_minor: false }),
            }
        }
        let mut all_wanted = Vec::new();
        for (common, changes) in by_repository {
            match self.find(trees, &common.join("objects"))? {
                [_, Some(_)] => all_wanted.push(self.plan(common, changes, trees, (run, &fixed), &mut steps)?),
                [_, None] => self.plan_removal(&common, changes, &mut steps)?,
            }
        }
        steps.sort_by(|one, other| one.change.path.cmp(&other.change.path));
        self.files(&steps);
        for wanted in all_wanted {
            let failed = self.set_refs(&wanted).err();
            self.report
                .left
                .extend(failed.map(|error| format!("the refs in {}: {error}", self.area.shown(&wanted.common))));
        }
        Ok(())
    }

    /// `HEAD`, its branch and the index change together, or the next commit would undo the run's. If the user has
    /// changed one, this takes the others out of `changes`, and returns the git folder and the branch that must stay.
    fn spare_checkout(&mut self, changes: &mut Vec<Change>, trees: &Trees) -> io::Result<Option<(PathBuf, OsString)>> {
        let Some(Repository { own, common, .. }) = Repository::at(self.area, self.area.project()) else {
            return Ok(None);
        };
        let (head, index, objects) = (own.join("HEAD"), own.join("index"), self.area.objects);
        if trees.is_empty() || !changes.iter().any(|it| it.path() == head || holds_refs(it.path(), &common)) {
            return Ok(None);
        }
        let state = |version: Option<Version>, refs: Refs| {
            let text = version.map(|it| it.content(objects)).transpose()?.flatten().unwrap_or_default();
            let text = String::from_utf8_lossy(&text).trim().to_owned();
            Ok::<_, io::Error>((refs::resolve(&text, &refs), text))
        };
        let (([from, to], below), [head_from, head_to]) = (self.trees_of(trees, &common)?, self.find(trees, &head)?);
        let from = state(head_from, refs::in_snapshot(from, below, objects)?)?;
        let to = state(head_to, refs::in_snapshot(to, below, objects)?)?;
        let folder = self.area.open(&common).and_then(|(root, below)| root.at(below))?;
        let now = state(self.area.version(&head)?, refs::read(&folder)?)?;
        let has_staged = changes.iter().find(|it| it.path() == index).map(|it| self.is_untouched(it)).transpose()?;
        let is_known =
            |part: fn(&(Option<String>, String)) -> Option<&String>| [&from, &to].map(part).contains(&part(&now));
        let is_on_its_branch = is_known(|it| Some(&it.1)) && (now.1 == from.1 || now.0 == to.0 || now.0.is_none());
        if from == to
            || from.1.is_empty()
            || (is_on_its_branch && is_known(|it| it.0.as_ref()) && has_staged != Some(false))
        {
            return Ok(None);
        }
        let project = self.area.project();
        let is_of_checkout = |path: &Path| [&head, &index, &own.join("logs/HEAD")].iter().any(|it| path == *it);
        changes.retain(|it| !is_of_checkout(it.path()) && (is_on_its_branch || is_gits(it.path(), project)));
        self.report.left.push(match is_on_its_branch {
            true => "HEAD and the index: you have committed or staged since, so the run's files come unstaged".into(),
            false => {
                "the files: you are on another branch now, so only the run's branches come; name a path to take it"
                    .into()
            }
        });
        Ok(now.1.strip_prefix("ref: ").map(|branch| (common, branch.into())))
    }

    fn trees_of<'p>(&self, trees: &Trees, path: &'p Path) -> io::Result<([Hash; 2], &'p Path)> {
        let found = self
            .area
            .roots
            .iter()
            .zip(trees)
            .find_map(|(root, trees)| Some((*trees, path.strip_prefix(&root.path).ok()?)));
        found.ok_or_else(|| io::Error::other("the snapshot does not cover it"))
    }

    fn find(&self, trees: &Trees, path: &Path) -> io::Result<[Option<Version>; 2]> {
        let ([from, to], below) = self.trees_of(trees, path)?;
        Ok([tree::find(from, below, self.area.objects)?, tree::find(to, below, self.area.objects)?])
    }

    /// The nearest git folder above `path` that has objects in either tree.
    fn repository_of(
        &self,
        path: &Path,
        trees: &Trees,
        known: &mut HashMap<PathBuf, bool>,
    ) -> io::Result<Option<PathBuf>> {
        let is_in_git = |folder: &&Path| {
            self.area.holds(folder) && is_gits(&folder.join("x"), self.area.project()) && !trees.is_empty()
        };
        for folder in path.ancestors().skip(1).take_while(is_in_git) {
            if !known.contains_key(folder) {
                let has = |name| Ok::<_, io::Error>(self.find(trees, &folder.join(name))?.iter().any(Option::is_some));
                known.insert(folder.into(), has("objects")? && has("HEAD")?);
            }
            if known[folder] {
                return Ok(Some(folder.into()));
            }
        }
        Ok(None)
    }

    /// A repository that should not be there goes whole, or not at all.
    fn plan_removal(&mut self, common: &Path, changes: Vec<Change>, steps: &mut Vec<Step>) -> io::Result<()> {
        let has_new_refs = || {
            let listed = BTreeSet::from_iter(changes.iter().map(Change::path));
            let folder = unless_missing(self.area.open(common).and_then(|(root, below)| root.at(below)))?;
            let now = folder.as_ref().map(refs::read).transpose()?.unwrap_or_default();
            Ok::<_, io::Error>(
                !listed.contains(&*common.join(PACKED)) && now.keys().any(|name| !listed.contains(&*common.join(name))),
            )
        };
        let matters = |change: &&Change| {
            change.path().starts_with(common.join("refs")) || change.path().ends_with(PACKED) || is_major(change.path())
        };
        let is_untouched = changes
            .iter()
            .filter(matters)
            .try_fold(true, |all, change| Ok::<_, io::Error>(all && self.is_untouched(change)?))?;
        if self.force || (is_untouched && !has_new_refs()?) {
            steps.extend(changes.into_iter().map(|change| Step { change, is_minor: true }));
        } else {
            self.report.has_conflicts = true;
            self.report.left.push(format!("{}: somebody has worked in this repository since", self.area.shown(common)));
        }
        Ok(())
    }

    fn others(&self, common: &Path) -> Vec<Other> {
        let (project, own) = (self.area.project(), Repository::at(self.area, self.area.project()).map(|it| it.own));
        let is_elsewhere = |folder: &PathBuf| {
            let pointer =
                read_text(&folder.join("gitdir")).map(|text| config::paths::resolve(&folder.join(text.trim())).target);
            pointer.is_some_and(|pointer| !pointer.starts_with(project) && pointer.exists())
        };
        let linked = entries_of(&common.join("worktrees")).map(|entry| entry.path()).filter(is_elsewhere);
        let main = Some(common.to_owned())
            .filter(|it| !it.starts_with(project) && own.as_ref() != Some(it) && it.join("worktrees").exists());
        let branch_of = |own: &Path| Some(read_text(&own.join("HEAD"))?.trim().strip_prefix("ref: ")?.into());
        linked.chain(main).map(|own| Other { branch: branch_of(&own), own }).collect()
    }

    fn plan(
        &mut self,
        common: PathBuf,
        changes: Vec<Change>,
        trees: &Trees,
        (run, fixed): (Option<&str>, &Option<(PathBuf, OsString)>),
        steps: &mut Vec<Step>,
    ) -> io::Result<Wanted> {
        let (others, ([from, to], below)) = (self.others(&common), self.trees_of(trees, &common)?);
        let (from_refs, to_refs) =
            (refs::in_snapshot(from, below, self.area.objects)?, refs::in_snapshot(to, below, self.area.objects)?);
        let folder = unless_missing(self.area.open(&common).and_then(|(root, below)| root.at(below)))?;
        let (mut wanted, mut left) =
            (folder.as_ref().map(refs::read).transpose()?.unwrap_or_default(), BTreeSet::new());
        // Not if only other files were chosen, such as a hook.
        let takes_refs = changes.iter().any(|change| holds_refs(change.path(), &common));
        let differs = |name: &&OsString| takes_refs && from_refs.get(*name) != to_refs.get(*name);
        let names = BTreeSet::from_iter(from_refs.keys().chain(to_refs.keys()).filter(differs));
        for name in names.iter().copied() {
            let (now, value, shown) =
                (wanted.get(name).cloned(), to_refs.get(name), record::inert(&name.to_string_lossy()));
            let is_checked_out = now.as_deref().is_some_and(refs::is_id)
                && others.iter().any(|other| other.branch.as_ref() == Some(name));
            if now.as_ref() == value {
                continue;
            } else if is_checked_out {
                self.report.notes.push(format!("{shown} stays: another worktree has it checked out"));
            } else if fixed.as_ref().is_some_and(|(folder, branch)| *folder == common && branch == name) {
                self.report.left.push(format!("{shown}: somebody has changed it or its index since"));
            } else if now.as_ref() == from_refs.get(name) || self.force {
                let overwritten = now.filter(|now| Some(now) != from_refs.get(name));
                let spare = format!("refs/doorward/overwritten/{}", overwritten.as_deref().unwrap_or_default());
                if let Some(id) = overwritten.filter(|id| refs::is_id(id)) {
                    self.report.notes.push(format!("what {shown} was is kept in {spare}"));
                    wanted.insert(spare.into(), id);
                }
                wanted.remove(name);
                wanted.extend(value.map(|value| (name.clone(), value.clone())));
                self.report.refs += 1;
                continue;
            } else {
                self.report.has_conflicts = true;
                self.report.left.push(format!("{shown}: somebody has changed it since"));
            }
            left.insert(Path::new("logs").join(name));
            if let (Some(run), Some(value), Ok(branch)) = (run, value, Path::new(name).strip_prefix("refs/heads")) {
                let spare = Path::new("doorward").join(run).join(branch);
                self.report.notes.push(format!("the run's commits on {shown} are on the branch {}", spare.display()));
                wanted.insert(Path::new("refs/heads").join(spare).into(), value.clone());
            }
        }

        // A later `git gc` may have dropped what the refs are about to need.
        if !names.is_empty() || changes.iter().any(|change| change.path().ends_with("index")) {
            let (listed, objects) =
                (BTreeSet::from_iter(changes.iter().map(|it| it.path.clone())), common.join("objects"));
            for (name, version) in tree::files_below(to, &below.join("objects"), self.area.objects)? {
                let path = objects.join(&name);
                if is_object(name.as_ref())
                    && matches!(version, Version::File { .. })
                    && !listed.contains(path.as_os_str())
                    && self.area.stat(&path)?.is_none()
                {
                    steps.push(Step {
                        change: Change { path: path.into(), before: None, after: Some(version) },
                        is_minor: true,
                    });
                }
            }
        }
        let mut packed = None;
        for mut change in changes {
            let name = change.path().strip_prefix(&common).unwrap_or(change.path()).to_owned();
            let is_anothers = others.iter().any(|other| match other.own == common {
                true => {
                    !SHARED.iter().any(|shared| name.starts_with(shared))
                        && change.versions().all(|it| it.tree().is_none())
                }
                false => change.path().starts_with(&other.own),
            });
            let is_destroyed = matches!(change.before, None | Some(Version::File { size: 0, .. }));
            let is_kept = name.starts_with("objects")
                || name.starts_with("lfs/objects")
                || name.extension().is_some_and(|kind| kind == "ref");
            let is_a_ref = name.starts_with("refs")
                && change.versions().all(|it| matches!(it, Version::File { .. }))
                && name.extension().is_none_or(|it| it != "lock");
            if name == Path::new(PACKED) {
                packed = Some(change);
            } else if !(is_a_ref
                || left.contains(&name)
                || (is_anothers && (!is_destroyed || change.after.is_none()))
                || (is_kept && change.after.is_none()))
            {
                if is_kept && self.area.stat(change.path())?.is_none() {
                    change.before = None;
                }
                steps.push(Step { is_minor: !is_major(change.path()) && !name.starts_with("hooks"), change });
            }
        }
        Ok(Wanted { common, refs: wanted, packed })
    }

    /// At every step each ref has its old value or its new one.
    fn set_refs(&mut self, Wanted { common, refs: wanted, packed }: &Wanted) -> io::Result<()> {
        let (root, below) = self.area.open(common)?;
        let (folder, packed_path) = (root.at(below)?, common.join(PACKED));
        let text_of = |version: Option<&Version>| {
            version.map_or(Ok(None), |it| it.content(self.area.objects)).map(Option::unwrap_or_default)
        };
        let keep = |text: &[u8]| {
            Ok::<_, io::Error>(Version::File {
                hash: self.area.objects.put(text)?,
                size: text.len() as u64,
                mode: 0o644,
            })
        };
        let now = self.area.version(&packed_path)?;
        let next =
            packed.as_ref().filter(|change| change.before == now).map_or(now.clone(), |change| change.after.clone());
        let (present, text) = (refs::read(&folder)?, text_of(next.as_ref())?);
        let in_packed = refs::parse(&text);

        for name in present.keys().filter(|name| !wanted.contains_key(*name)).map(Path::new) {
            self.area.put(&common.join(name), None)?;
            // Not `refs/heads` itself.
            let mut parts = name.iter();
            let top = PathBuf::from_iter(parts.by_ref().take(2));
            unless_missing(folder.at(&top))?.iter().for_each(|top| top.remove_empty_parents(parts.as_path()));
        }
        for (name, value) in wanted.iter().filter(|(name, _)| Path::new(name).starts_with("refs")) {
            let is_loose = folder.stat_at(name.as_ref())?.is_some();
            if (if is_loose { present.get(name) } else { in_packed.get(name) }) != Some(value) {
                self.area.put(&common.join(name), Some(&keep(format!("{value}\n").as_bytes())?))?;
            }
        }
        let next = match in_packed.keys().all(|name| wanted.contains_key(name)) {
            true => next,
            false => Some(keep(&refs::packed_without(&text, |name| !wanted.contains_key(name)))?),
        };
        if next == now { Ok(()) } else { self.area.put(&packed_path, next.as_ref()) }
    }
}

fn holds_refs(path: &Path, common: &Path) -> bool {
    path.strip_prefix(common).is_ok_and(|name| name.starts_with("refs") || name == Path::new(PACKED))
}

fn is_major(path: &Path) -> bool {
    MAJOR.iter().any(|name| path.ends_with(name)) && !path.iter().any(|name| name == "logs")
}

/// A loose object or a pack, and not one of the indexes over them, which git makes again.
fn is_object(name: &Path) -> bool {
    name.iter().next().is_some_and(|folder| folder.len() == 2)
        || name.extension().is_some_and(|kind| kind == "pack" || kind == "idx")
}
