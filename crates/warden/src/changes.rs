//! What a person changes from outside: rules, halts and revocations. Each returns once the change is in force.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use confine::User;
use policy::{List, Rule};
use record::{Runs, plain};
use serde_json::Value;
use settings::{Catalogue, HaltChange, Halts, Learning, LoadError, Places, Sources};

use crate::{Ask, Peer, PeerError};

/// What was done, and what else the person should hear.
pub struct Changed {
    pub result: String,
    pub notes: Vec<String>,
}

pub enum Selection {
    /// To resume it lifts every halt.
    All,
    /// To resume it leaves the halts by run and by label.
    AllOnly,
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
    // A project's restrictions bind its runs under another policy too.
    let statuses = statuses.iter().filter(|_| list < List::Ask || named.is_some());
    for status in statuses.filter(|status| status["project"] == *places.project.to_string_lossy()) {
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

/// A change of the halts, after it was stored and every live run was told.
struct Published {
    /// The stored halts before and after, or why an addition is only in the runs' memory.
    stored: Result<(Halts, Halts), String>,
    /// Whether a run's memory changed.
    unstored_changed: bool,
    statuses: Vec<Value>,
    failures: Vec<(String, PeerError)>,
}

/// What stops a run reaches it even if it cannot be stored. What frees one does not.
fn publish(places: &Places, change: HaltChange) -> Result<Published, String> {
    let (adds, anew) = (matches!(change, HaltChange::Add(_)), matches!(change, HaltChange::Clear));
    let stored = match Halts::change(places, anew, |halts| change.apply(halts)) {
        Err(mistake) if !adds => return Err(mistake.to_string()),
        stored => stored.map_err(|mistake| mistake.to_string()),
    };
    let ask = Ask::Halts { unstored: (!adds || stored.is_err()).then_some(change) };
    let (mut statuses, mut failures) = (Vec::new(), Vec::new());
    for (run, answer) in Peer::ask_all(&places.state, &ask) {
        answer.map_or_else(|error| failures.push((run, error)), |status| statuses.push(status));
    }
    let unstored_changed = statuses.iter().any(|status| status["unstored_changed"] == true);
    Ok(Published { stored, unstored_changed, statuses: with_children(statuses), failures })
}

impl Published {
    /// `changed` is an error unless it was stored, and each run that it `must_reach` has confirmed it.
    fn confirm(self, mut changed: Changed, must_reach: impl Fn(&str, &PeerError) -> bool) -> Result<Changed, String> {
        let missed = self.failures.iter().filter(|(run, error)| must_reach(run, error)).count();
        changed.notes.extend(self.failures.iter().map(|(run, error)| format!("run {run}: {error}")));
        let first = match self.stored {
            Ok(_) if missed == 0 => return Ok(changed),
            Ok(_) => format!(
                "it is stored, but not confirmed by {missed} of the live runs; each takes it up when it goes on"
            ),
            Err(why) => format!(
                "{}, but it is not stored, so it binds no later run, and none that did not answer: {why}",
                changed.result
            ),
        };
        Err([vec![first], changed.notes].concat().join("\n"))
    }
}

pub fn set_halt(places: &Places, halted: bool, selection: &Selection) -> Result<Changed, String> {
    let (mut chosen, mut notes) = (Halts::default(), Vec::new());
    match selection {
        Selection::All | Selection::AllOnly => chosen.all = true,
        Selection::Run(wanted) => chosen.runs.extend(stored_names(places, halted, wanted)?),
        Selection::Labels(labels) => chosen.labels.extend([labels.clone()]),
    }
    let change = match selection {
        _ if halted => HaltChange::Add(chosen.clone()),
        Selection::All => {
            let lost = "the stored halts could not be read, so any revocations among them are lost too";
            notes.extend(Halts::read(places).is_err().then(|| lost.into()));
            HaltChange::Clear
        }
        _ => HaltChange::Remove(chosen.clone()),
    };
    let published = publish(places, change)?;
    let mut done = if halted { "halted" } else { "resumed" };
    if !halted && let Ok((before, after)) = &published.stored {
        if !chosen.all && before == after && !published.unstored_changed {
            let left = standing(after);
            done = "no such halt";
            notes.extend((!left.is_empty()).then(|| format!("these stand: {}", left.join(", "))));
        }
        notes.extend(after.all.then(|| "every run is still halted\n    hint: doorward resume --all".into()));
    }
    let live = &published.statuses;
    let still = live.iter().filter(|status| status["state"] == "halted").count();
    let result = format!("{done}; {still} of {} live runs are halted", live.len() + published.failures.len());
    published.confirm(Changed { result, notes }, |run, _| halted && may_bind(&chosen, run, places))
}

/// Only the run itself knows its labels and its children, so without its answer it may have any.
fn may_bind(halts: &Halts, id: &str, places: &Places) -> bool {
    let runs = Runs::new(&places.state);
    let Some(run) = runs.elsewhere(id).filter(|_| !halts.runs.is_empty()) else { return true };
    let own = Vec::from_iter(run.name().into_iter().chain(run.part_of()).chain([run.id]));
    halts.runs.iter().any(|name| own.contains(name) || runs.find(name).is_err())
}

/// Each halt of some runs, as the flag that lifts it.
fn standing(halts: &Halts) -> Vec<String> {
    halts.runs.iter().map(|run| format!("--run {run}")).chain(halts.labels.iter().map(Halts::as_flags)).collect()
}

pub fn set_revoked(places: &Places, revoked: bool, bundle: &str) -> Result<Changed, String> {
    let chosen = Halts { revoked: [bundle.into()].into(), ..Halts::default() };
    let mut published = publish(places, if revoked { HaltChange::Add(chosen) } else { HaltChange::Remove(chosen) })?;
    // A revocation changes the policy, for which a halt does not wait.
    let answers = Peer::ask_all(&places.state, &Ask::Refresh).into_iter();
    published.failures.retain(|(_, error)| !matches!(error, PeerError::Refused(_)));
    for (run, error) in answers.filter_map(|(run, answer)| Some((run, answer.err()?))) {
        if published.failures.iter().all(|(known, _)| *known != run) {
            published.failures.push((run, error));
        }
    }
    let lists = published.statuses.iter().flat_map(|status| [&status["bundles"], &status["revoked"]]);
    let in_use = lists.filter_map(Value::as_array).flatten().any(|name| *name == bundle);
    let was_revoked = published.stored.as_ref().is_ok_and(|(before, _)| before.revoked.contains(bundle));
    let mut notes = Vec::new();
    if revoked && !in_use && !was_revoked && !Catalogue::new(places, Learning::Local).names().contains(&bundle.into()) {
        notes.push(format!("no live run uses a bundle `{bundle}`, and none is built in or stored; check its spelling"));
    }
    let done = match (revoked, was_revoked || published.unstored_changed) {
        (true, _) => "revoked",
        (false, true) => "restored",
        (false, false) => "not revoked:",
    };
    // A run that reports a problem has taken the bundle away all the same, or closed its door.
    let must_reach = |_: &str, error: &PeerError| revoked && !matches!(error, PeerError::Refused(_));
    published.confirm(Changed { result: format!("{done} {bundle}"), notes }, must_reach)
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
