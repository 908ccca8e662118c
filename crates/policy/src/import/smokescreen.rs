//! smokescreen's ACL. A service becomes a `[[when]]` on the label `service`.

use serde_json::Value;

use super::convert::{Imported, add_host, note_others, restrictions, texts};
use crate::{Document, List, Mode, Verdict, When};

pub(super) fn read(acl: &Value, imported: &mut Imported) -> bool {
    if acl["version"] != "v1"
        || !["services", "default", "global_allow_list", "global_deny_list"].iter().any(|key| acl.get(key).is_some())
    {
        return false;
    }
    imported.format = "a smokescreen ACL";
    let Imported { document, notes, .. } = imported;
    note_others(acl, "", &["version", "services", "default", "global_allow_list", "global_deny_list"], notes);
    *document = role(&acl["default"], notes);
    let services = acl["services"].as_array().map_or(&[][..], Vec::as_slice);
    if !services.is_empty() && !document.grants.network.allow.is_empty() {
        notes.push("wider: grants add up, so every service gets the default's hosts too".into());
    }
    for service in services {
        let Some(name) = service["name"].as_str().filter(|name| !name.contains('*')) else {
            notes.push("wider: a service without a plain name is left out, so its runs get the default".into());
            continue;
        };
        let mut own = role(service, notes);
        // A service's action replaces the default's.
        own.mode = own.mode.or(document.mode.map(|_| Mode::Enforce));
        own.grants.network.unlisted =
            own.grants.network.unlisted.or(document.grants.network.unlisted.map(|_| Verdict::Deny));
        document.when.push(When { labels: [("service".to_owned(), name.to_owned())].into(), document: own });
    }
    notes.extend((!services.is_empty()).then(|| "start a service's runs with `--label service=NAME`".into()));

    let roles = std::iter::once(&*document).chain(document.when.iter().map(|when| &when.document));
    let own_hosts = Vec::from_iter(roles.flat_map(|role| role.grants.network.allow.iter().cloned()));
    let mut global = Document::default();
    allow(&acl["global_allow_list"], &mut global, notes);
    if acl["default"].is_object() {
        document.add(&global);
    } else if global != Document::default() {
        notes.push("without a `default`, only the services that are named get `global_allow_list`".into());
        document.when.iter_mut().for_each(|when| when.document.add(&global));
    }
    let network = &mut document.grants.network;
    for host in restrictions(&acl["global_deny_list"], "global_deny_list", notes) {
        add_host(network, List::Deny, host, notes);
    }
    for allowed in own_hosts.iter().filter(|allowed| network.deny.iter().any(|denied| denied.overlaps(allowed))) {
        notes
            .push(format!("narrower: `{}` beat the global deny list there, but here a deny always wins", allowed.host));
    }
    true
}

fn role(role: &Value, notes: &mut Vec<String>) -> Document {
    let mut document = Document::default();
    note_others(role, "", &["name", "project", "action", "allowed_domains"], notes);
    match role["action"].as_str() {
        Some("report") => document.mode = Some(Mode::DryRun),
        Some("open") => document.grants.network.unlisted = Some(Verdict::Allow),
        Some("enforce") | None => {}
        Some(other) => notes.push(format!("the action `{other}` is not known, and is taken as `enforce`")),
    }
    allow(&role["allowed_domains"], &mut document, notes);
    document
}

fn allow(hosts: &Value, document: &mut Document, notes: &mut Vec<String>) {
    for host in texts(hosts) {
        match crate::host::split_port(host) {
            (_, Some(_)) => notes.push(format!("left out of `allow`: `{host}` has a port, so it matched nothing")),
            (_, None) => add_host(&mut document.grants.network, List::Allow, host, notes),
        }
    }
}
