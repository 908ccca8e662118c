//! A plain list of hosts.

use super::convert::{Imported, add};
use crate::List;

/// One host a line, as squid reads it. A list has no ports, so it gets the usual two. If most lines are no
/// hosts, the error is the first of those.
pub(super) fn read<'a>(text: &'a str, imported: &mut Imported) -> Result<(), &'a str> {
    imported.format = "a plain list of hosts";
    let (network, notes) = (&mut imported.document.grants.network, &mut imported.notes);
    // A spreadsheet adds quotes, and separators for its empty columns.
    let cells = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let cells = cells.map(|line| line.trim_end_matches([',', ';']).trim_matches('"').trim());
    let mut lines = Vec::from_iter(cells.filter(|line| !line.is_empty()));
    let is_heading = |line: &&&str| !line.contains('.') && mentions_denial(line);
    let comments = Vec::from_iter(text.lines().map(str::trim).filter(|line| line.starts_with('#')));
    notes.extend(lines.iter().chain(&comments).filter(is_heading).map(|heading| {
        format!("wider: the hosts below `{heading}` are allowed like the rest; move any that it refused to `deny`")
    }));
    if let [first, _, ..] = lines[..]
        && !first.contains(['.', ':', '*'])
    {
        notes.push(format!("`{first}` has no dot, so it is taken for a heading and left out"));
        lines.remove(0);
    }
    let mut invalid = Vec::new();
    for &line in &lines {
        let (list, host) = line.strip_prefix('!').map_or((List::Allow, line), |host| (List::Deny, host.trim()));
        let rules = host.strip_prefix('.').map_or(vec![host.to_owned()], |name| vec![name.into(), format!("*.{name}")]);
        if rules.iter().filter(|rule| add(network, list, rule, notes)).count() == 0 {
            invalid.push(line);
            if list == List::Allow && line.contains('.') && (line.starts_with('-') || mentions_denial(line)) {
                notes.push(format!("wider: `{line}` is not understood; if it refused a host, add that to `deny`"));
            }
        }
    }
    if invalid.len() * 2 < lines.len().max(1) { Ok(()) } else { Err(invalid[0]) }
}

fn mentions_denial(line: &str) -> bool {
    let line = line.to_lowercase();
    ["deny", "denied", "block", "blacklist", "disallow", "exclude", "forbid"].iter().any(|word| line.contains(word))
}
