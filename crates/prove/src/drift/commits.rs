//! What git says has happened since a snapshot.

use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, bail};

/// What git prints, or why it fails.
fn git(words: &[&str], paths: &[PathBuf]) -> Result<String> {
    let mut git = Command::new("git");
    // A partial clone would otherwise go to the network for what it lacks.
    let done = git.args(words).args(paths).env("GIT_NO_LAZY_FETCH", "1").stdin(Stdio::null()).output();
    let done = done.map_err(|error| anyhow!("git cannot be started ({error})"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    match done.status.success() {
        true => Ok(text(&done.stdout)),
        false => bail!("{}", text(&done.stderr).lines().next().unwrap_or("git failed").trim_start_matches("fatal: ")),
    }
}

pub(super) fn head() -> Option<String> {
    git(&["rev-parse", "--verify", "HEAD"], &[]).ok()
}

/// Outside a repository, the working folder stands in for it.
fn root() -> String {
    git(&["rev-parse", "--show-toplevel"], &[]).unwrap_or_else(|_| ".".into())
}

/// Paths as the repository's root sees them, so that a snapshot means the same in every folder.
pub fn from_the_root(paths: &[PathBuf]) -> Vec<PathBuf> {
    let (root, here) = (root(), PathBuf::from(git(&["rev-parse", "--show-prefix"], &[]).unwrap_or_default()));
    let rooted = |path: &PathBuf| {
        // git's own notation, such as `:!docs`, is left as it is.
        if path.to_string_lossy().starts_with(':') {
            return path.clone();
        }
        let (whole, mut plain) = (here.join(path), PathBuf::new());
        for part in whole.strip_prefix(&root).unwrap_or(&whole).components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
                part => plain.push(part),
            }
        }
        if plain.as_os_str().is_empty() { ".".into() } else { plain }
    };
    paths.iter().map(rooted).collect()
}

pub(super) struct Commits {
    /// The newest first.
    pub lines: Vec<String>,
    /// Why the list may not be whole.
    pub warnings: Vec<String>,
}

pub(super) fn since(commit: Option<&str>, date: &str, watched: &[PathBuf]) -> Commits {
    let root = root();
    let missing = watched
        .iter()
        .filter(|path| !Path::new(&root).join(path).exists() && !path.to_string_lossy().contains(['*', '?', ':']));
    let mut warnings =
        Vec::from_iter(missing.map(|path| format!("the watched path {} does not exist", path.display())));
    // A snapshot is a file that anyone may have written, and its text must not become a flag of git's.
    let is_known = |commit: &&str| {
        commit.bytes().all(|byte| byte.is_ascii_hexdigit()) && git(&["cat-file", "-e", commit], &[]).is_ok()
    };
    let known = commit.filter(is_known);
    let range = known.map_or_else(|| format!("--since={date:.19}Z"), |commit| format!("{commit}..HEAD"));
    let log = git(&["-C", &root, "log", "--no-show-signature", "--format=%h %s", &range, "--"], watched);
    warnings.extend(match &log {
        Ok(_) => known.is_none().then(|| "the snapshot's commit is not in this history, so they go by date".into()),
        Err(why) => Some(format!("they cannot be listed: {why}")),
    });
    Commits { lines: log.unwrap_or_default().lines().map(Into::into).collect(), warnings }
}
