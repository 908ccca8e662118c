//! What git says has happened since a snapshot.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::Snapshot;

/// What git prints, or why it fails.
fn git(words: &[&str], paths: &[PathBuf]) -> Result<String, String> {
    let mut git = Command::new("git");
    // A partial clone would otherwise go to the network for what it lacks.
    let done = git.args(words).args(paths).env("GIT_NO_LAZY_FETCH", "1").stdin(Stdio::null()).output();
    let done = done.map_err(|error| format!("git cannot be started ({error})"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    match done.status.success() {
        true => Ok(text(&done.stdout)),
        false => Err(text(&done.stderr).lines().next().unwrap_or("git failed").trim_start_matches("fatal: ").into()),
    }
}

pub(super) fn head() -> Option<String> {
    git(&["rev-parse", "--verify", "HEAD"], &[]).ok()
}

#[derive(Default)]
pub(super) struct Commits {
    /// The newest first.
    pub lines: Vec<String>,
    /// Why the list may not be whole.
    pub doubts: Vec<String>,
}

pub(super) fn since(snapshot: &Snapshot, watched: &[PathBuf]) -> Commits {
    if watched.is_empty() {
        return Commits::default();
    }
    let missing = watched.iter().filter(|path| !path.exists() && !path.to_string_lossy().contains(['*', '?', ':']));
    let mut doubts = Vec::from_iter(missing.map(|path| format!("the watched path {} does not exist", path.display())));
    // A snapshot is a file that anyone may have written, and its text must not become a flag of git's.
    let is_known = |commit: &&String| {
        commit.bytes().all(|byte| byte.is_ascii_hexdigit()) && git(&["cat-file", "-e", commit], &[]).is_ok()
    };
    let known = snapshot.commit.as_ref().filter(is_known);
    let range = known.map_or_else(|| format!("--since={:.19}Z", snapshot.date), |commit| format!("{commit}..HEAD"));
    match git(&["log", "--no-show-signature", "--format=%h %s", &range, "--"], watched) {
        Ok(log) => {
            doubts.extend(
                known.is_none().then(|| "the snapshot's commit is not in this history, so they go by date".into()),
            );
            Commits { lines: log.lines().map(Into::into).collect(), doubts }
        }
        Err(why) => {
            doubts.push(format!("they cannot be listed: {why}"));
            Commits { lines: Vec::new(), doubts }
        }
    }
}
