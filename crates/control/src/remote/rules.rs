//! Adds a rule to one live run or to a policy file, or takes one out; and the same for a file's bundles.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use config::{Effective, LoadError, Places, PolicyEntry, RegistryLookup, Sources};
use enforce::Status;
use policy::{List, Rule};
use sandbox::User;

use super::runs::{Changed, RemoteError, ask_all_runs};
use super::tracked::note_on_tracked;
use crate::{Peer, Request};

const STILL_THERE: &str = "but the policy has it from elsewhere too\n    hint: `doorward policy show` says from where";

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
    let status = ask_run(places, run, &Request::Grant { list, rule: rule.to_string(), lasts })?;
    let run = &status.run;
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

/// Takes back what `grant` or a flag gave one live run.
pub fn withdraw(places: &Places, run: &str, list: List, rule: &Rule) -> Result<Changed, RemoteError> {
    let Status { run, generation, rules, .. } =
        ask_run(places, run, &Request::Withdraw { list, rule: rule.to_string() })?;
    let is_left = if list == List::Deny { rules.deny } else { rules.allow }.contains(&rule.to_string());
    Ok(Changed {
        result: format!("removed {rule} from run {run} (generation {generation})"),
        notes: Vec::from_iter(is_left.then(|| STILL_THERE.into())),
    })
}

fn ask_run(places: &Places, wanted: &str, request: &Request) -> Result<Status, RemoteError> {
    let run = places.runs().find(wanted)?.id;
    let peer = Peer::of(&places.state, &run).ok_or_else(|| RemoteError::GrantTooLate(run.clone()))?;
    Ok(peer.ask(request).map_err(|error| RemoteError::Run(run, error))?.status.own)
}

fn not_edited(error: LoadError) -> RemoteError {
    if matches!(error, LoadError::Untrusted(_)) { RemoteError::Untrusted(error) } else { error.into() }
}

fn effective(places: &Places, named: Option<&Path>, lookup: RegistryLookup) -> Result<Effective, LoadError> {
    let labels = machine_labels(&User::current());
    Sources { named: named.map(Path::to_owned), labels, ..Sources::default() }.load(places, lookup)
}

/// Has the live runs take up an edit of `file`. Returns notes on those that do not.
fn refresh_runs(places: &Places, file: &Path, binds_all: bool) -> Vec<String> {
    let mut notes = Vec::new();
    let statuses = ask_all_runs(places, &Request::Refresh, &mut notes);
    let statuses = statuses.iter().filter(|_| !binds_all);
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
    notes
}

/// Edits the file `named`, or else the project's policy.
pub fn add_rule(places: &Places, named: Option<&Path>, list: List, rule: &Rule) -> Result<Changed, RemoteError> {
    let (file, is_new) = config::add_entry(places, named, PolicyEntry::Rule(list, rule)).map_err(not_edited)?;
    // A project's restrictions bind its runs under another policy too.
    let mut notes = refresh_runs(places, &file, list >= List::Ask && named.is_none());
    if let Ok(Effective { policy, .. }) = effective(places, named, RegistryLookup::Local) {
        let entries = policy.rules().iter();
        let has_room = entries.clone().filter(|entry| entry.rule == *rule).all(|entry| policy.leaves_room_for(entry));
        let stricter = entries.filter(|entry| entry.list >= List::Ask).map(|entry| (entry.list, entry.rule.clone()));
        notes.extend(why_in_vain(list, rule, stricter, has_room));
    }
    notes.extend(is_new.then(|| note_on_tracked(places, &file)).flatten());
    let already = if is_new { "" } else { "already " };
    Ok(Changed { result: format!("{already}{} {rule} in {}", verb(list), file.display()), notes })
}

pub fn remove_rule(places: &Places, named: Option<&Path>, list: List, rule: &Rule) -> Result<Changed, RemoteError> {
    let lists = [list].into_iter().chain((list == List::Allow).then_some(List::AllowPrivate));
    remove(places, named, &Vec::from_iter(lists.map(|list| PolicyEntry::Rule(list, rule))), &rule.to_string())
}

pub fn add_bundle(places: &Places, named: Option<&Path>, name: &str) -> Result<Changed, RemoteError> {
    let files = effective(places, named, RegistryLookup::None).map_err(not_edited)?.files;
    config::check_bundle_names(&[name.to_owned()].into(), &files, places)?;
    let (file, is_new) = config::add_entry(places, named, PolicyEntry::Bundle(name)).map_err(not_edited)?;
    // A package manager's registry is learned now, and not by each live run.
    let mut notes: Vec<String> = match effective(places, named, RegistryLookup::Network) {
        Ok(Effective { policy, mut notes, .. }) => {
            let is_revoked = policy.revoked_bundles().any(|revoked| revoked == name);
            notes.extend(is_revoked.then(|| format!("but it is revoked\n    hint: doorward restore {name}")));
            notes.into_iter().chain(policy.cuts().iter().map(ToString::to_string)).collect()
        }
        Err(error) if is_new => {
            config::remove_entries(places, Some(&file), &[PolicyEntry::Bundle(name)])?;
            return Err(error.into());
        }
        Err(error) => return Err(error.into()),
    };
    notes.extend(refresh_runs(places, &file, false));
    notes.extend(is_new.then(|| note_on_tracked(places, &file)).flatten());
    let already = if is_new { "" } else { "already " };
    Ok(Changed { result: format!("{already}using {name} in {}", file.display()), notes })
}

pub fn remove_bundle(places: &Places, named: Option<&Path>, name: &str) -> Result<Changed, RemoteError> {
    remove(places, named, &[PolicyEntry::Bundle(name)], name)
}

fn remove(
    places: &Places,
    named: Option<&Path>,
    entries: &[PolicyEntry<'_>],
    what: &str,
) -> Result<Changed, RemoteError> {
    let file = config::remove_entries(places, named, entries).map_err(not_edited)?;
    let mut notes = refresh_runs(places, &file, false);
    notes.extend(note_on_tracked(places, &file));
    let is_left = |now: Effective| entries.iter().any(|entry| entry.is_in(now.policy.document()));
    notes.extend(effective(places, named, RegistryLookup::None).is_ok_and(is_left).then(|| STILL_THERE.into()));
    Ok(Changed { result: format!("removed {what} from {}", file.display()), notes })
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
