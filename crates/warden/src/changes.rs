//! What a person changes from outside: rules, halts and revocations. Each returns once the change is in force.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use confine::User;
use policy::{List, Rule};
use record::{Runs, plain};
use serde_json::Value;
use settings::{Catalogue, Halts, Learning, LoadError, Places, Sources};

use crate::{Ask, Peer};

/// What was done, and what else the person should hear.
pub struct Changed {
    pub result: String,
    pub notes: Vec<String>,
}

pub enum Selection {
    All,
    /// An id, the start of one, a name, or `last`.
    Run(String),
    Labels(BTreeMap<String, String>),
}

/// Each status, followed by those of its child runs.
pub fn with_children(statuses: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let family = |status: Value| {
        let children = status["children"].as_array().cloned().unwrap_or_default();
        std::iter::once(status).chain(children)
    };
    statuses.into_iter().flat_map(family).collect()
}

/// The status of the live child run that has this id or name.
pub fn child_named(wanted: &str, places: &Places) -> Option<Value> {
    with_children(spread(places, &Ask::Status, &mut Vec::new()))
        .into_iter()
        .find(|status| status["parent"].is_string() && (status["run"] == wanted || status["name"] == wanted))
}

/// Has every live run take up a change, and notes which could not. Returns the others' statuses.
pub fn spread(places: &Places, ask: &Ask, notes: &mut Vec<String>) -> Vec<Value> {
    let answers = Peer::ask_all(&places.state, ask).into_iter();
    answers.filter_map(|(run, answer)| answer.map_err(|why| notes.push(format!("run {run}: {why}"))).ok()).collect()
}

fn verb(list: List) -> &'static str {
    if list == List::Deny { "denied" } else { "allowed" }
}

/// Changes one live run, and no file.
pub fn grant(places: &Places, run: &str, list: List, rule: &Rule, lasts: Option<Duration>) -> Result<Changed, String> {
    let run = Runs::new(&places.state).find(run).map_err(|error| error.to_string())?.id;
    let peer = Peer::of(&places.state, &run)
        .ok_or_else(|| format!("run {run} has ended\n    hint: without `--run`, this changes the project's policy"))?;
    let status =
        peer.ask(&Ask::Grant { list, rule: rule.to_string(), lasts }).map_err(|why| format!("run {run}: {why}"))?;
    let lasts = lasts.map(|lasts| format!(" for {}", humantime::format_duration(lasts))).unwrap_or_default();
    let texts = |key: &str| Vec::from_iter(status[key].as_array().into_iter().flatten().filter_map(Value::as_str));
    let stricter = [List::Deny, List::Ask].into_iter().flat_map(|list| {
        let texts = texts(&list.to_string()).into_iter();
        texts.filter_map(move |text| Some((list, Rule::parse(text, list, &mut Vec::new()).ok()?)))
    });
    let has_room = texts("allow").contains(&&*rule.to_string()) || texts("ceilings").is_empty();
    Ok(Changed {
        result: format!("{} {rule} in run {run}{lasts} (generation {})", verb(list), status["generation"]),
        notes: Vec::from_iter(why_in_vain(list, rule, stricter, has_room)),
    })
}

/// Edits the file `named`, or else the project's policy.
pub fn add_rule(places: &Places, named: Option<&Path>, list: List, rule: &Rule) -> Result<Changed, String> {
    let (file, is_new) = settings::add_rule(places, named, list, rule).map_err(|error| match error {
        LoadError::Untrusted(_) => {
            format!("{error}, so it is not edited\n    hint: read it, then run `doorward policy trust`")
        }
        other => other.to_string(),
    })?;
    let mut notes = Vec::new();
    let statuses = spread(places, &Ask::Refresh, &mut notes);
    for status in statuses.iter().filter(|status| status["project"] == *places.project.to_string_lossy()) {
        if let Some(named) = status["policy_file"].as_str().filter(|named| Path::new(named) != file) {
            notes.push(format!(
                "run {} goes by {named}, so this does not change it\n    hint: add `--run`, or `--policy {named}`",
                plain(&status["run"])
            ));
        }
    }
    let sources =
        Sources { named: named.map(Path::to_owned), labels: machine_labels(&User::current()), ..Sources::default() };
    if let Ok(settings::Effective { policy, .. }) = sources.load(places, Learning::Local) {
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

pub fn set_halt(places: &Places, halted: bool, selection: &Selection) -> Result<Changed, String> {
    let names = match selection {
        Selection::Run(wanted) => stored_names(places, halted, wanted)?,
        _ => Vec::new(),
    };
    let (all, mut notes) = (matches!(selection, Selection::All), Vec::new());
    let label = if let Selection::Labels(labels) = selection { Some(labels.clone()) } else { None };
    let mut before = Vec::new();
    let change = |halts: &mut Halts| {
        before = standing(halts);
        if halted {
            halts.all |= all;
            halts.runs.extend(names);
            halts.labels.extend(label);
        } else {
            halts.all &= !all;
            halts.runs.retain(|name| !all && !names.contains(name));
            halts.labels.retain(|stored| !all && Some(stored) != label.as_ref());
        }
    };
    let anew = all && !halted && Halts::read(places).is_err();
    notes.extend(anew.then(|| "the stored halts could not be read, so any revocations among them are lost too".into()));
    let halts = Halts::change(places, anew, change).map_err(|mistake| mistake.to_string())?;
    let live = with_children(spread(places, &Ask::Halts, &mut notes));
    let still = live.iter().filter(|status| status["state"] == "halted").count();
    let (left, mut done) = (standing(&halts), if halted { "halted" } else { "resumed" });
    if !halted && !all && before == left {
        done = "no such halt";
        notes.extend((!left.is_empty()).then(|| format!("these stand: {}", left.join(", "))));
    }
    notes.extend((!halted && halts.all).then(|| "every run is still halted\n    hint: doorward resume --all".into()));
    Ok(Changed { result: format!("{done}; {still} of {} live runs are halted", live.len()), notes })
}

/// Each halt of some runs, as the flag that lifts it.
fn standing(halts: &Halts) -> Vec<String> {
    halts.runs.iter().map(|run| format!("--run {run}")).chain(halts.labels.iter().map(Halts::as_flags)).collect()
}

pub fn set_revoked(places: &Places, revoked: bool, bundle: &str) -> Result<Changed, String> {
    let in_use = Peer::ask_all(&places.state, &Ask::Status).iter().any(|(_, status)| {
        status.iter().flat_map(|status| status["bundles"].as_array()).flatten().any(|name| *name == bundle)
    });
    let (mut was_revoked, mut notes) = (false, Vec::new());
    let change = |halts: &mut Halts| {
        was_revoked = if revoked { !halts.revoked.insert(bundle.into()) } else { halts.revoked.remove(bundle) }
    };
    Halts::change(places, false, change).map_err(|mistake| mistake.to_string())?;
    spread(places, &Ask::Refresh, &mut notes);
    if revoked && !in_use && !was_revoked && !Catalogue::new(places, Learning::Local).names().contains(&bundle.into()) {
        notes.push(format!("no live run uses a bundle `{bundle}`, and none is built in or stored; check its spelling"));
    }
    let done = match (revoked, was_revoked) {
        (true, _) => "revoked",
        (false, true) => "restored",
        (false, false) => "not revoked:",
    };
    Ok(Changed { result: format!("{done} {bundle}"), notes })
}

/// A name is stored as a name, so that it binds the next run of that name too.
fn stored_names(places: &Places, halted: bool, wanted: &str) -> Result<Vec<String>, String> {
    let is_stored = || Halts::read(places).map(|halts| halts.runs.contains(wanted)).map_err(|why| why.to_string());
    match Runs::new(&places.state).find(wanted) {
        Ok(run) if halted => Ok(vec![run.name().filter(|name| name == wanted).or(run.part_of()).unwrap_or(run.id)]),
        Ok(run) => Ok(run.name().into_iter().chain(run.part_of()).chain([run.id]).collect()),
        Err(_) if child_named(wanted, places).is_some() || !halted && is_stored()? => Ok(vec![wanted.to_owned()]),
        Err(error) => Err(error.to_string()),
    }
}
