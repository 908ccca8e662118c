//! What a run's walls let it see, for whoever judges a path in its name.

use std::path::{Path, PathBuf};

use config::Places;
use config::paths::resolve;

use crate::Walls;

#[derive(Clone)]
pub struct View {
    pub places: Places,
    walls: std::sync::Arc<Walls>,
}

impl View {
    pub fn of(walls: &Walls) -> Self {
        Self { places: walls.run_scope.places.clone(), walls: walls.clone().into() }
    }

    /// Where a path leads after links and `..`, whether or not anything is there.
    pub fn locate(path: &Path) -> PathBuf {
        resolve(path).target
    }

    /// Whether a located path is hidden, or would be if it appeared.
    pub fn hides(&self, path: &Path) -> bool {
        self.walls.hides(path)
    }
}
