//! The README that an agent finds inside its run.

use sandbox::Rung;
use workspace::Walls;

pub(crate) fn text(walls: &Walls) -> String {
    let writable = String::from_iter(walls.writable().map(|path| format!("- `{}`\n", path.display())));
    let rung = match walls.layout.rung {
        Rung::Netns => {
            "Write a held file that stands alone, such as `.mcp.json`, in place: only git can rename over it.\n"
        }
        Rung::Seatbelt => "Use `$TMPDIR`, since `/tmp` is closed.\n",
        Rung::Seccomp => {
            "Use `$TMPDIR`, since `/tmp` is closed. A musl program can look names up only if `$ALL_PROXY` is set.\n"
        }
        Rung::None => "Nothing enforces any of this here. Keep to it all the same, and use the proxy variables.\n",
    };
    let tmp = format!("`{}`", walls.layout.tmp.display());
    include_str!("agent_readme.md").replace("{rung}", rung).replace("{tmp}", &tmp).replace("{writable}\n", &writable)
}
