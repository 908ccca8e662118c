//! The paths in the settings of sandbox-runtime, Claude Code and fence.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::convert::{restrictions, texts};
use crate::Files;

/// `settings` is the whole `file`, or Claude Code's `sandbox` in it.
pub(super) fn read(file: &Value, settings: &Value, notes: &mut Vec<String>) -> Files {
    let (filesystem, mut files) = (&settings["filesystem"], Files::default());
    for (list, key, into) in [
        (filesystem, "allowRead", &mut files.show),
        (filesystem, "allowWrite", &mut files.write),
        (&settings["network"], "allowUnixSockets", &mut files.sockets),
    ] {
        into.extend(texts(&list[key]).filter_map(|written| granted(written, key, notes)));
    }
    for (key, into) in [("denyRead", &mut files.hide), ("denyWrite", &mut files.read_only)] {
        into.extend(restrictions(&filesystem[key], key, notes).iter().filter_map(|it| protected(it, key, notes)));
    }
    let credentials = settings["credentials"]["files"].as_array().into_iter().flatten();
    let credentials = credentials.filter_map(|credential| credential["path"].as_str().or(credential.as_str()));
    files.hide.extend(credentials.filter_map(|written| protected(written, "credentials.files", notes)));
    for (hides, pattern) in texts(&file["permissions"]["deny"]).filter_map(of_permission) {
        let into = if hides { &mut files.hide } else { &mut files.read_only };
        into.extend(protected(&pattern, "permissions.deny", notes));
    }

    if files.write.remove("/tmp") {
        notes.push("`/tmp` in `allowWrite` is left out: a run has a /tmp of its own".into());
    }
    let is_closed = files.read_only.contains(".");
    if !files.write.remove(".") && file.get("sandbox").is_none() && !is_closed {
        notes.push("wider: doorward makes the project writable, which `allowWrite` did not; add `.` to `files.read_only` to undo that".into());
    }
    // The project is writable already.
    files.write.retain(|path| is_outside(path));
    let is_fence = ["extends", "command", "ssh", "devices"].iter().any(|key| file.get(key).is_some())
        || ["defaultDenyRead", "strictDenyRead", "allowExecute"].iter().any(|key| filesystem.get(key).is_some())
        || file["$schema"].as_str().is_some_and(|schema| schema.contains("fence"));
    settle_overlaps(&mut files, is_fence, notes);
    notes.extend(files.sockets.iter().map(|socket| {
        format!("wider: the socket `{socket}` is granted, though `allowUnixSockets` opens it only on macOS")
    }));
    files
}

/// Here the deeper of two entries wins, and the project is such an entry. There a denial mostly does.
fn settle_overlaps(files: &mut Files, is_fence: bool, notes: &mut Vec<String>) {
    let lies_in = |path: &str, folders: &BTreeSet<String>| folders.iter().any(|it| Path::new(path).starts_with(it));
    for path in files.write.extract_if(.., |path| lies_in(path, &files.read_only)) {
        notes.push(format!("`{path}` in `allowWrite` lies within a denial, and is left out"));
    }
    let shows_project = files.show.contains(".");
    // The project can be read already.
    files.show.retain(|path| is_outside(path) || lies_in(path, &files.hide));
    for path in files.show.extract_if(.., |path| is_fence && lies_in(path, &files.hide)) {
        notes.push(format!("`{path}` in `allowRead` lies within a denial, and is left out"));
    }
    // There a run reads all that is not denied. A denial of the whole home says no more than doorward's default.
    if !files.hide.remove("~") {
        notes.push(
            "narrower: a run reads only what its tools need of your home; `files.show = [\"~\"]` shows the rest".into(),
        );
    }
    let reopened = files.write.iter().filter(|path| lies_in(path, &files.hide) && !lies_in(path, &files.show));
    notes.extend(
        reopened.map(|path| format!("wider: `{path}` in `allowWrite` can be read, though it lies within a denial")),
    );

    // Nobody keeps a project in a hidden folder such as `~/.ssh`.
    let may_hold_project = |path: &&String| is_outside(path) && !path.replace("/..", "").contains("/.");
    let closed = files.read_only.iter().chain(files.hide.iter().filter(|_| !shows_project));
    let closed = Vec::from_iter(closed.filter(may_hold_project).map(String::as_str)).join("`, `");
    if !closed.is_empty() {
        notes.push(format!("wider: a project that lies within `{closed}` stays readable and writable"));
    }
}

/// Whether one of Claude Code's permission rules is about reading, and its pattern as the sandbox would write it.
pub(super) fn of_permission(rule: &str) -> Option<(bool, String)> {
    let (tool, pattern) = rule.strip_suffix(')')?.split_once('(')?;
    let pattern = match pattern.strip_prefix('/') {
        Some(absolute) if absolute.starts_with('/') => absolute.to_owned(),
        Some(in_project) => format!("./{in_project}"),
        // As in `.gitignore`, a bare name matches at any depth.
        None if !pattern.trim_end_matches('/').contains('/') && !pattern.starts_with('~') => format!("**/{pattern}"),
        None => pattern.to_owned(),
    };
    ["Read", "Edit", "Write"].contains(&tool).then_some((tool == "Read", pattern))
}

fn is_outside(path: &str) -> bool {
    path.starts_with(['/', '~', '$']) || path.contains("..")
}

fn has_wildcard(path: &str) -> bool {
    path.contains(['*', '?', '[', '\0'])
}

/// Without what makes no difference at its ends.
fn plain(written: &str) -> &str {
    let path = written.trim_end_matches("/**").trim_end_matches('/');
    let path = path.strip_prefix("./").unwrap_or(path);
    match path.len() - path.trim_start_matches('/').len() {
        _ if path.is_empty() && written.starts_with('/') => "/",
        0 => path,
        slashes => &path[slashes - 1..],
    }
}

fn granted(written: &str, key: &str, notes: &mut Vec<String>) -> Option<String> {
    let why = match plain(written.trim()) {
        "" => return None,
        path if has_wildcard(path) => "a grant has no wildcards; name each file, or their folder",
        path if path.contains('$') => "a variable would be expanded here, and was not there",
        path => return Some(path.to_owned()),
    };
    notes.push(format!("`{written}` in `{key}` is left out, since {why}"));
    None
}

fn protected(written: &str, key: &str, notes: &mut Vec<String>) -> Option<String> {
    // Only a protection may grow from a folder's entries to all below it.
    let path = match plain(written.trim()) {
        "/*" => "/",
        path => path.trim_end_matches("/*").trim_end_matches("/**"),
    };
    if path == "/" && key != "denyWrite" {
        notes.push(format!("wider: `{written}` in `{key}` is left out, since a run needs the system's own folders"));
        return None;
    }
    if has_wildcard(path) {
        notes.push(format!("wider: `{written}` in `{key}` holds only for what exists when a run starts"));
    }
    Some(path.to_owned()).filter(|path| !path.is_empty() && !path.contains('\0'))
}
