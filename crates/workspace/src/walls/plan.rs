//! Turns a policy's `[files]` and this machine's layout into the mounts of a run.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use config::files::{is_present, make_private_folder};
use config::paths::{Resolved, resolve};
use config::{Effective, Places, RunScope, is_built_in};
use policy::{Policy, SecretSource, Source, UserError};
use sandbox::{Access, Mount, User};

use super::state::Walls;
use super::wildcards::{expand, has_wildcard};
use crate::git::folders::external_git_folder;
use crate::git::index::is_tracked;
use crate::home::layout::Layout;
use crate::home::settings::Settings;

/// Whoever can connect to one of these can have anything run outside.
const MASTER_SOCKETS: &[&str] = &[
    "docker.sock",
    "podman.sock",
    "containerd.sock",
    "crio.sock",
    "buildkitd.sock",
    "unix.socket",
    "libvirt-sock",
    "bus",
    "private",
];

/// A path that the policy names.
#[derive(Clone)]
struct PolicyPath<'a> {
    key: &'static str,
    written: &'a str,
    source: Source,
    path: PathBuf,
    /// It comes from a built-in bundle, and not from the user.
    built_in: bool,
}

impl PolicyPath<'_> {
    fn note(&self, what: &str) -> String {
        format!("`{}` in `files.{}` ({}) {what}", self.written, self.key, self.source)
    }

    fn error(&self, why: &str, hint: &str) -> UserError {
        UserError::new(self.note(why), hint)
    }
}

impl Walls {
    /// With `tracks_changes`, the project's own held files are left to `track_changes`.
    pub fn plan(effective: &Effective, places: &Places, user: &User, tracks_changes: bool) -> Result<Self, UserError> {
        let policy = &effective.policy;
        let mut walls = Self::new(RunScope::of_project(places));
        (walls.nested_sandboxes, walls.notes) = (policy.nested_sandboxes(), policy.cuts().to_vec());
        let mut named = walls.named_paths(policy)?;
        let protections = named.iter().filter(|named| matches!(named.key, "hide" | "read_only") && !named.built_in);
        let closed = Vec::from_iter(protections.map(|it| (it.key, resolve(&it.path).target, has_wildcard(it.written))));
        walls.protected_by_policy = closed.iter().map(|(key, path, _)| (*key == "hide", path.clone())).collect();
        named.retain(|named| {
            // A built-in bundle does not reopen what the user has closed. Nothing reopens a match, which a ceiling
            // cannot know of.
            let closes = |(key, path, is_a_match): &&(&str, PathBuf, bool)| {
                (named.built_in || *is_a_match)
                    && (named.key == "write" || (named.key == "show" && *key == "hide"))
                    && resolve(&named.path).target.starts_with(path)
            };
            let blocked_by = closed.iter().find(closes);
            walls.notes.extend(
                blocked_by.map(|(key, ..)| named.note(&format!("lies within `files.{key}`, and is not granted"))),
            );
            blocked_by.is_none()
        });
        let under = |key: &'static str| named.iter().filter(move |named| named.key == key);
        walls.grant_writes(under("write"))?;
        walls.choose_tracked(policy, tracks_changes)?;
        let always_hidden = walls.own_secrets(policy)?;
        for named in named.iter().filter(|named| matches!(named.key, "write" | "show" | "sockets")) {
            walls.check_grant(named, &always_hidden)?;
            if named.key == "write" && !named.path.exists() {
                make_private_folder(&resolve(&named.path).target).map_err(|error| {
                    named.error(
                        &format!("does not exist, and cannot be made: {error}"),
                        "make it first, or remove the entry",
                    )
                })?;
            }
        }

        walls.always_hidden = always_hidden.iter().map(|path| resolve(path).target).collect();

        let hidden_by_policy = BTreeSet::from_iter(under("hide").map(|named| resolve(&named.path).target));
        let mut wanted = Vec::from_iter(under("show").map(|named| (named.path.clone(), resolve(&named.path))));
        wanted.retain(|(_, it)| it.target.exists() && !hidden_by_policy.contains(&it.target));
        let mut shown = Vec::from_iter(wanted.iter().map(|(_, it)| it.target.clone()));
        walls.home = Layout::of(&walls.run_scope);
        walls.home.moved.retain(|(_, path, _)| !shown.contains(path));
        let homes = BTreeSet::from_iter(places.home.iter().chain(&user.home).cloned());
        let settings = Settings::find(&walls.run_scope, &Vec::from_iter(homes));
        walls.settings = settings.copied;
        shown.extend(walls.choose_own_paths(policy));
        let secrets = walls.find_secrets(&shown);
        walls.close_the_users_files(&shown);
        walls.close_agents_folders();
        let needed = walls.needed_by_tools(settings.shown);
        wanted.iter().for_each(|path| walls.show(path, true));
        needed.iter().for_each(|path| walls.show(path, false));
        // conda keeps settings, with its channels' tokens, in its installation too.
        walls.settings.extend(needed.iter().map(|(_, it)| it.target.join(".condarc")).filter(|file| file.is_file()));
        walls.hide_secrets(&secrets, &shown)?;
        for named in under("hide") {
            walls.hide_named(named)?;
        }
        always_hidden.iter().for_each(|path| walls.hide(path, false));
        // Again, for what lies within something that is now hidden.
        let deeper = wanted.iter().map(|path| (path, true)).chain(needed.iter().map(|path| (path, false)));
        for (path, is_named) in deeper {
            let is_reopened = |it: &Mount| it.path != path.1.target && !walls.closed.contains(&it.path);
            if !walls.is_visible(&path.1.target) && walls.nearest(&path.1.target).is_some_and(is_reopened) {
                walls.show(path, is_named);
            }
        }
        under("write").for_each(|named| walls.show_links(&resolve(&named.path).links));
        for named in under("sockets") {
            walls.grant_socket(named)?;
        }

        walls.show_other_worktrees();

        walls.auto_run_files = walls.find_auto_run_files();
        under("read_only").for_each(|named| walls.protect(&named.path));
        let obeyed = effective
            .paths()
            .cloned()
            .chain(walls.auto_run_files.clone())
            .chain(http_client::authorities::trusted_files());
        for path in obeyed {
            let Resolved { target, links } = resolve(&path);
            match links.iter().chain([&target]).filter(|it| walls.run_scope.holds(it)).all(|it| walls.is_tracked(it)) {
                true => walls.held_beside_the_list.extend(walls.run_scope.can_write(&path).then_some(path)),
                false => walls.protect(&path),
            }
        }
        walls.pin_ancestors();
        for named in under("write").filter(|named| !named.built_in) {
            if walls
                .nearest(&resolve(&named.path).target)
                .is_some_and(|mount| !matches!(mount.access, Access::Write | Access::Pinned))
            {
                walls.notes.push(named.note("is protected, and stays so"));
            }
        }
        Ok(walls)
    }

    fn named_paths<'a>(&mut self, policy: &'a Policy) -> Result<Vec<PolicyPath<'a>>, UserError> {
        let (mut all, files) = (Vec::new(), policy.joined_grants().files);
        let patterns = files.hide.iter().chain(&files.read_only).map(String::as_str).filter(|it| has_wildcard(it));
        let matches = expand(patterns, &self.run_scope.places)?;
        for (source, grants) in policy.grants() {
            let defined_by_user =
                |name: &str| policy.layers().iter().any(|layer| layer.document.bundles.contains_key(name));
            let built_in = source.bundle.as_deref().is_some_and(|name| is_built_in(name) && !defined_by_user(name));
            for (key, paths) in grants.files.lists() {
                for written in paths {
                    let mut named = PolicyPath { key, written, source: source.clone(), path: PathBuf::new(), built_in };
                    if let Some(paths) = matches.get(written.as_str()).filter(|_| matches!(key, "hide" | "read_only")) {
                        all.extend(paths.iter().map(|path| PolicyPath { path: path.clone(), ..named.clone() }));
                        continue;
                    }
                    match self.run_scope.places.path(written) {
                        Ok(path) => named.path = path,
                        // Without the grant the run is only tighter; without the protection it is not.
                        Err(error) if matches!(key, "show" | "sockets") => {
                            self.notes.push(format!("`files.{key}` ({source}): {}", error.what));
                            continue;
                        }
                        Err(error) => {
                            return Err(UserError {
                                what: format!("`files.{key}` ({source}): {}", error.what),
                                ..error
                            });
                        }
                    }
                    if has_wildcard(written) && !is_present(&named.path) {
                        return Err(
                            named.error("holds a wildcard, which a grant cannot", "name each file, or their folder")
                        );
                    }
                    if key != "write" && !is_present(&named.path) {
                        let consequence = match key {
                            "hide" => "; it will be hidden if it appears",
                            "read_only" => "; you will be told if the run makes it",
                            _ => "",
                        };
                        self.notes.push(named.note(&format!("does not exist{consequence}")));
                    }
                    all.push(named);
                }
            }
        }
        Ok(all)
    }

    fn grant_writes<'a>(&mut self, writes: impl Iterator<Item = &'a PolicyPath<'a>>) -> Result<(), UserError> {
        let places = self.run_scope.places.clone();
        let (is_in_home, mut has_explicit_grant) = (self.run_scope.writable.is_empty(), false);
        let git_folder = external_git_folder(&places.project, &mut self.notes);
        self.run_scope.writable.extend(git_folder.clone());
        self.tracked = [places.project.clone()].into_iter().chain(git_folder).collect();
        for named in writes {
            let target = resolve(&named.path).target;
            if target == Path::new("/dev")
                || ["/proc", "/sys", "/dev/pts"].iter().any(|kernels| target.starts_with(kernels))
            {
                return Err(named.error(
                    "belongs to the kernel, and would undo the walls",
                    "name a single device, such as `/dev/nvidia0`",
                ));
            }
            has_explicit_grant |=
                &*named.source.layer == "flags" && !named.built_in || places.project.starts_with(&target);
            self.run_scope.writable.push(target);
        }
        if is_in_home && !has_explicit_grant {
            return Err(UserError::new(
                format!("standing in {} does not make it writable: it holds your whole home", places.project.display()),
                "change to a project's folder, or say what the run may write with `--write PATH`",
            ));
        }
        self.run_scope.writable.sort();
        self.run_scope.writable.dedup();
        for private in ["/tmp", "/var/tmp", "/dev/shm"].map(Path::new).iter().filter(|folder| folder.is_dir()) {
            self.add(&resolve(private).target, Access::Private);
        }
        self.run_scope.writable.clone().iter().for_each(|path| self.add(path, Access::Write));
        Ok(())
    }

    fn choose_tracked(&mut self, policy: &Policy, tracks_changes: bool) -> Result<(), UserError> {
        let project = self.run_scope.places.project.clone();
        if tracks_changes && !self.holds_the_home(&project) {
            return Ok(());
        }
        self.tracked.clear();
        match (tracks_changes, policy.works_on_a_copy()) {
            (true, true) => {
                return Err(UserError::new(
                    format!("{} holds your whole home, and is not copied", project.display()),
                    "change to a project's folder",
                ));
            }
            (true, false) if self.run_scope.holds(&project) && policy.takes_snapshot() => {
                self.notes.push(format!(
                    "{} holds your whole home, so there is no snapshot to undo the run by",
                    project.display()
                ));
            }
            (false, true) => {
                self.notes.push("an MCP server works on the project itself, whatever `files.copy` says".into())
            }
            _ => {}
        }
        Ok(())
    }

    /// doorward's folders and the files of credentials, which no grant can open.
    fn own_secrets(&self, policy: &Policy) -> Result<Vec<PathBuf>, UserError> {
        let places = &self.run_scope.places;
        // A folder that is not there could be made by the run.
        for folder in [&places.settings, &places.state] {
            make_private_folder(folder).map_err(|error| {
                UserError::new(
                    format!("cannot make {}: {error}", folder.display()),
                    "set DOORWARD_HOME to a folder that you can write",
                )
            })?;
        }
        let files = policy.credentials().iter().filter_map(|entry| match &entry.credential.from {
            SecretSource::File(path) => places.path(path).ok(),
            _ => None,
        });
        let always_hidden: Vec<PathBuf> =
            [places.settings.clone(), places.state.clone()].into_iter().chain(files).collect();
        match always_hidden.iter().find(|path| places.working.starts_with(resolve(path).target)) {
            Some(folder) => Err(UserError::new(
                format!("the working folder lies in {}, which a run never sees", folder.display()),
                "change to a project's folder, or move DOORWARD_HOME",
            )),
            None => Ok(always_hidden),
        }
    }

    fn check_grant(&self, named: &PolicyPath<'_>, always_hidden: &[PathBuf]) -> Result<(), UserError> {
        let Resolved { target, links } = resolve(&named.path);
        if always_hidden.iter().any(|always_hidden| target.starts_with(resolve(always_hidden).target)) {
            return Err(
                named.error("is one of doorward's own files or a credential's, which stay hidden", "remove the entry")
            );
        }
        // An earlier run could have put the link there, to be granted what it points at.
        let leaves = |link: &&PathBuf| {
            self.run_scope.holds(link)
                && !self.run_scope.writable.iter().any(|folder| link.starts_with(folder) && target.starts_with(folder))
        };
        match links.iter().find(leaves) {
            Some(link) => Err(named.error(
                &format!("leads through the link {}, which a run can change", link.display()),
                &format!("if you mean {}, write that", target.display()),
            )),
            None => Ok(()),
        }
    }

    fn hide_named(&mut self, named: &PolicyPath<'_>) -> Result<(), UserError> {
        let target = resolve(&named.path).target;
        let working = &self.run_scope.places.working;
        let reopened = self
            .run_scope
            .writable
            .iter()
            .any(|folder| working.starts_with(folder) && folder.starts_with(&target) && *folder != target);
        if target.parent().is_none() || target == Path::new("/dev") || (working.starts_with(&target) && !reopened) {
            return Err(named.error("holds the working folder or the run's own devices", "hide something narrower"));
        }
        if !has_wildcard(named.written) && is_tracked(&self.run_scope.places.project, &target) {
            self.notes.push(
                named.note("is tracked by git, so its history can still be read, and `git add -A` will fail on it"),
            );
        }
        self.hide(&named.path, false);
        Ok(())
    }

    fn grant_socket(&mut self, named: &PolicyPath<'_>) -> Result<(), UserError> {
        let Resolved { target, links } = resolve(&named.path);
        match target.metadata() {
            Ok(found) if found.file_type().is_socket() => {}
            Ok(_) => return Err(named.error("is not a socket", "name the socket itself")),
            Err(_) => return Ok(()),
        }
        let is_master = |path: &PathBuf| {
            path.file_name().is_some_and(|name| {
                MASTER_SOCKETS.iter().any(|master| name == *master) || name.to_string_lossy().starts_with("docker")
            })
        };
        if links.iter().chain([&target]).any(is_master) {
            self.master_sockets.push(named.path.clone());
        }
        for link in links.iter().filter(|link| !self.is_visible(link)).collect::<Vec<_>>() {
            self.add(link, Access::Show);
        }
        self.add(&target, Access::Socket);
        let is_moved = self.home.below_home(&named.path).is_none();
        self.elsewhere.extend(self.home.inside(&named.path).filter(|_| is_moved).map(|place| (place, target)));
        Ok(())
    }

    /// Makes a path read-only wherever the run could otherwise change what it leads to.
    fn protect(&mut self, path: &Path) {
        let Resolved { target, links } = resolve(path);
        self.pin_links(links);
        if self.run_scope.holds(&target) && self.is_visible(&target) {
            match is_present(&target) {
                true => self.add(&target, Access::ReadOnly),
                false => drop(self.absent.insert(target)),
            }
        }
    }

    /// A protected path could be dodged by renaming a folder above it and making a new one.
    fn pin_ancestors(&mut self) {
        let guards = self.mounts.iter().filter(|mount| mount.access.protects());
        let ancestors = guards
            .filter(|mount| self.run_scope.holds(&mount.path) && is_present(&mount.path))
            .flat_map(|mount| mount.path.ancestors().skip(1));
        let renamable = ancestors.filter(|folder| {
            self.nearest(folder).is_some_and(|mount| mount.access == Access::Write && mount.path != *folder)
        });
        let renamable: BTreeSet<PathBuf> = renamable.map(Path::to_owned).collect();
        renamable.iter().for_each(|folder| self.add(folder, Access::Pinned));
    }
}
