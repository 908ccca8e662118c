//! Adds a rule to one live run or to a policy file, or takes one out; and the same for a file's bundles.

use std::collections::BTreeMap;
use std::path::Path;

use config::{Effective, LoadError, Places, PolicyEntry, RegistryLookup, Sources};
use enforce::Status;
use policy::{List, Rule};
use sandbox::User;

use super::runs::{Changed, RemoteError, ask_all_runs};
use super::tracked::note_on_tracked;
use crate::{LiveGrant, LiveStatus, Peer, Request};

const OUTLASTED: &str =
    "but it has that rule for the whole run already, so the time ends nothing\n    hint: take that back first";

const STILL_THERE: &str = "but the policy has it from elsewhere too\n    hint: `doorward policy show` says from where";

fn verb(list: List) -> &'static str {
    if list == List::Deny { "denied" } else { "allowed" }
}

/// Gives one live run a rule, or takes back a rule or an approval. It changes no file.
pub fn change_run(places: &Places, wanted: &str, request: &Request) -> Result<Changed, RemoteError> {
    let peer = Peer::find(places, wanted)?.map_err(|ended| RemoteError::GrantTooLate(ended.0))?;
    let response = peer.ask(request).map_err(|error| RemoteError::Run(peer.run, error))?;
    Ok(outcome_of(request, &response.status))
}

/// What came of such a request, by the run's status after it.
pub fn outcome_of(request: &Request, LiveStatus { own, grants, .. }: &LiveStatus) -> Changed {
    let Status { run, generation, rules, ceilings, .. } = own;
    let (result, note) = match request {
        Request::Grant { list, rule, lasts } => {
            let parsed = |list, text: &String| Some((list, Rule::parse(text, list, &mut Vec::new()).ok()?));
            let stricter = [(List::Deny, &rules.deny), (List::Ask, &rules.ask)].into_iter();
            let stricter = stricter.flat_map(|(list, texts)| texts.iter().filter_map(move |text| parsed(list, text)));
            let has_room = rules.allow.contains(rule) || ceilings.is_empty();
            let in_vain = parsed(*list, rule).and_then(|(list, rule)| why_in_vain(list, &rule, stricter, has_room));
            let outlasts = |grant: &LiveGrant| (grant.list, &grant.what, &grant.until) == (*list, rule, &None);
            let outlasted = (lasts.is_some() && grants.iter().any(outlasts)).then(|| OUTLASTED.into());
            let lasts = lasts.map(|lasts| format!(" for {}", humantime::format_duration(lasts))).unwrap_or_default();
            (format!("{} {rule} in run {run}{lasts}", verb(*list)), in_vain.or(outlasted))
        }
        Request::Withdraw { list, rule } => {
            let is_left = if *list == List::Deny { &rules.deny } else { &rules.allow }.contains(rule);
            (format!("removed {rule} from run {run}"), is_left.then(|| STILL_THERE.into()))
        }
        _ => (format!("took the approval back from run {run}"), None),
    };
    Changed { result: format!("{result} (generation {generation})"), notes: Vec::from_iter(note) }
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
