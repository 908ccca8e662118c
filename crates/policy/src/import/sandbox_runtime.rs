//! sandbox-runtime, and what shares its keys: fence, and the `sandbox` of Claude Code's settings.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Imported, add_host, note_others, texts, variable_name};
use crate::{Credential, Form, List, Rule, SecretSource, Verdict};

pub(super) fn read(file: &Value, imported: &mut Imported) -> bool {
    let settings = file.get("sandbox").unwrap_or(file);
    let (network, filesystem) = (&settings["network"], &settings["filesystem"]);
    let is_ours = ["allow", "deny", "allow_private", "unlisted"].iter().any(|key| network.get(key).is_some());
    if is_ours
        || !(network.is_object()
            || filesystem.is_object()
            || file["sandbox"].is_object()
            || file["extends"].is_string()
            || file["command"].is_object())
    {
        return false;
    }
    imported.format = "sandbox-runtime's settings";
    let Imported { document, notes, .. } = imported;
    let grants = &mut document.grants;
    note_others(settings, "", &["$schema", "enabled", "network", "filesystem", "credentials"], notes);
    note_others(
        network,
        "network.",
        &["allowedDomains", "deniedDomains", "allowUnixSockets", "allowLocalBinding"],
        notes,
    );
    note_others(filesystem, "filesystem.", &["denyRead", "allowRead", "allowWrite", "denyWrite"], notes);
    note_others(&settings["credentials"], "credentials.", &["envVars"], notes);

    // Claude Code's sandbox also takes its hosts from the rules for its fetch tool.
    let fetched = |list: &str| {
        Vec::from_iter(
            texts(&file["permissions"][list])
                .filter_map(|rule| rule.strip_prefix("WebFetch(domain:")?.strip_suffix(')')),
        )
    };
    let denied = Vec::from_iter(texts(&network["deniedDomains"]).chain(fetched("deny")));
    let allowed = Vec::from_iter(texts(&network["allowedDomains"]).chain(fetched("allow")));
    if denied.contains(&"*") {
        notes.push("`*` among the denied hosts beats every allowed one, so nothing is allowed".into());
    } else {
        grants.network.unlisted = allowed.contains(&"*").then_some(Verdict::Allow);
        allowed
            .iter()
            .filter(|host| **host != "*")
            .for_each(|host| add_host(&mut grants.network, List::Allow, host, notes));
    }
    denied.iter().filter(|host| **host != "*").for_each(|host| add_host(&mut grants.network, List::Deny, host, notes));
    if texts(&file["permissions"]["deny"]).any(|rule| !rule.starts_with("WebFetch(")) {
        notes.push("`permissions.deny` is Claude Code's own to enforce; name any of its paths in `files.hide` or `files.read_only` too".into());
    }

    let files = &mut grants.files;
    for (list, key, into) in [
        (&filesystem["denyRead"], "denyRead", &mut files.hide),
        (&filesystem["allowRead"], "allowRead", &mut files.show),
        (&filesystem["allowWrite"], "allowWrite", &mut files.write),
        (&filesystem["denyWrite"], "denyWrite", &mut files.read_only),
        (&network["allowUnixSockets"], "allowUnixSockets", &mut files.sockets),
    ] {
        paths(list, key, into, notes);
    }
    if files.write.remove("/tmp") {
        notes.push("`/tmp` in `allowWrite` is left out: a run has a /tmp of its own".into());
    }
    if !files.write.remove(".") && file.get("sandbox").is_none() {
        notes.push("wider: doorward makes the project writable, which `allowWrite` did not; add `.` to `files.read_only` to undo that".into());
    }

    // The project is writable already, and `allowRead` only ever undid a `denyRead`.
    files.write.retain(|path| path.starts_with(['/', '~', '$']) || path.contains(".."));
    let is_hidden = |path: &str| files.hide.iter().any(|hidden| std::path::Path::new(path).starts_with(hidden));
    let idle = Vec::from_iter(files.show.iter().filter(|path| !is_hidden(path)).cloned());
    for path in idle {
        notes.push(format!("`{path}` in `allowRead` undoes no `denyRead`, and is left out; if doorward hides it, name it in `files.show`"));
        files.show.remove(&path);
    }

    for variable in settings["credentials"]["envVars"].as_array().into_iter().flatten() {
        let name = variable["name"].as_str().unwrap_or_default();
        let destination = |host| Rule::parse_destination(host, &mut Vec::new()).ok();
        let to: BTreeSet<Rule> = texts(&variable["injectHosts"]).filter_map(destination).collect();
        if variable["mode"] != "mask" || to.is_empty() || name.is_empty() {
            notes.push(format!(
                "the variable `{name}` is not made a credential, which needs `mask` and `injectHosts`; it stays outside only if its name or value looks secret"
            ));
            continue;
        }
        if grants
            .credentials
            .values()
            .any(|other| other.to.iter().any(|theirs| to.iter().any(|ours| ours.overlaps(theirs))))
        {
            notes.push(format!(
                "the credential `{name}` is left out: another goes to the same host, and a request carries only one"
            ));
            continue;
        }
        notes.push(format!(
            "`{name}` is sent as `Authorization: Bearer`; change its `header` and `value` if the service wants another"
        ));
        let (from, placeholder) = (SecretSource::Env(name.into()), Some(name.into()));
        let credential = Credential {
            from,
            to,
            header: "authorization".into(),
            form: Form::Value("Bearer {}".into()),
            placeholder,
            ttl: None,
            rank: None,
        };
        grants.credentials.insert(variable_name(name).to_lowercase(), credential);
    }
    true
}

fn paths(list: &Value, key: &str, into: &mut BTreeSet<String>, notes: &mut Vec<String>) {
    for written in texts(list) {
        let path = written.trim().trim_end_matches("/**");
        // Only a protection may grow from a folder's entries to all below it.
        let path = if key.starts_with("deny") { path.trim_end_matches("/*") } else { path };
        let path = path.strip_prefix('/').filter(|rest| rest.starts_with('/')).unwrap_or(path);
        let path = Some(path.strip_prefix("./").unwrap_or(path).trim_end_matches('/')).filter(|path| !path.is_empty());
        match path.unwrap_or(if written.starts_with('/') { "/" } else { "." }) {
            path if path.contains(['*', '?', '[', '\0']) || (path == "/" && key == "denyRead") => {
                let effect = if key.starts_with("deny") { "wider: " } else { "" };
                notes.push(format!(
                    "{effect}`{written}` in `{key}` is left out, since a path here has no wildcards; name each file"
                ));
            }
            path => drop(into.insert(path.to_owned())),
        }
    }
}
