//! A child run's walls, which stand within its parent's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use config::paths::resolve;
use policy::{Policy, UserError};
use sandbox::{Access, Mount};

use super::home::bundles_of;
use super::state::Walls;
use super::wildcards::{expand, has_wildcard};

impl Walls {
    /// These walls, and on top of them what `child` does without or protects beyond `parent`. Also
    /// returns the mounts that are new.
    pub fn narrowed(&self, parent: &Policy, child: &Policy) -> Result<(Self, Vec<Mount>), UserError> {
        let (wide, narrow) = (parent.joined_grants().files, child.joined_grants().files);
        let protections = narrow.hide.difference(&wide.hide).chain(narrow.read_only.difference(&wide.read_only));
        let matches = expand(protections.map(String::as_str).filter(|it| has_wildcard(it)), &self.run_scope.places)?;
        let only_in = |one: &BTreeSet<String>, other: &BTreeSet<String>| -> Vec<PathBuf> {
            let paths = |written: &String| {
                matches
                    .get(written.as_str())
                    .cloned()
                    .unwrap_or_else(|| Vec::from_iter(self.run_scope.places.path(written)))
            };
            one.difference(other).flat_map(paths).map(|path| resolve(&path).target).collect()
        };
        let bundles = bundles_of(child);
        let unused =
            self.agents.iter().filter(|it| !it.bundles.iter().any(|name| bundles.iter().any(|used| used == name)));
        let folders_of_agents = unused.filter_map(|agent| match self.layout.rung {
            sandbox::Rung::Netns => Some(self.home_path.join(self.place_of(agent)?)),
            _ => Some(self.home_root.join(agent.own())),
        });
        // What was shown for a folder lies in many mounts, and the run's own home lies among them.
        let unshown = only_in(&wide.show, &narrow.show);
        let is_unshown =
            |it: &&Mount| it.access == Access::Show && unshown.iter().any(|path| it.path.starts_with(path));
        let within = self.mounts.iter().filter(is_unshown).map(|mount| mount.path.clone());
        let hidden = [
            only_in(&narrow.hide, &wide.hide),
            within
                .chain(unshown.iter().filter(|path| self.is_visible(path)).cloned())
                .chain(folders_of_agents)
                .collect(),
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
            let is_own = |parent| {
                self.nearest(parent).is_some_and(|it| matches!(it.access, Access::Mapped { writable: true, .. }))
            };
            self.run_scope.holds(folder) || folder.parent().is_some_and(is_own)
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
        added.iter().for_each(|mount| walls.add(&mount.path, mount.access.clone()));
        walls.nested_sandboxes &= child.nested_sandboxes();
        Ok((walls, added))
    }
}
