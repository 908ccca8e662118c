//! A child run's walls, which stand within its parent's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use config::paths::resolve;
use policy::Policy;
use sandbox::{Access, Mount};

use super::state::Walls;

impl Walls {
    /// These walls, and on top of them what `child` does without or protects beyond `parent`. Also
    /// returns the mounts that are new.
    pub fn narrowed(&self, parent: &Policy, child: &Policy) -> (Self, Vec<Mount>) {
        let (wide, narrow) = (parent.joined_grants().files, child.joined_grants().files);
        let only_in = |one: &BTreeSet<String>, other: &BTreeSet<String>| -> Vec<PathBuf> {
            one.difference(other)
                .filter_map(|path| self.run_scope.places.path(path).ok())
                .map(|path| resolve(&path).target)
                .collect()
        };
        let hidden = [
            only_in(&narrow.hide, &wide.hide),
            only_in(&wide.show, &narrow.show),
            only_in(&wide.sockets, &narrow.sockets),
        ];
        let project = &self.run_scope.places.project;
        let unwritten = only_in(&wide.write, &narrow.write).into_iter().filter(|path| !path.starts_with(project));
        let read_only = Vec::from_iter(unwritten.clone().chain(only_in(&narrow.read_only, &wide.read_only)));
        // Copied from the parent's view, so they are never more than the parent has.
        let kept = only_in(&narrow.write, &wide.write)
            .into_iter()
            .chain(unwritten.filter(|path| project.starts_with(path)).map(|_| project.clone()));

        let mut added = Vec::from_iter(kept.map(|path| Mount { path, access: Access::Write }));
        added.extend(read_only.into_iter().map(|path| Mount { path, access: Access::ReadOnly }));
        added
            .extend(hidden.concat().into_iter().map(|path| Mount { path, access: Access::Hidden { as_empty: false } }));
        let can_rename = |folder: &&Path| {
            self.run_scope.holds(folder) || folder.parent().is_some_and(|parent| parent.starts_with("/tmp"))
        };
        let renamable: BTreeSet<PathBuf> = added
            .iter()
            .flat_map(|mount| mount.path.ancestors().skip(1))
            .filter(can_rename)
            .map(Path::to_owned)
            .collect();
        added.extend(renamable.into_iter().map(|path| Mount { path, access: Access::Pinned }));

        let mut walls = self.clone();
        walls.protected_by_policy = added
            .iter()
            .filter(|mount| mount.access.protects())
            .map(|mount| (mount.access != Access::ReadOnly, mount.path.clone()))
            .collect();
        walls.mounts.retain(|mount| mount.access != Access::Socket || !hidden[2].contains(&mount.path));
        walls.mounts.extend(added.iter().cloned());
        walls.nested_sandboxes &= child.nested_sandboxes();
        (walls, added)
    }
}
