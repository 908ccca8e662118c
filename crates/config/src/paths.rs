//! Where a path or the name of a program leads.

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

/// Where a path leads, whether or not anything is there.
pub struct Resolved {
    /// With no link in it.
    pub target: PathBuf,
    /// The links that were followed on the way.
    pub links: Vec<PathBuf>,
}

pub fn resolve(path: &Path) -> Resolved {
    const MAX_LINKS: usize = 40;
    let (mut target, mut links) = (PathBuf::from("/"), Vec::new());
    let (mut rest, mut exists) = (Some(Cow::Borrowed(path)), true);
    while let Some(path) = rest.take() {
        let mut parts = path.components();
        while let Some(part) = parts.next() {
            match part {
                Component::RootDir => target.push(part),
                Component::ParentDir => (_, exists) = (target.pop(), true),
                Component::Normal(name) => {
                    target.push(name);
                    match exists.then(|| target.read_link()) {
                        Some(Ok(link)) if links.len() < MAX_LINKS => {
                            links.push(target.clone());
                            target.pop();
                            rest = Some(link.join(parts).into());
                            break;
                        }
                        Some(Err(error)) => exists = error.kind() == std::io::ErrorKind::InvalidInput,
                        _ => {}
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
    }
    Resolved { target, links }
}

pub fn find_program(name: &str, path: &OsString) -> Option<PathBuf> {
    let is_executable =
        |file: &PathBuf| file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    std::env::split_paths(path).map(|folder| folder.join(name)).find(is_executable)
}
