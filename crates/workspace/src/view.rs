//! What a run's walls let it see, for whoever judges a path in its name.

use std::path::{Path, PathBuf};

use config::Places;
use config::paths::resolve;
use sandbox::{Access, MountPlan};

use crate::Walls;
use crate::walls::nearest;

#[derive(Clone)]
pub struct View {
    pub places: Places,
    walls: MountPlan,
}

impl View {
    pub fn of(walls: &Walls) -> Self {
        Self { places: walls.run_scope.places.clone(), walls: walls.mount_plan() }
    }

    /// Where a path leads after links and `..`, whether or not anything is there.
    pub fn locate(path: &Path) -> PathBuf {
        resolve(path).target
    }

    /// Whether a located path is hidden, or would be if it appeared.
    pub fn hides(&self, path: &Path) -> bool {
        nearest(&self.walls.mounts, path).is_some_and(|mount| matches!(mount.access, Access::Hidden { .. }))
            || self.walls.awaited.iter().any(|awaited| path.starts_with(awaited))
            || [&self.places.settings, &self.places.state].iter().any(|own| path.starts_with(Self::locate(own)))
    }
}
