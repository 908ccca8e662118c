//! The walls of a project whose changes are tracked: the private copies over its held files, or its whole copy.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use config::paths::resolve;
use policy::Policy;
use rustix::fs::Mode;
use sandbox::{Access, HELD_FILES_LIBRARY, KEEPER_FOLDER, Mount, Rung};

use super::state::Walls;
use crate::changes::tracking::{Request, Tracking};
use crate::folder::Folder;
use crate::git::folders::{common_folder, git_folder, worktree_pointers};
use crate::held::copies::{CONFIGS, folder_inside, link_of, source_of};
use crate::held::files::is_in_worktrees;
use crate::held_list::{Kind, WORKTREES};
use crate::snapshot::scan::Progress;

/// These remove files and make them anew, which a mount refuses. A library has them do that to the private copy.
const DIVERTED: &[&str] = &["git", "rm"];
/// The folder in which the run finds those programs themselves.
const PROGRAMS: &str = "programs";
const LIBRARY: &str = "held-files.so";

impl Walls {
    pub(super) fn is_tracked(&self, path: &Path) -> bool {
        self.tracked.iter().any(|root| path.starts_with(root))
    }

    pub(super) fn holds_the_home(&self, folder: &Path) -> bool {
        folder.parent().is_none() || self.run_scope.places.home.iter().any(|home| home.starts_with(folder))
    }

    /// Without them, `git worktree prune` would destroy the state of each worktree that the run cannot see.
    pub(super) fn show_other_worktrees(&mut self) {
        let Some(own) = git_folder(&self.run_scope.places.project) else { return };
        for pointer in worktree_pointers(common_folder(&own)) {
            let resolved = resolve(&pointer);
            if !self.is_forbidden(&resolved.target) {
                self.show(&(pointer, resolved), false);
            }
        }
    }

    /// Takes the snapshot, and makes the copies.
    pub fn track_changes(
        &mut self,
        run: &str,
        policy: &Policy,
        progress: Progress<'_>,
    ) -> io::Result<Option<Tracking>> {
        if self.tracked.is_empty() {
            return Ok(None);
        }
        let (has_mounts, fixed) = (self.layout.rung == Rung::Netns, self.fixed_paths());
        let is_fixed = |path: &Path| {
            path.ancestors().any(|it| fixed.contains(it))
                || fixed.range(path.to_owned()..).next().is_some_and(|it| it.starts_with(path))
        };
        let request = Request {
            run,
            run_scope: &self.run_scope,
            roots: &self.tracked,
            named: std::mem::take(&mut self.held_beside_the_list),
            takes_snapshot: policy.takes_snapshot(),
            copies: policy.works_on_a_copy(),
            has_mounts,
            has_nested_sandboxes: self.nested_sandboxes,
            is_fixed: &is_fixed,
            progress,
        };
        let tracking = Tracking::begin(request, &mut self.notes)?;
        if tracking.is_of_copy() {
            self.copies =
                tracking.roots().iter().map(|root| (root.path.clone().into(), root.on_disk.clone().into())).collect();
        } else if has_mounts {
            self.cover_held_files(&tracking, &is_fixed)?;
        }
        Ok(Some(tracking))
    }

    /// What the policy or doorward protects within the project.
    fn fixed_paths(&self) -> BTreeSet<PathBuf> {
        let protected = self.mounts.iter().filter(|mount| mount.access.protects() && self.is_tracked(&mount.path));
        protected.map(|mount| mount.path.clone()).collect()
    }

    fn cover_held_files(&mut self, tracking: &Tracking, is_fixed: &dyn Fn(&Path) -> bool) -> io::Result<()> {
        let (session, copies) = (&tracking.session, Path::new(KEEPER_FOLDER).join("held"));
        let git = self.run_scope.places.project.join(".git");
        if self.is_writable(&git) && git.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            self.add(&git, Access::Pinned);
        }
        let (mut names, mut has_configs, mut needs_diversion) = (BTreeSet::from([OsStr::new(".git")]), false, false);
        for (path, anchor) in session.anchors.iter().map(|(path, anchor)| (Path::new(path), anchor)) {
            let is_within_another = path
                .ancestors()
                .skip(1)
                .any(|it| session.anchors.contains_key(it.as_os_str()) && !is_in_worktrees(path, it));
            if anchor.is_in_ignored_folder || is_within_another || !self.is_writable(path) && !self.is_pinned(path) {
                continue;
            }
            if !session.mounted.contains_key(path.as_os_str()) || is_fixed(path) {
                if path.symlink_metadata().is_ok() {
                    self.add(path, Access::ReadOnly);
                }
                continue;
            }
            let source =
                if anchor.kind == Kind::GitConfig { link_of(path, self.nested_sandboxes) } else { source_of(path) };
            self.add(path, Access::Copy(copies.join(source)));
            if is_in_worktrees(&path.join(WORKTREES), path)
                && path.join(WORKTREES).symlink_metadata().is_ok_and(|it| it.is_dir())
            {
                self.add(&path.join(WORKTREES), Access::Write);
            }
            names.extend(path.file_name());
            has_configs |= anchor.kind == Kind::GitConfig;
            needs_diversion |= path.parent() != Some(&git);
            self.standing_alone.extend((anchor.kind == Kind::Settings && path.is_file()).then(|| path.to_owned()));
        }
        if !session.mounted.is_empty() {
            self.add(&copies, Access::Mapped { source: tracking.held_copies(), writable: true });
        }
        if has_configs {
            self.add(
                &folder_inside(self.nested_sandboxes).join(CONFIGS),
                Access::Mapped { source: tracking.held_copies().join(CONFIGS), writable: true },
            );
        }
        if needs_diversion { self.divert(&names, &tracking.held_copies()) } else { Ok(()) }
    }

    fn is_pinned(&self, path: &Path) -> bool {
        self.nearest(path).is_some_and(|mount| mount.access == Access::Pinned)
    }

    /// Puts a script in the place of each diverted program, which starts it with the library.
    fn divert(&mut self, names: &BTreeSet<&OsStr>, copies: &Path) -> io::Result<()> {
        let on_path = self.run_scope.safe_path();
        let folders = BTreeSet::from_iter(
            std::env::split_paths(&on_path).chain(["/usr/bin".into()]).map(|it| resolve(&it).target),
        );
        let all = folders.iter().flat_map(|folder| DIVERTED.iter().map(|name| folder.join(name)));
        let programs =
            Vec::from_iter(all.filter(|program| {
                is_compiled(program) && self.is_visible(program) && !self.run_scope.can_write(program)
            }));
        // Beside the copies, which a run may be able to write.
        let (trees, quote) = (copies.with_file_name("programs"), |text: &[u8]| {
            format!("'{}'", String::from_utf8_lossy(text).replace('\'', r"'\''"))
        });
        let names = quote(
            &[b"/", &Vec::from_iter(names.iter().map(|name| name.as_encoded_bytes())).join(&b'/')[..], b"/"].concat(),
        );
        let inside = folder_inside(self.nested_sandboxes).join(PROGRAMS);
        let library = inside.join(LIBRARY).display().to_string();
        for program in &programs {
            let (real, name) = (resolve(program).target, program.file_name().unwrap_or_default().to_string_lossy());
            let key = hex::encode(
                &crate::objects::hash_of(
                    &[program.as_os_str(), real.as_os_str()].join(" ".as_ref()).into_encoded_bytes(),
                )[..6],
            );
            make_installation(&trees.join(&key), &real, &name)?;
            let folder = inside.join(&key).join("bin");
            self.add(&folder.join(&*name), Access::Mapped { source: real, writable: false });
            let script = format!(
                "#!/bin/sh\n\
                 program={0}/${{0##*/}}\n\
                 [ -x \"$program\" ] || program={0}/{name}\n\
                 DOORWARD_HELD={names} LD_PRELOAD=\"{library}${{LD_PRELOAD:+:$LD_PRELOAD}}\" exec \"$program\" \"$@\"\n",
                folder.display()
            );
            self.replace(program, script.into());
        }
        if !programs.is_empty() {
            if !std::fs::read(trees.join(LIBRARY)).is_ok_and(|present| present == HELD_FILES_LIBRARY) {
                Folder::open(&trees)?.write(LIBRARY.as_ref(), HELD_FILES_LIBRARY)?;
            }
            self.add(&inside, Access::Mapped { source: trees, writable: false });
        }
        Ok(())
    }

    /// Where the run finds a path of the project.
    pub fn in_run(&self, path: &Path) -> PathBuf {
        let in_copy =
            |(root, copy): &(PathBuf, PathBuf)| Some(copy.join(path.strip_prefix(root).ok()?).components().collect());
        self.copies.iter().filter(|_| self.layout.rung != Rung::Netns).find_map(in_copy).unwrap_or(path.into())
    }

    /// With the project's copy in its place, or without mounts beside it. The copy's programs may name the project.
    pub(super) fn with_copies(&self, mount: &Mount) -> Vec<Mount> {
        let Some((root, copy)) = self.copies.iter().find(|(root, _)| mount.path.starts_with(root)) else {
            return vec![mount.clone()];
        };
        let (path, has_mounts) = (mount.path.clone(), self.layout.rung == Rung::Netns);
        match &mount.access {
            Access::Write | Access::Show if has_mounts => {
                let source = copy.join(path.strip_prefix(root).unwrap_or(Path::new(""))).components().collect();
                vec![Mount { path, access: Access::Mapped { source, writable: mount.access == Access::Write } }]
            }
            Access::Write => {
                vec![Mount { path: self.in_run(&path), access: Access::Write }, Mount { path, access: Access::Show }]
            }
            _ if has_mounts => vec![mount.clone()],
            access => vec![Mount { path: self.in_run(&path), access: access.clone() }, mount.clone()],
        }
    }
}

fn is_compiled(program: &Path) -> bool {
    let mut start = [0; 4];
    record::open_regular(program).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"\x7fELF"
}

/// Makes a place for the program at `real`, with links to all that it may look for beside itself.
fn make_installation(tree: &Path, real: &Path, name: &str) -> io::Result<()> {
    if tree.join("bin").join(name).exists() {
        return Ok(());
    }
    let (root, prefix) = (Folder::make(tree)?, real.ancestors().nth(2).unwrap_or(real));
    ["etc", "lib", "lib64", "libexec", "share"].iter().try_for_each(|it| root.link(it.as_ref(), &prefix.join(it)))?;
    let programs = root.make_at("bin".as_ref(), Mode::RWXU, Folder::unlink)?;
    // git does what it is named.
    for alias in ["git-receive-pack", "git-upload-archive", "git-upload-pack"].iter().filter(|_| name == "git") {
        programs.link(alias.as_ref(), name.as_ref())?;
    }
    programs.write(name.as_ref(), b"")
}
