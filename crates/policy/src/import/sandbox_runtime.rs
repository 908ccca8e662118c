//! sandbox-runtime, and what shares its keys: fence, and the `sandbox` of Claude Code's settings.

use std::collections::BTreeSet;

use serde_json::Value;

use super::convert::{Imported, add_host, note_others, restrictions, texts, variable_name};
use super::files;
use crate::{Credential, List, Network, Port, Rule, SecretSource, Verdict};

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
    let known = ["allowedDomains", "deniedDomains", "deniedResolvedAddresses", "allowUnixSockets", "allowLocalBinding"];
    note_others(network, "network.", &known, notes);
    note_others(filesystem, "filesystem.", &["denyRead", "allowRead", "allowWrite", "denyWrite"], notes);
    note_others(&settings["credentials"], "credentials.", &["envVars", "files"], notes);
    hosts(network, &file["permissions"], &mut grants.network, notes);
    grants.files = files::read(file, settings, notes);
    note_permissions(&file["permissions"], notes);

    for variable in settings["credentials"]["envVars"].as_array().into_iter().flatten() {
        let name = variable["name"].as_str().unwrap_or_default();
        let destination = |host| Rule::parse_destination(host, &mut Vec::new()).ok();
        let to: BTreeSet<Rule> = texts(&variable["injectHosts"]).filter_map(destination).collect();
        if variable["mode"] != "mask" || to.is_empty() || name.is_empty() {
            notes.push(format!(
                "wider: the variable `{name}` is not made a credential, which needs `mask` and `injectHosts`; it stays outside only if its name or value looks secret"
            ));
            continue;
        }
        if grants
            .credentials
            .values()
            .any(|other| other.to.iter().any(|theirs| to.iter().any(|ours| ours.overlaps(theirs))))
        {
            notes.push(format!(
                "wider: the credential `{name}` is left out, since a request carries only one and another goes to the same host; it stays outside only if its name or value looks secret"
            ));
            continue;
        }
        note_others(variable, &format!("{name}: "), &["name", "mode", "injectHosts"], notes);
        notes.push(format!(
            "`{name}` is sent as `Authorization: Bearer`; change its `header` and `value` if the service wants another"
        ));
        let (from, placeholder) = (SecretSource::Env(name.into()), Some(name.into()));
        let credential = Credential { placeholder, ..Credential::bearer(from, to) };
        grants.credentials.insert(variable_name(name).to_lowercase(), credential);
    }
    true
}

fn hosts(theirs: &Value, permissions: &Value, network: &mut Network, notes: &mut Vec<String>) {
    // Claude Code's sandbox also takes its hosts from the rules for its fetch tool.
    let fetched = |list: &str| texts(&permissions[list]).filter_map(fetched_host);
    let mut denied = restrictions(&theirs["deniedDomains"], "deniedDomains", notes);
    denied.extend(fetched("deny"));
    if denied.contains(&"*") {
        notes.push("`*` among the denied hosts beats every allowed one, so nothing is allowed".into());
    } else {
        for (list, host) in (texts(&theirs["allowedDomains"]).chain(fetched("allow")).map(|host| (List::Allow, host)))
            .chain(fetched("ask").map(|host| (List::Ask, host)))
        {
            match (list, host) {
                (List::Allow, "*") => network.unlisted = Some(Verdict::Allow),
                _ => add_host(network, list, host, notes),
            }
        }
    }
    denied.extend(restrictions(&theirs["deniedResolvedAddresses"], "deniedResolvedAddresses", notes));
    for host in denied.into_iter().filter(|host| *host != "*") {
        match host.strip_prefix("*:").and_then(|port| port.parse().ok()) {
            // No rule is about a port alone, but the hosts that can be reached are known.
            Some(port) if network.unlisted.is_none() => {
                let open = network.allow.iter().chain(&network.ask);
                network.deny.extend(open.map(|rule| Rule { port: Port::One(port), ..rule.clone() }));
            }
            _ => add_host(network, List::Deny, host, notes),
        }
    }
}

fn fetched_host(rule: &str) -> Option<&str> {
    rule.strip_prefix("WebFetch(domain:")?.strip_suffix(')')
}

/// Names what Claude Code's `permissions` restrict beside hosts and paths.
fn note_permissions(permissions: &Value, notes: &mut Vec<String>) {
    for list in ["deny", "ask"] {
        let mut left = restrictions(&permissions[list], &format!("permissions.{list}"), notes);
        left.retain(|rule| fetched_host(rule).is_none() && (list == "ask" || files::of_permission(rule).is_none()));
        if !left.is_empty() {
            let left = left.join("`, `");
            notes.push(format!("wider: only Claude Code itself enforces `{left}` in `permissions.{list}`"));
        }
    }
    if permissions["blockReadsOutsideWorkingDirectories"] == true {
        notes.push(
            "wider: `permissions.blockReadsOutsideWorkingDirectories` is left out; name what it closed in `files.hide`"
                .into(),
        );
    }
}
