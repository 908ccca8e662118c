//! A plan of mounts as a profile for macOS's Seatbelt. In a profile the last rule that fits decides.

use std::io;
use std::path::Path;

use crate::{Access, MountPlan, RunLayout};

const BASE: &str = include_str!("seatbelt.sb");

fn quoted(path: &Path) -> io::Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    let text = text.ok_or_else(|| io::Error::other(format!("a profile cannot name the path {path:?}")))?;
    Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
}

/// `terminal` is the one that the command is started on.
pub(crate) fn profile(
    mount_plan: &MountPlan,
    door_ports: &[u16],
    layout: &RunLayout,
    terminal: Option<&Path>,
) -> io::Result<String> {
    let awaited = mount_plan.awaited.iter().map(|path| (Path::new(path), &Access::Hidden { as_empty: false }));
    let mounts = mount_plan.effective_mounts().iter().map(|mount| (&*mount.path, &mount.access));
    let (folder, socket) = (layout.outermost_folder.clone(), layout.folder.join(crate::plan::SOCKET));
    let own = [(&*layout.tmp, &Access::Write), (&folder, &Access::Show), (&socket, &Access::Socket)];
    let mut places = Vec::from_iter(awaited.chain(mounts).chain(own));
    places.sort_by_key(|(path, _)| path.components().count());

    let mut rules = vec![BASE.to_owned()];
    for (path, access) in places {
        let path = quoted(path)?;
        let own_sockets = |verdict| {
            format!(
                "({verdict} network-bind network-inbound (local unix-socket (subpath {path})))\n\
                 ({verdict} network-outbound (remote unix-socket (subpath {path})))"
            )
        };
        rules.push(match access {
            // Only there can no socket be the machine's.
            Access::Write if path == quoted(&layout.tmp)? => {
                format!("(allow file-read-data file-write* (subpath {path}))\n{}", own_sockets("allow"))
            }
            Access::Write => format!("(allow file-read-data file-write* (subpath {path}))"),
            Access::Show => format!("(allow file-read-data (subpath {path}))\n(deny file-write* (subpath {path}))"),
            Access::ReadOnly | Access::Copy(_) => format!("(deny file-write* (subpath {path}))"),
            Access::Pinned => format!("(deny file-write-unlink (literal {path}))"),
            Access::Private | Access::Mapped { .. } | Access::Hidden { .. } | Access::Replaced(_) => {
                format!("(deny file-read-data file-write* (subpath {path}))")
            }
            Access::Socket => format!("(allow network-outbound (remote unix-socket (literal {path})))"),
        });
    }
    if let Some(terminal) = terminal {
        rules.push(format!("(allow file-read-data file-write-data file-ioctl (literal {}))", quoted(terminal)?));
    }
    rules.extend(door_ports.iter().map(|port| format!("(allow network-outbound (remote tcp \"localhost:{port}\"))")));
    Ok(rules.join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Mount, Rung};

    fn rules_for(mounts: &[(&str, Access)]) -> io::Result<String> {
        let mounts = mounts.iter().map(|(path, access)| Mount { path: path.into(), access: access.clone() }).collect();
        let mount_plan = MountPlan { mounts, awaited: vec!["/Users/lab/.aws".into()], ..MountPlan::default() };
        let folder = std::path::PathBuf::from("/private/tmp/own/run");
        let layout = RunLayout {
            rung: Rung::Seatbelt,
            outermost_folder: folder.clone(),
            folder,
            tmp: "/private/tmp/own/tmp".into(),
        };
        profile(&mount_plan, &[50001, 50002], &layout, Some(Path::new("/dev/ttys004")))
    }

    #[test]
    fn the_profile_of_a_usual_run_is_the_one_that_was_reviewed() {
        let profile = rules_for(&[
            ("/Users/lab/project/.git/hooks", Access::ReadOnly),
            ("/Users/lab/project/.git", Access::Pinned),
            ("/Users/lab/project/.env", Access::Hidden { as_empty: false }),
            ("/Users/lab/project", Access::Write),
            ("/private/tmp", Access::Private),
            ("/Users/lab/.ssh/known_hosts", Access::Show),
            ("/Users/lab/.ssh", Access::Hidden { as_empty: true }),
            ("/private/tmp/agent/socket", Access::Socket),
        ]);
        assert_eq!(profile.unwrap().strip_prefix(BASE), Some(include_str!("../tests/seatbelt.snapshot")));
    }

    #[test]
    fn a_path_cannot_add_a_rule() {
        let profile = rules_for(&[(r#"/a\")) (allow default) ;"#, Access::Write)]).unwrap();
        assert!(profile.contains(r#"(subpath "/a\\\")) (allow default) ;"))"#), "{profile}");
        assert!(rules_for(&[("/a\n(allow default)", Access::Write)]).unwrap_err().to_string().contains("cannot name"));
    }
}
