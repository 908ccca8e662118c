//! Other tools' settings as a policy. What has no equivalent is said, and never widened in silence.

mod files;
mod json;
mod sandbox_runtime;
mod smokescreen;
mod vercel;

use serde_json::Value;

use crate::{Document, List, Network, Rule, UserError};

#[derive(Default)]
pub struct Imported {
    /// The format that the content was taken for.
    pub format: &'static str,
    pub document: Document,
    /// What was left out or changed, and why.
    pub notes: Vec<String>,
}

pub fn import(bytes: &[u8]) -> Result<Imported, UserError> {
    let unknown = |why: &dyn std::fmt::Display| {
        let known = "doorward imports sandbox-runtime, Claude Code's sandbox settings, fence, Vercel Sandbox, smokescreen, and a plain list of hosts";
        UserError::new(format!("the file is in no format that doorward knows: {why}"), known)
    };
    let (text, mut imported) = (crate::decode(bytes)?, Imported::default());
    if text.trim().is_empty() {
        return Err(UserError::new("the file is empty", "save or export the settings again"));
    }
    let is_yaml = text.lines().any(|line| {
        ["version:", "services:", "default:", "global_"].iter().any(|key| line.trim_start().starts_with(key))
    });
    // Vercel's shortest settings are one word in quotes. Other quotes are a spreadsheet's.
    let is_quoted_json = || text.contains(['{', '[']) || vercel::WORDS.contains(&text.trim().trim_matches('"'));
    if text.trim_start().starts_with(['{', '/']) || (text.trim_start().starts_with('"') && is_quoted_json()) {
        let json = json::read(&text)?;
        let recognised = smokescreen::read(&json, &mut imported)
            || vercel::read(&json, &mut imported)
            || sandbox_runtime::read(&json, &mut imported);
        recognised.then_some(()).ok_or_else(|| unknown(&"it has none of their keys"))?;
    } else if is_yaml {
        smokescreen::read(&read_yaml(&text)?, &mut imported)
            .then_some(())
            .ok_or_else(|| unknown(&"it is YAML, but not a smokescreen ACL"))?;
    } else {
        read_list(&text, &mut imported)
            .map_err(|line| unknown(&format_args!("`{line:.80}` is not a host, and a list has one in each line")))?;
    }
    Ok(imported)
}

fn read_yaml(text: &str) -> Result<Value, UserError> {
    // Hundreds of services may share one list. The other budgets bound what aliases can grow to.
    let options = serde_saphyr::options! { budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false } };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        if is_over_budget(&error) {
            let why = "the YAML has over 250,000 values, 50,000 aliases or 64 levels";
            return UserError::new(why, "split it, and import each part");
        }
        let why = error.to_string();
        let why = why.lines().next().unwrap_or_default().trim_start_matches("error: ");
        UserError::new(format!("the YAML is broken: {why}"), "mend it; YAML is indented with spaces, not tabs")
    })
}

fn is_over_budget(error: &serde_saphyr::Error) -> bool {
    use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, Budget, ExternalMessage};
    match error.without_snippet() {
        Budget { .. } | AliasReplayLimitExceeded { .. } => true,
        AliasError { error, .. } => is_over_budget(error),
        // The scanner looks ahead, and so meets its own limit first.
        ExternalMessage { msg, .. } => msg.starts_with("recursion limit"),
        _ => false,
    }
}

/// One host a line, as squid reads it. A list has no ports, so it gets the usual two. If most lines are no
/// hosts, the error is the first of those.
fn read_list<'a>(text: &'a str, imported: &mut Imported) -> Result<(), &'a str> {
    imported.format = "a plain list of hosts";
    let (network, notes) = (&mut imported.document.grants.network, &mut imported.notes);
    // A spreadsheet adds quotes, and separators for its empty columns.
    let cells = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let cells = cells.map(|line| line.trim_end_matches([',', ';']).trim_matches('"').trim());
    let mut lines = Vec::from_iter(cells.filter(|line| !line.is_empty()));
    let is_heading = |line: &&&str| !line.contains('.') && speaks_of_refusing(line);
    notes.extend(lines.iter().filter(is_heading).map(|heading| {
        format!("wider: the hosts below `{heading}` are allowed like the rest; move any that it refused to `deny`")
    }));
    if let [first, _, ..] = lines[..]
        && !first.contains(['.', ':', '*'])
    {
        notes.push(format!("`{first}` has no dot, so it is taken for a heading and left out"));
        lines.remove(0);
    }
    let mut strays = Vec::new();
    for &line in &lines {
        let (list, host) = line.strip_prefix('!').map_or((List::Allow, line), |host| (List::Deny, host.trim()));
        let rules = host.strip_prefix('.').map_or(vec![host.to_owned()], |name| vec![name.into(), format!("*.{name}")]);
        if rules.iter().filter(|rule| add(network, list, rule, notes)).count() == 0 {
            strays.push(line);
            if list == List::Allow && line.contains('.') && (line.starts_with('-') || speaks_of_refusing(line)) {
                notes.push(format!("wider: `{line}` is not understood; if it refused a host, add that to `deny`"));
            }
        }
    }
    if strays.len() * 2 < lines.len().max(1) { Ok(()) } else { Err(strays[0]) }
}

fn speaks_of_refusing(line: &str) -> bool {
    let line = line.to_lowercase();
    ["deny", "denied", "block", "blacklist", "disallow", "exclude", "forbid"].iter().any(|word| line.contains(word))
}

/// Returns whether it is a rule.
fn add(network: &mut Network, list: List, rule: &str, notes: &mut Vec<String>) -> bool {
    let mut warnings = Vec::new();
    let added = Rule::parse(rule, list, &mut warnings).map(|rule| network.list_mut(list).insert(rule));
    let effect = if list >= List::Ask { "wider: " } else { "" };
    notes.extend(added.as_ref().err().map(|error| format!("{effect}`{rule}` is left out of `{list}`: {}", error.what)));
    notes.extend(warnings.into_iter().map(|warning| warning.what));
    added.is_ok()
}

/// An entry of a list of names, in a format in which no port means every port.
fn add_host(network: &mut Network, list: List, host: &str, notes: &mut Vec<String>) {
    match host.trim() {
        host if list < List::Ask && host.contains(['/', ' ']) => {
            notes.push(format!("left out of `{list}`: `{host}` is not a host, so it matched nothing"));
        }
        host => add_on_every_port(network, list, host, notes),
    }
}

/// A host, or a block of addresses.
fn add_on_every_port(network: &mut Network, list: List, host: &str, notes: &mut Vec<String>) {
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

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// The entries of a list that restricts. To pass one over would widen the result.
fn restrictions<'a>(list: &'a Value, key: &str, notes: &mut Vec<String>) -> Vec<&'a str> {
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
fn note_others(table: &Value, prefix: &str, known: &[&str], notes: &mut Vec<String>) {
    let unused = [Value::Null, false.into(), Value::Array(Vec::new()), Value::Object(Default::default())];
    for (key, value) in table.as_object().into_iter().flatten() {
        if !known.contains(&key.as_str()) && !unused.contains(value) {
            let is_harmless = NOT_RESTRICTING.split(' ').any(|start| key.starts_with(start)) && !key.ends_with("Only");
            let effect = if is_harmless { "" } else { "wider: " };
            notes.push(format!("{effect}`{prefix}{key}` has no equivalent, and is left out"));
        }
    }
}

fn variable_name(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect()
}
