//! The commands that change live runs: `allow`, `deny`, `halt`, `resume`, `revoke` and `restore`.
//! Each returns once the change is in force.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use confine::User;
use policy::{List, Rule};
use record::Runs;
use settings::{Catalogue, Halts, Learning, LoadError, Places, Sources};
use warden::{Ask, Peer};

use crate::flags::{PolicyFlags, parse_label};
use crate::output::{inert, print, say};

#[derive(clap::Args)]
pub(crate) struct RuleArguments {
    /// Such as example.com, *.example.com:22 or 'GET example.com/v1/**'
    rule: String,
    /// Change this live run alone, and no file
    #[arg(long)]
    run: Option<String>,
    /// With --run: take the change back after this long, such as 30m
    #[arg(long = "for", value_name = "DURATION", requires = "run", value_parser = humantime::parse_duration)]
    lasts: Option<Duration>,
    /// Edit this file, and not the project's policy
    #[arg(long, value_name = "FILE", conflicts_with = "run")]
    policy: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Selector {
    /// Every run
    #[arg(long)]
    all: bool,
    /// One run
    #[arg(long)]
    run: Option<String>,
    /// The runs that have this label
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    label: Option<(String, String)>,
}

pub(crate) fn places_outside() -> anyhow::Result<Places> {
    if crate::is_inside_a_run() {
        bail!(
            "a run cannot change its own policy, or any other's\n    hint: tell the person who started it what you need, and why"
        );
    }
    Ok(Places::find()?)
}

/// Has every live run take up the change, and says which could not.
fn spread(places: &Places, ask: &Ask) -> Vec<serde_json::Value> {
    let answers = Peer::ask_all(&places.state, ask).into_iter();
    answers.filter_map(|(run, answer)| answer.inspect_err(|why| say(format_args!("run {run}: {why}"))).ok()).collect()
}

pub(crate) fn add_rule(list: List, arguments: &RuleArguments) -> anyhow::Result<ExitCode> {
    let (places, mut warnings) = (places_outside()?, Vec::new());
    let rule = Rule::parse(&arguments.rule, list, &mut warnings)?;
    warnings.iter().for_each(say);
    let verb = if list == List::Deny { "denied" } else { "allowed" };
    if let Some(wanted) = &arguments.run {
        let run = Runs::new(&places.state).find(wanted)?.id;
        let peer = Peer::of(&places.state, &run).with_context(|| {
            format!("run {run} has ended\n    hint: without `--run`, this changes the project's policy")
        })?;
        let status = peer
            .ask(&Ask::Grant { list, rule: rule.to_string(), lasts: arguments.lasts })
            .map_err(|why| anyhow!("run {run}: {why}"))?;
        let lasts =
            arguments.lasts.map(|lasts| format!(" for {}", humantime::format_duration(lasts))).unwrap_or_default();
        print(format_args!("{verb} {rule} in run {run}{lasts} (generation {})", status["generation"]))?;
        let texts =
            |key: &str| Vec::from_iter(status[key].as_array().into_iter().flatten().filter_map(|text| text.as_str()));
        let denies = Vec::from_iter(
            texts("deny").into_iter().filter_map(|text| Rule::parse(text, List::Deny, &mut Vec::new()).ok()),
        );
        warn_if_in_vain(
            list,
            &rule,
            denies.iter(),
            texts("allow").contains(&&*rule.to_string()) || texts("ceilings").is_empty(),
        );
        return Ok(ExitCode::SUCCESS);
    }
    let (file, is_new) =
        settings::add_rule(&places, arguments.policy.as_deref(), list, &rule).map_err(|error| match error {
            LoadError::Untrusted(_) => {
                anyhow!("{error}, so it is not edited\n    hint: read it, then run `doorward policy trust`")
            }
            other => other.into(),
        })?;
    for status in
        spread(&places, &Ask::Refresh).iter().filter(|status| status["project"] == *places.project.to_string_lossy())
    {
        if let Some(named) = status["policy_file"].as_str().filter(|named| std::path::Path::new(named) != file) {
            say(format_args!(
                "run {} goes by {named}, so this does not change it\n    hint: add `--run`, or `--policy {named}`",
                crate::log::plain(&status["run"])
            ));
        }
    }
    print(format_args!(
        "{}{verb} {rule} in {}",
        if is_new { "" } else { "already " },
        inert(&file.display().to_string())
    ))?;
    let sources =
        Sources { named: arguments.policy.clone(), ..PolicyFlags::default().sources(&places, &User::current(), None)? };
    if let Ok(settings::Effective { policy, .. }) = sources.load(&places, Learning::Local) {
        let has_room =
            policy.rules().iter().filter(|entry| entry.rule == rule).all(|entry| policy.leaves_room_for(entry));
        warn_if_in_vain(
            list,
            &rule,
            policy.rules().iter().filter(|entry| entry.list == List::Deny).map(|entry| &entry.rule),
            has_room,
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn warn_if_in_vain<'a>(list: List, rule: &Rule, mut denies: impl Iterator<Item = &'a Rule>, ceilings_leave_room: bool) {
    match denies.find(|deny| deny.as_grant(List::Deny).covers(rule)) {
        _ if list == List::Deny => {}
        Some(deny) => say(format_args!(
            "but the deny rule `{deny}` still refuses it\n    hint: remove that; `doorward policy show` says where it stands"
        )),
        None if !ceilings_leave_room => say("but a ceiling still refuses it"),
        None => {}
    }
}

pub(crate) fn set_halt(halted: bool, selector: &Selector) -> anyhow::Result<ExitCode> {
    let places = places_outside()?;
    // A name is stored as a name, so that it binds the next run of that name too.
    let mut names = Vec::new();
    if let Some(wanted) = &selector.run {
        match Runs::new(&places.state).find(wanted) {
            Ok(run) if halted => names.push(run.name().filter(|name| name == wanted).unwrap_or(run.id)),
            Ok(run) => names.extend(run.name().into_iter().chain([run.id])),
            Err(_) if crate::status::child_named(wanted, &places).is_some() => names.push(wanted.clone()),
            Err(_) if !halted && Halts::read(&places)?.runs.contains(wanted) => names.push(wanted.clone()),
            Err(error) => return Err(error.into()),
        }
    }
    let clears_all = selector.all && !halted;
    if clears_all && Halts::read(&places).is_err() {
        say("the stored halts could not be read, so any revocations among them are lost too");
    }
    let halts = Halts::change(&places, clears_all, |halts| match halted {
        true => {
            halts.all |= selector.all;
            halts.runs.extend(names);
            halts.labels.extend(selector.label.clone());
        }
        false => {
            halts.all &= !selector.all;
            halts.runs.retain(|name| !selector.all && !names.contains(name));
            halts.labels.retain(|label| !selector.all && Some(label) != selector.label.as_ref());
        }
    })?;
    let live = crate::status::with_children(spread(&places, &Ask::Halts));
    let still = live.iter().filter(|status| status["state"] == "halted").count();
    print(format_args!(
        "{}; {still} of {} live runs are halted",
        if halted { "halted" } else { "resumed" },
        live.len()
    ))?;
    if !halted && halts.all {
        say("every run is still halted\n    hint: doorward resume --all");
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn set_revoked(revoked: bool, bundle: &str) -> anyhow::Result<ExitCode> {
    let (places, bundle) = (places_outside()?, bundle.trim().to_lowercase());
    let in_use = Peer::ask_all(&places.state, &Ask::Status).iter().any(|(_, status)| {
        status.iter().flat_map(|status| status["bundles"].as_array()).flatten().any(|name| *name == bundle)
    });
    let mut was_revoked = false;
    Halts::change(&places, false, |halts| {
        was_revoked = if revoked { !halts.revoked.insert(bundle.clone()) } else { halts.revoked.remove(&bundle) }
    })?;
    spread(&places, &Ask::Refresh);
    if revoked && !in_use && !was_revoked && !Catalogue::new(&places, Learning::Local).names().contains(&bundle) {
        say(format_args!("no live run uses a bundle `{bundle}`, and none is built in or stored; check its spelling"));
    }
    print(format_args!(
        "{} {}",
        if revoked {
            "revoked"
        } else if was_revoked {
            "restored"
        } else {
            "not revoked:"
        },
        inert(&bundle)
    ))?;
    Ok(ExitCode::SUCCESS)
}
