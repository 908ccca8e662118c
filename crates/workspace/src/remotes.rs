//! Where a project's repository fetches from.

use std::process::{Command, Stdio};

use config::{Places, RunScope};

/// With `insteadOf` applied. There are none without git, or outside a repository.
pub fn remote_urls(places: &Places) -> Vec<String> {
    let Ok(git) = RunScope::of_project(places).trusted_program("git") else { return Vec::new() };
    // It reads the repository's configuration, and starts nothing that this names.
    let listing =
        Command::new(git).args(["remote", "--verbose"]).current_dir(&places.project).stderr(Stdio::null()).output();
    let listing = listing.map(|done| String::from_utf8_lossy(&done.stdout).into_owned()).unwrap_or_default();
    let fetching = listing.lines().filter(|line| line.contains(" (fetch)"));
    fetching.filter_map(|line| line.split_whitespace().nth(1)).map(str::to_owned).collect()
}
