//! What the importers share: the result, and how other tools' hosts and lists become rules and notes.

use serde_json::Value;

use crate::{Document, List, Network, Rule};

#[derive(Default)]
pub struct Imported {
    /// The format that the content was taken for.
    pub format: &'static str,
    pub document: Document,
    /// What was left out or changed, and why.
    pub notes: Vec<String>,
}

/// Returns whether it is a rule.
pub(super) fn add(network: &mut Network, list: List, rule: &str, notes: &mut Vec<String>) -> bool {
    let mut warnings = Vec::new();
    let added = Rule::parse(rule, list, &mut warnings).map(|rule| network.list_mut(list).insert(rule));
    let effect = if list >= List::Ask { "wider: " } else { "" };
    notes.extend(added.as_ref().err().map(|error| format!("{effect}`{rule}` is left out of `{list}`: {}", error.what)));
    notes.extend(warnings.into_iter().map(|warning| warning.what));
    added.is_ok()
}

/// An entry of a list of names, in a format in which no port means every port.
pub(super) fn add_host(network: &mut Network, list: List, host: &str, notes: &mut Vec<String>) {
    match host.trim() {
        host if list < List::Ask && host.contains(['/', ' ']) => {
            notes.push(format!("left out of `{list}`: `{host}` is not a host, so it matched nothing"));
        }
        host => add_on_every_port(network, list, host, notes),
    }
}

/// A host, or a block of addresses.
pub(super) fn add_on_every_port(network: &mut Network, list: List, host: &str, notes: &mut Vec<String>) {
    // What cannot be said exactly is refused more widely, and allowed not at all.
    let is_inner = |star: &usize| list == List::Deny && (*star > 0 || !host.starts_with("*."));
    let inner_wildcard = host.rfind('*').filter(is_inner).and_then(|star| host[star..].split_once('.'));
    if let Some((_, parent)) = inner_wildcard {
        notes.push(format!("`{host}` has a wildcard within, so all of `*.{parent}` is refused"));
        add(network, list, &format!("*.{parent}"), notes);
        return;
    }
    let rule = match crate::host::split_port(host) {
        (_, None) if list != List::Deny && host.contains(':') && !host.starts_with('[') => format!("[{host}]:*"),
        (_, None) if list != List::Deny => format!("{host}:*"),
        _ => host.to_owned(),
    };
    match Rule::parse(&rule, list, &mut Vec::new()) {
        Ok(parsed)
            if list != List::Deny
                && parsed.port == crate::Port::Every
                && parsed.host.only().is_some_and(|host| host.is_loopback()) =>
        {
            notes.push(format!("left out: `{host}`, since a run has its own localhost; join each port of the machine's, as `localhost:5432`"));
        }
        _ => _ = add(network, list, &rule, notes),
    }
}

pub(super) fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// The entries of a list that restricts. To pass one over would widen the result.
pub(super) fn restrictions<'a>(list: &'a Value, key: &str, notes: &mut Vec<String>) -> Vec<&'a str> {
    let entries = list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice);
    if entries.iter().any(|entry| !entry.is_string() && !entry.is_null()) {
        notes.push(format!("wider: `{key}` holds something other than text, which is left out"));
    }
    texts(list).collect()
}

/// How the keys begin that only grant, or that say how the other tool does its work.
const NOT_RESTRICTING: &str = "allow autoAllow bwrapPath deniedDomainReasons description disabled enable excluded \
    failIfUnavailable ignoreViolations macos ripgrep seccomp socatPath strictAllowlist tlsTerminate windows";

/// Names each setting in `table` that is in use and not among the `known`. In doubt, it restricted something.
pub(super) fn note_others(table: &Value, prefix: &str, known: &[&str], notes: &mut Vec<String>) {
    let unused = [Value::Null, false.into(), Value::Array(Vec::new()), Value::Object(Default::default())];
    for (key, value) in table.as_object().into_iter().flatten() {
        if !known.contains(&key.as_str()) && !unused.contains(value) {
            let is_harmless = NOT_RESTRICTING.split(' ').any(|start| key.starts_with(start)) && !key.ends_with("Only");
            let effect = if is_harmless { "" } else { "wider: " };
            notes.push(format!("{effect}`{prefix}{key}` has no equivalent, and is left out"));
        }
    }
}

pub(super) fn variable_name(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect()
}
