//! Vercel Sandbox's `networkPolicy`.

use serde_json::Value;

use super::convert::{Imported, add_host, add_on_every_port, note_others, restrictions, texts, variable_name};
use crate::{Credential, Form, List, Network, Port, Rule, SecretSource, Verdict};

/// Each is a whole policy.
pub(super) const WORDS: [&str; 2] = ["allow-all", "deny-all"];

pub(super) fn read(file: &Value, imported: &mut Imported) -> bool {
    let policy = file.get("networkPolicy").unwrap_or(file);
    if !(WORDS.iter().any(|word| policy == word) || policy.get("allow").is_some() || policy.get("subnets").is_some()) {
        return false;
    }
    imported.format = "Vercel Sandbox's network policy";
    note_others(policy, "", &["allow", "subnets"], &mut imported.notes);
    note_others(&policy["subnets"], "subnets.", &["allow", "deny"], &mut imported.notes);
    let mapped = policy["allow"].as_object().into_iter().flatten();
    let mapped = mapped
        .map(|(host, rules)| (host.as_str(), rules.as_array().map_or(std::slice::from_ref(rules), Vec::as_slice)));
    let hosts = Vec::from_iter(texts(&policy["allow"]).map(|host| (host, &[][..])).chain(mapped));
    let (network, notes) = (&mut imported.document.grants.network, &mut imported.notes);
    network.unlisted = (policy == "allow-all").then_some(Verdict::Allow);
    let limited = Vec::from_iter(hosts.iter().filter(|(host, rules)| !add_domain(host, rules, network, notes)));
    for (host, _) in limited {
        let whole = Rule::parse(host, List::Allow, &mut Vec::new());
        let covers = |rule: &Rule| whole.as_ref().is_ok_and(|whole| rule.covers(whole));
        if network.unlisted.is_some() || network.allow.iter().any(covers) {
            notes.push(format!("wider: a wildcard allows the requests to {host} that its last rule held back"));
        }
    }
    if network.unlisted.is_none() && network.allow.iter().any(|rule| !rule.is_request_rule()) {
        notes.push("wider: only TLS could reach a domain there, and here any protocol can; `:443` in place of `:*` comes closer".into());
    }
    texts(&policy["subnets"]["allow"]).for_each(|block| add_on_every_port(network, List::Allow, block.trim(), notes));
    for block in restrictions(&policy["subnets"]["deny"], "subnets.deny", notes) {
        add_on_every_port(network, List::Deny, block.trim(), notes);
    }
    for (host, rules) in hosts {
        rules.iter().for_each(|rule| transform(host, rule, imported));
    }
    true
}

/// Allows the requests that reach the host itself. Returns false if its rules end by holding back all the rest.
fn add_domain(host: &str, rules: &[Value], network: &mut Network, notes: &mut Vec<String>) -> bool {
    let holds_back = |rule: &&Value| !rule["response"].is_null() || !rule["forwardURL"].is_null();
    let matches_all = |rule: &Value| rule["match"].as_object().is_none_or(serde_json::Map::is_empty);
    if rules.iter().any(|rule| !rule["forwardURL"].is_null()) {
        notes.push(format!("narrower: the requests to {host} that went to a `forwardURL` are refused"));
    }
    // The first rule that matches decides.
    let last = rules.iter().position(|rule| holds_back(&rule) && matches_all(rule));
    let before = &rules[..last.unwrap_or(rules.len())];
    for rule in before.iter().filter(holds_back) {
        match destination(host, &rule["match"]) {
            Some(requests) => _ = network.deny.insert(Rule { port: Port::Unstated, ..requests }),
            None => {
                notes.push(format!(
                    "narrower: a `match` that holds back requests to {host} has no equivalent, so all are refused"
                ));
                if host != "*" {
                    add_host(network, List::Deny, host, notes);
                }
                return true;
            }
        }
    }
    match (last, host) {
        (None, "*") => network.unlisted = Some(Verdict::Allow),
        (None, _) => add_host(network, List::Allow, host, notes),
        (Some(_), _) => {
            for rule in before.iter().filter(|rule| !holds_back(rule)) {
                match destination(host, &rule["match"]) {
                    Some(requests) => _ = network.allow.insert(requests),
                    None => notes
                        .push(format!("narrower: a `match` for {host} has no equivalent, so its requests are refused")),
                }
            }
        }
    }
    last.is_none()
}

/// A header that a rule adds becomes a credential. Its value is a secret, so only a variable's name
/// is written.
fn transform(host: &str, rule: &Value, imported: &mut Imported) {
    let Imported { document, notes, .. } = imported;
    note_others(rule, &format!("{host}: "), &["match", "transform", "response", "forwardURL"], notes);
    let transforms = rule["transform"].as_array().into_iter().flatten();
    for (header, value) in transforms.filter_map(|transform| transform["headers"].as_object()).flatten() {
        let credentials = &mut document.grants.credentials;
        let is_free = |to: &Rule| credentials.values().flat_map(|other| &other.to).all(|other| !other.overlaps(to));
        let Some(to) =
            destination(host, &rule["match"]).filter(is_free).filter(|_| crate::load::header_name(header).is_ok())
        else {
            notes.push(format!("wider: the header `{header}` for {host} is left out: its `match` has no equivalent, or its requests carry a credential already; the run can send its own"));
            continue;
        };
        let stem = variable_name(&format!("{}_{header}", host.trim_start_matches("*.")));
        let names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
        let variable = { names }.find(|name| !credentials.contains_key(&name.to_lowercase())).unwrap_or_default();
        let scheme = ["Bearer ", "Basic ", "token "]
            .into_iter()
            .find(|scheme| value.as_str().is_some_and(|value| value.starts_with(scheme)));
        let form = Form::Value(format!("{}{{}}", scheme.unwrap_or_default()));
        notes.push(format!("the value of `{header}` for {host} is not copied; export the secret as {variable}"));
        let (from, to) = (SecretSource::Env(variable.clone()), [to].into());
        credentials.insert(
            variable.to_lowercase(),
            Credential { header: header.to_lowercase(), form, ..Credential::bearer(from, to) },
        );
    }
}

/// The requests that a `match` picks, if a rule can say so exactly.
fn destination(host: &str, matcher: &Value) -> Option<Rule> {
    matcher.as_object().into_iter().flatten().all(|(key, _)| key == "path" || key == "method").then_some(())?;
    let literal =
        |value: &Value| value.as_str().filter(|path| path.starts_with('/') && !path.contains('*')).map(str::to_owned);
    let path = match &matcher["path"] {
        Value::Null => String::new(),
        path => {
            literal(path).or_else(|| literal(&path["exact"])).or_else(|| Some(literal(&path["startsWith"])? + "**"))?
        }
    };
    let methods = Vec::from_iter(texts(&matcher["method"])).join(",");
    (path != "/" || !methods.is_empty()).then_some(())?;
    Rule::parse_destination(&format!("{methods} {host}:443{path}"), &mut Vec::new()).ok()
}
