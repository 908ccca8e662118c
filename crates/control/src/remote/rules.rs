//! Adds a rule to one live run, or to a policy file.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use config::{LoadError, Places, RegistryLookup, Sources};
use policy::{List, Rule};
use record::Runs;
use sandbox::User;

use super::runs::{Changed, RemoteError, ask_all_runs};
use crate::{Peer, Request};

fn verb(list: List) -> &'static str {
    if list == List::Deny { "denied" } else { "allowed" }
}

/// Changes one live run, and no file.
pub fn grant(
    places: &Places,
    run: &str,
    list: List,
    rule: &Rule,
    lasts: Option<Duration>,
) -> Result<Changed, RemoteError> {
    let run = Runs::new(&places.state).find(run)?.id;
    let peer = Peer::of(&places.state, &run).ok_or_else(|| RemoteError::GrantTooLate(run.clone()))?;
    let response = peer.ask(&Request::Grant { list, rule: rule.to_string(), lasts });
    let status = response.map_err(|error| RemoteError::Run(run.clone(), error))?.status.own;
    let lasts = lasts.map(|lasts| format!(" for {}", humantime::format_duration(lasts))).unwrap_or_default();
    let stricter =
        [(List::Deny, &status.rules.deny), (List::Ask, &status.rules.ask)].into_iter().flat_map(|(list, texts)| {
            texts.iter().filter_map(move |text| Some((list, Rule::parse(text, list, &mut Vec::new()).ok()?)))
        });
    let has_room = status.rules.allow.contains(&rule.to_string()) || status.ceilings.is_empty();
    Ok(Changed {
        result: format!("{} {rule} in run {run}{lasts} (generation {})", verb(list), status.generation),
        notes: Vec::from_iter(why_in_vain(list, rule, stricter, has_room)),
    })
}

/// Edits the file `named`, or else the project's policy.
pub fn add_rule(places: &Places, named: Option<&Path>, list: List, rule: &Rule) -> Result<Changed, RemoteError> {
    let (file, is_new) = config::add_rule(places, named, list, rule).map_err(|error| match error {
        LoadError::Untrusted(_) => RemoteError::Untrusted(error),
        other => other.into(),
    })?;
    let mut notes = Vec::new();
    let statuses = ask_all_runs(places, &Request::Refresh, &mut notes);
    // A project's restrictions bind its runs under another policy too.
    let statuses = statuses.iter().filter(|_| list < List::Ask || named.is_some());
    for status in statuses
        .map(|status| &status.own)
        .filter(|status| status.project.as_deref() == Some(&places.project.to_string_lossy()))
    {
        if let Some(named) = status.policy_file.as_ref().filter(|named| Path::new(named) != file) {
            notes.push(format!(
                "run {} goes by {named}, so this does not change it\n    hint: add `--run`, or `--policy {named}`",
                status.run
            ));
        }
    }
    let sources =
        Sources { named: named.map(Path::to_owned), labels: machine_labels(&User::current()), ..Sources::default() };
    if let Ok(config::Effective { policy, .. }) = sources.load(places, RegistryLookup::Local) {
        let entries = policy.rules().iter();
        let has_room = entries.clone().filter(|entry| entry.rule == *rule).all(|entry| policy.leaves_room_for(entry));
        let stricter = entries.filter(|entry| entry.list >= List::Ask).map(|entry| (entry.list, entry.rule.clone()));
        notes.extend(why_in_vain(list, rule, stricter, has_room));
    }
    let already = if is_new { "" } else { "already " };
    Ok(Changed { result: format!("{already}{} {rule} in {}", verb(list), file.display()), notes })
}

/// The labels that every run of this user has.
pub fn machine_labels(user: &User) -> BTreeMap<String, String> {
    [("user".into(), user.name.clone()), ("host".into(), user.machine.clone())].into()
}

fn why_in_vain(
    list: List,
    rule: &Rule,
    stricter: impl Iterator<Item = (List, Rule)>,
    ceilings_leave_room: bool,
) -> Option<String> {
    const HINT: &str = "hint: remove that; `doorward policy show` says where it stands";
    match stricter.filter(|(list, other)| other.as_grant(*list).covers(rule)).max_by_key(|(list, _)| *list) {
        _ if list == List::Deny => None,
        Some((List::Deny, deny)) => Some(format!("but the deny rule `{deny}` still refuses it\n    {HINT}")),
        _ if !ceilings_leave_room => Some("but a ceiling still refuses it".into()),
        Some((_, ask)) => Some(format!("but the ask rule `{ask}` still holds it for a person\n    {HINT}")),
        None => None,
    }
}
