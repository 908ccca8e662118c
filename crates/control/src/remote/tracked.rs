//! Says when an edit of the policy shows up in a live agent's `git status`.

use std::path::Path;

use config::Places;

use super::runs::ask_all_runs;
use crate::Request;

/// `file` has just been changed.
pub(super) fn note_on_tracked(places: &Places, file: &Path) -> Option<String> {
    let places = places.at(file.parent()?);
    let is_tracked = workspace::is_tracked(&places.project, file);
    let statuses = is_tracked.then(|| ask_all_runs(&places, &Request::Status, &mut Vec::new()))?;
    let live =
        statuses.iter().find(|status| status.own.project.as_deref() == Some(&places.project.to_string_lossy()))?;
    Some(format!(
        "git tracks {}, so the agent of run {} will see this change, and may commit or revert it\n    \
         hint: `allow` and `deny` with `--personal` keep a rule outside the repository",
        places.shown(file),
        live.own.run
    ))
}
