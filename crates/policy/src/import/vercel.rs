//! Vercel Sandbox's `networkPolicy`.

use serde_json::Value;

use super::{Imported, add_host, note_others, texts, variable_name};
use crate::{Credential, Form, List, Rule, SecretSource, Verdict};

/// Each is a whole policy.
pub(super) const WORDS: [&str; 2] = ["allow-all", "deny-all"];

pub(super) fn read(file: &Value, imported: &mut Imported) -> bool {
    let policy = file.get("networkPolicy").unwrap_or(file);
    if !(WORDS.iter().any(|word| policy == word) || policy.get("allow").is_some() || policy.get("subnets").is_some()) {
        return false;
    }
    imported.format = "Vercel Sandbox's network policy";
    note_others(policy, "", &["allow", "subnets"], &mut imported.notes);
    let mapped = policy["allow"].as_object().into_iter().flatten();
    let hosts = Vec::from_iter(texts(&policy["allow"]).chain(mapped.clone().map(|(host, _)| host.as_str())));
    let (network, notes) = (&mut imported.document.grants.network, &mut imported.notes);
    if policy == "allow-all" || hosts.contains(&"*") {
        network.unlisted = Some(Verdict::Allow);
    }
    for host in hosts.into_iter().filter(|host| *host != "*").chain(texts(&policy["subnets"]["allow"])) {
        add_host(network, List::Allow, host, notes);
    }
    texts(&policy["subnets"]["deny"]).for_each(|block| add_host(network, List::Deny, block, notes));
    for (host, rules) in mapped {
        rules.as_array().into_iter().flatten().for_each(|rule| transform(host, rule, imported));
    }
    true
}

/// A header that a rule adds becomes a credential. Its value is a secret, so only a variable's name
/// is written.
fn transform(host: &str, rule: &Value, imported: &mut Imported) {
    let Imported { document, notes, .. } = imported;
    note_others(rule, &format!("{host}: "), &["match", "transform"], notes);
    let transforms = rule["transform"].as_array().into_iter().flatten();
    for (header, value) in transforms.filter_map(|transform| transform["headers"].as_object()).flatten() {
        let credentials = &mut document.grants.credentials;
        let is_free = |to: &Rule| credentials.values().flat_map(|other| &other.to).all(|other| !other.overlaps(to));
        let Some(to) =
            destination(host, &rule["match"]).filter(is_free).filter(|_| crate::load::header_name(header).is_ok())
        else {
            notes.push(format!("the header `{header}` for {host} is left out: its `match` has no equivalent, or its requests carry a credential already"));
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
            Credential { from, to, header: header.to_lowercase(), form, placeholder: None, ttl: None, rank: None },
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
