//! Spares a run the download of packages that the user has already. Only those are copied whose checksum stands in the
//! project's lock files, so a run learns nothing of the user's other packages.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use config::files::{entries_of, read_regular, read_text};
use config::{Places, Stamp};
use rustix::fs::Mode;

use super::layout::Layout;
use super::placeholders::make_parent;
use super::store::{HOME, State};
use crate::folder::Folder;

/// Finds, for the text of a lock file, the files in the user's cache.
type Finder = fn(&str, &Path) -> Vec<PathBuf>;

/// A bundle, its lock file, and its cache.
const MANAGERS: &[(&str, &str, &str, Finder)] = &[
    ("npm", "package-lock.json", "${npm_config_cache:-~/.npm}", of_npm),
    ("cargo", "Cargo.lock", "${CARGO_HOME:-~/.cargo}/registry/cache", of_cargo),
    ("go", "go.sum", "${GOPATH:-~/go}/pkg/mod/cache/download", of_go),
];

pub(super) fn copy_locked(
    root: &Folder,
    state: &mut State,
    (places, layout): (&Places, &Layout),
    bundles: &[String],
) -> io::Result<()> {
    let used = MANAGERS.iter().filter(|(bundle, ..)| bundles.iter().any(|name| name == bundle));
    for (_, name, cache, find) in used {
        let Ok(cache) = places.path(cache) else { continue };
        for lock_file in
            places.working.ancestors().take_while(|it| it.starts_with(&places.project)).map(|it| it.join(name))
        {
            let stamp = Stamp::of(&lock_file);
            if stamp.is_none() || state.stamps.insert(lock_file.clone().into(), stamp) == Some(stamp) {
                continue;
            }
            for file in find(&String::from_utf8_lossy(&read_regular(&lock_file).unwrap_or_default()), &cache) {
                let Some(place) = layout.inside(&file).map(|place| Path::new(HOME).join(place)) else { continue };
                if let (None, Ok(mut package)) = (root.stat_at(&place)?, File::open(&file)) {
                    let (folder, name) = make_parent(root, &place)?;
                    folder.replace(name, Mode::RUSR | Mode::WUSR, |copy| io::copy(&mut package, copy).map(drop))?;
                }
            }
        }
    }
    Ok(())
}

/// npm's cache names each archive by its checksum.
fn of_npm(lock_file: &str, cache: &Path) -> Vec<PathBuf> {
    let sums =
        lock_file.split("\"sha512-").skip(1).filter_map(|rest| BASE64_STANDARD.decode(rest.split('"').next()?).ok());
    let names = sums.filter(|sum| sum.len() == 64).map(hex::encode);
    names
        .map(|sum| cache.join(format!("_cacache/content-v2/sha512/{}/{}/{}", &sum[..2], &sum[2..4], &sum[4..])))
        .collect()
}

fn of_cargo(lock_file: &str, cache: &Path) -> Vec<PathBuf> {
    let lock_file: toml::Table = lock_file.parse().unwrap_or_default();
    let registries = Vec::from_iter(entries_of(cache).map(|entry| entry.path()));
    let cached = |package: &toml::Value| {
        let field = |key| package.get(key)?.as_str().filter(|text| !text.contains('/'));
        let (name, checksum) = (format!("{}-{}.crate", field("name")?, field("version")?), field("checksum")?);
        let sum_of = |bytes: Vec<u8>| hex::encode(ring::digest::digest(&ring::digest::SHA256, &bytes));
        registries
            .iter()
            .map(|it| it.join(&name))
            .find(|file| read_regular(file).is_ok_and(|it| sum_of(it) == checksum))
    };
    lock_file.get("package").and_then(toml::Value::as_array).into_iter().flatten().filter_map(cached).collect()
}

/// Go keeps each module's checksum beside it, and writes a capital letter as `!` and a small one.
fn of_go(sums: &str, cache: &Path) -> Vec<PathBuf> {
    let cached = |line: &str| {
        let [module, version, sum] = Vec::from_iter(line.split_whitespace())[..] else { return None };
        let escape = |c: char| c.is_ascii_uppercase().then_some('!').into_iter().chain([c.to_ascii_lowercase()]);
        let stem = String::from_iter(format!("{module}/@v/{version}").chars().flat_map(escape));
        let file = |ending: &str| cache.join(format!("{stem}.{ending}"));
        let is_plain = !stem.starts_with('/') && !stem.contains("..");
        (is_plain && read_text(&file("ziphash"))?.trim() == sum).then(|| ["zip", "ziphash", "mod", "info"].map(file))
    };
    sums.lines().filter_map(cached).flatten().collect()
}
