//! The README that an agent finds inside its run.

use settings::Walls;

pub(super) fn text(walls: &Walls) -> String {
    let writable = String::from_iter(walls.writable().map(|path| format!("- `{}`\n", path.display())));
    include_str!("briefing.md").replace("{writable}\n", &writable)
}
