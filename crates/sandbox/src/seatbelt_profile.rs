//! A plan of mounts as a profile for macOS's Seatbelt. In a profile the last rule that fits decides.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use crate::{Access, MountPlan, RunLayout};

const BASE: &str = include_str!("seatbelt.sb");
/// A file's resource fork is one of its attributes.
const READ: &str = "file-read-data file-read-xattr";
/// Every user's temporary files and caches.
const USERS_TEMPORARY_FOLDERS: &str = "/private/var/folders";
/// `git` and `cc` are slow without xcrun's cache. It names programs that run outside, so it is never writable.
const XCRUN_CACHE: &str = r#"(regex #"^/private/var/folders/[^/]+/[^/]+/T/xcrun_db$")"#;

fn quoted(path: &Path) -> io::Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    let text = text.ok_or_else(|| io::Error::other(format!("a profile cannot name the path {path:?}")))?;
    Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Closed,
    Read,
    Write,
}

/// What a run may do with which files.
pub(crate) struct FileRules {
    /// The shallowest first, so that a deeper one wins.
    places: Vec<(PathBuf, Access)>,
    keychains: Option<PathBuf>,
    working: PathBuf,
    tmp: PathBuf,
}

impl FileRules {
    /// `home` is the user's. A child's profile is not stacked on its `parent`'s, so it is cut down to that here.
    pub(crate) fn new(mount_plan: &MountPlan, layout: &RunLayout, home: Option<&Path>, parent: Option<&Self>) -> Self {
        let library = home.map(|home| home.join("Library"));
        let closed = library.iter().cloned().chain([USERS_TEMPORARY_FOLDERS.into()]);
        let closed = closed.chain(mount_plan.awaited.iter().map(PathBuf::from));
        let mut places = Vec::from_iter(closed.map(|path| (path, Access::Hidden { as_empty: false })));
        for mount in mount_plan.effective_mounts() {
            let most = || parent.map_or(Level::Write, |parent| parent.level(&mount.path));
            let access = match &mount.access {
                Access::Write | Access::Show if most() == Level::Closed => continue,
                Access::Write if most() == Level::Read => Access::Show,
                access => access.clone(),
            };
            places.push((mount.path.clone(), access));
        }
        places.extend([
            (layout.tmp.clone(), Access::Write),
            (layout.outermost_folder.clone(), Access::Show),
            (layout.folder.join(crate::plan::SOCKET), Access::Socket),
        ]);
        places.sort_by_key(|(path, _)| path.components().count());
        let keychains = library.map(|library| library.join("Keychains"));
        Self { places, keychains, working: mount_plan.folder.clone(), tmp: layout.tmp.clone() }
    }

    fn level(&self, path: &Path) -> Level {
        // On a Mac's usual disk `.ENV` is `.env`.
        let is_in_any_case = |place: &Path| {
            let mut names = path.iter();
            place.iter().all(|name| names.next().is_some_and(|other| name.eq_ignore_ascii_case(other)))
        };
        let around = self.places.iter().filter(|(place, _)| is_in_any_case(place));
        around.fold(Level::Read, |level, (place, access)| match access {
            Access::Write if path.starts_with(place) => Level::Write,
            Access::Show if path.starts_with(place) => Level::Read,
            Access::Show | Access::ReadOnly | Access::Copy(_) => level.min(Level::Read),
            Access::Private | Access::Mapped { .. } | Access::Hidden { .. } | Access::Replaced(_) => Level::Closed,
            Access::Write | Access::Pinned | Access::Socket => level,
        })
    }

    /// Bun, and so Claude Code, opens each folder above the one that it works in.
    fn closed_on_the_way(&self) -> BTreeSet<&Path> {
        let writable = self.places.iter().filter(|(_, access)| *access == Access::Write).map(|(path, _)| path);
        let open = writable.chain([&self.working]).filter(|path| self.level(path) != Level::Closed);
        open.flat_map(|path| path.ancestors()).filter(|folder| self.level(folder) == Level::Closed).collect()
    }

    /// `terminal` is the one that the command is started on.
    pub(crate) fn profile(&self, door_ports: &[u16], terminal: Option<&Path>) -> io::Result<String> {
        let (mut rules, mut pins) = (vec![BASE.to_owned()], Vec::new());
        for (place, access) in &self.places {
            let path = quoted(place)?;
            // Rules go by path, so moving a writable folder into another would free all that is protected in it.
            if matches!(access, Access::Write | Access::Pinned) {
                pins.push(format!("(deny file-write-unlink (literal {path}))"));
            }
            rules.push(match access {
                Access::Write => format!("(allow {READ} file-write* (subpath {path}))"),
                Access::Show => format!("(allow {READ} (subpath {path}))\n(deny file-write* (subpath {path}))"),
                Access::ReadOnly | Access::Copy(_) => format!("(deny file-write* (subpath {path}))"),
                Access::Private | Access::Mapped { .. } | Access::Hidden { .. } | Access::Replaced(_) => {
                    format!("(deny {READ} file-write* (subpath {path}))")
                }
                Access::Socket => format!("(allow network-outbound (remote unix-socket (literal {path})))"),
                Access::Pinned => continue,
            });
        }
        rules.append(&mut pins);
        for folder in self.closed_on_the_way() {
            let folder = quoted(folder)?;
            rules.push(format!("(allow file-read-data (require-all (literal {folder}) (vnode-type DIRECTORY)))"));
        }
        rules.push(format!("(allow file-read-data {XCRUN_CACHE})"));
        // After every grant, so that none opens them.
        if let Some(keychains) = &self.keychains {
            rules.push(format!("(deny {READ} file-write* (subpath {}))", quoted(keychains)?));
        }
        // With no `file-ioctl`, which here would undo the refusal of TIOCSTI.
        if let Some(terminal) = terminal {
            rules.push(format!("(allow file-read-data file-write-data (literal {}))", quoted(terminal)?));
        }
        // Only there can no socket be the machine's.
        let tmp = quoted(&self.tmp)?;
        rules.push(format!("(allow network-bind network-inbound (local unix-socket (subpath {tmp})))"));
        rules.push(format!("(allow network-outbound (remote unix-socket (subpath {tmp})))"));
        let door = |port| format!("(allow network-outbound (remote tcp \"localhost:{port}\"))");
        rules.extend(door_ports.iter().map(door));
        Ok(rules.join("\n") + "\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Mount, Rung};

    const HIDDEN: Access = Access::Hidden { as_empty: false };
    const OWN_HOME: &str = "/Users/lab/.state/homes/project";
    const USUAL: &[(&str, Access)] = &[
        ("/Users", HIDDEN),
        ("/Users/lab/project/.git/hooks", Access::ReadOnly),
        ("/Users/lab/project/.git", Access::Pinned),
        ("/Users/lab/project/.env", HIDDEN),
        ("/Users/lab/project", Access::Write),
        ("/private/tmp", Access::Private),
        ("/Users/lab/.ssh/known_hosts", Access::Show),
        ("/Users/lab/.ssh", Access::Hidden { as_empty: true }),
        ("/private/tmp/agent/socket", Access::Socket),
        (OWN_HOME, Access::Write),
    ];

    fn rules_for(mounts: &[(&str, Access)], parent: Option<&FileRules>) -> FileRules {
        let mounts = mounts.iter().map(|(path, access)| Mount { path: path.into(), access: access.clone() }).collect();
        let (folder, awaited) = ("/Users/lab/project".into(), vec!["/Users/lab/.aws".into()]);
        let mount_plan = MountPlan { folder, mounts, awaited, ..MountPlan::default() };
        let folder = PathBuf::from("/private/tmp/own/run");
        let layout = RunLayout {
            rung: Rung::Seatbelt,
            outermost_folder: folder.clone(),
            folder,
            tmp: "/private/tmp/own/tmp".into(),
        };
        FileRules::new(&mount_plan, &layout, Some(Path::new("/Users/lab")), parent)
    }

    fn profile_for(mounts: &[(&str, Access)]) -> io::Result<String> {
        rules_for(mounts, None).profile(&[50001, 50002], Some(Path::new("/dev/ttys004")))
    }

    #[test]
    fn the_profile_of_a_usual_run_is_the_one_that_was_reviewed() {
        assert_eq!(profile_for(USUAL).unwrap().strip_prefix(BASE), Some(include_str!("../tests/seatbelt.snapshot")));
    }

    #[test]
    fn a_path_cannot_add_a_rule() {
        let profile = profile_for(&[(r#"/a\")) (allow default) ;"#, Access::Write)]).unwrap();
        assert!(profile.contains(r#"(subpath "/a\\\")) (allow default) ;"))"#), "{profile}");
        assert!(
            profile_for(&[("/a\n(allow default)", Access::Write)]).unwrap_err().to_string().contains("cannot name")
        );
    }

    #[test]
    fn no_service_is_reached_but_these() {
        let services = BASE.split("(global-name").skip(1).filter_map(|rest| rest.strip_prefix(" \"com.apple."));
        let services = Vec::from_iter(services.filter_map(|rest| rest.split('"').next()));
        let reviewed = [
            "system.opendirectoryd.libinfo",
            "system.opendirectoryd.membership",
            "system.notification_center",
            "bsd.dirhelper",
            "logd",
            "trustd.agent",
            "SystemConfiguration.configd",
        ];
        assert_eq!((&services[..], BASE.matches("-name \"com.").count()), (&reviewed[..], reviewed.len()));
    }

    #[test]
    fn nothing_gives_back_the_right_to_type_into_a_terminal() {
        let profile = profile_for(USUAL).unwrap();
        let last = profile.lines().rfind(|rule| rule.contains("file-ioctl"));
        assert_eq!(last, Some(&*format!("(deny file-ioctl (ioctl-command {}))", 0x8001_7472_u32)));
    }

    #[test]
    fn the_library_and_the_users_temporary_files_open_only_by_name() {
        let named = ["/Users/lab/Library/pnpm", "/private/var/folders/ab/cd/T/work"];
        let rules = rules_for(&["/Users/lab", named[0], named[1]].map(|path| (path, Access::Write)), None);
        for closed in ["/Users/lab/Library/LaunchAgents", "/private/var/folders/ab/cd/T/other"] {
            assert_eq!(rules.level(closed.as_ref()), Level::Closed, "{closed}");
        }
        assert_eq!(named.map(|path| rules.level(path.as_ref())), [Level::Write; 2]);
    }

    #[test]
    fn no_grant_opens_the_keychains() {
        let grants = ["/Users/lab/Library", "/Users/lab/Library/Keychains/login.keychain-db"];
        let profile = profile_for(&grants.map(|path| (path, Access::Write))).unwrap();
        let last = profile.lines().rfind(|rule| rule.contains("/Users/lab/Library")).unwrap();
        assert_eq!(last, format!("(deny {READ} file-write* (subpath \"/Users/lab/Library/Keychains\"))"));
    }

    #[test]
    fn a_child_gets_no_more_than_its_parent() {
        let wanted = [
            ("/Users/lab/project/src", Level::Write),
            ("/Users/lab/project/.git/hooks", Level::Read),
            ("/Users/lab/project/.env", Level::Closed),
            ("/Users/lab/project/.ENV", Level::Closed),
            ("/Users/lab/Library/Mail", Level::Closed),
            ("/opt", Level::Read),
        ];
        let narrower = [("/Users/lab/project", Access::ReadOnly)];
        let mounts = [USUAL, &narrower, &wanted.map(|(path, _)| (path, Access::Write))].concat();
        let child = rules_for(&mounts, Some(&rules_for(USUAL, None)));
        for rules in [&child, &rules_for(&mounts, Some(&child))] {
            assert_eq!(wanted.map(|(path, _)| (path, rules.level(path.as_ref()))), wanted);
            assert_eq!(rules.level("/Users/lab/project/README.md".as_ref()), Level::Read);
            assert_eq!(rules.level(OWN_HOME.as_ref()), Level::Write);
        }
    }
}
