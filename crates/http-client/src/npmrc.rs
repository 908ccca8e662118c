//! The authorities that npm's settings name. npm then trusts no others.

use std::io::Read;
use std::path::Path;

const MAX_FILE: u64 = 4 << 20;

fn read(path: &Path) -> Option<String> {
    let (mut bytes, file) = (Vec::new(), Some(path).filter(|path| path.is_file())?);
    std::fs::File::open(file).ok()?.take(MAX_FILE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// What `cafile` and `ca` give, in PEM, if `npmrc` sets either. Nothing but certificates is taken, since a run may have
/// written the settings to name any file.
pub fn authorities_in(npmrc: &Path) -> Option<String> {
    let (settings, home) = (read(npmrc)?, std::env::var("HOME").unwrap_or_default());
    let texts = settings.lines().filter_map(|line| {
        let (key, value) = line.split_once('=')?;
        match (key.trim(), value.trim().trim_matches(['"', '\''])) {
            (_, "" | "null") => None,
            ("ca" | "ca[]", pem) => Some(pem.replace("\\n", "\n")),
            ("cafile", path) => {
                let in_home = path.strip_prefix("~/").or(path.strip_prefix("${HOME}/"));
                let path = in_home.map_or_else(|| npmrc.with_file_name(path), |rest| Path::new(&home).join(rest));
                // Every run trusts those anyway, and they are many.
                let is_the_systems =
                    path.canonicalize().is_ok_and(|path| crate::system_bundles::system_bundles().contains(&path));
                Some((!is_the_systems).then(|| read(&path)).flatten().unwrap_or_default())
            }
            _ => None,
        }
    });
    let (begin, end) = ("-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----");
    let certificates = |text: String| {
        let bodies = text.split(begin).skip(1).filter_map(|rest| Some(rest.split_once(end)?.0.trim()));
        String::from_iter(bodies.filter(|body| !body.contains('-')).map(|body| format!("{begin}\n{body}\n{end}\n")))
    };
    texts.take(64).map(certificates).reduce(|all, more| all + &more)
}

/// Those of the user's own settings and of npm's global ones.
pub fn own_authorities() -> Option<String> {
    let named = |key: &str| {
        let name = format!("npm_config_{key}");
        std::env::var_os(&name).or_else(|| std::env::var_os(name.to_uppercase())).map(std::path::PathBuf::from)
    };
    let prefix = || {
        let folders = std::env::var_os("PATH")?;
        let node = std::env::split_paths(&folders).map(|folder| folder.join("node")).find(|node| node.is_file())?;
        Some(node.canonicalize().ok()?.parent()?.parent()?.to_owned())
    };
    let user = named("userconfig").or_else(|| Some(Path::new(&std::env::var_os("HOME")?).join(".npmrc")));
    let global = named("globalconfig").or_else(|| Some(named("prefix").or_else(prefix)?.join("etc/npmrc")));
    // Debian's npm has its global settings in the last.
    let files = [user, global, Some("/etc/npmrc".into())];
    files.iter().flatten().filter_map(|file| authorities_in(file)).reduce(|all, more| all + &more)
}
