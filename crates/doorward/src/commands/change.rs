//! The commands that change live runs: `allow`, `deny`, `use`, `halt`, `resume`, `revoke` and `restore`.
//! Each returns once the change is in force.

use std::path::PathBuf;
use std::process::ExitCode;

use control::remote::{self, Changed, RemoteError, Selection};
use policy::{List, Period, Rule, UserError};

use crate::context::places_outside;
use crate::flags::{labels_of, parse_label, refuse_bundle_name};
use crate::output::{inert, print, say};

#[derive(clap::Args)]
pub(crate) struct RuleArguments {
    /// Such as example.com, *.example.com:22 or 'GET example.com/v1/**'
    rule: String,
    /// Take the rule out again
    #[arg(long, conflicts_with = "lasts")]
    remove: bool,
    /// Change this live run alone, and no file
    #[arg(long)]
    run: Option<String>,
    /// With --run: take the change back after this long, such as 30m
    #[arg(long = "for", value_name = "DURATION", requires = "run", value_parser = Period::parse)]
    lasts: Option<Period>,
    /// Edit this file, and not the project's policy
    #[arg(long, value_name = "FILE", conflicts_with = "run")]
    policy: Option<PathBuf>,
    /// Edit your own rules for this project, which lie outside it
    #[arg(long, conflicts_with_all = ["run", "policy"])]
    personal: bool,
}

#[derive(clap::Args)]
pub(crate) struct BundleArguments {
    /// As `doorward bundles` lists it
    bundle: String,
    /// Take it out again
    #[arg(long)]
    remove: bool,
    /// Edit this file, and not the project's policy
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Selector {
    /// One run: an id, the start of one, a name, or `last`
    #[arg(value_name = "RUN")]
    named: Option<String>,
    /// Every run
    #[arg(long)]
    all: bool,
    /// The same as RUN
    #[arg(long)]
    run: Option<String>,
    /// The runs that have this label; given several times, all of them
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    label: Vec<(String, String)>,
}

fn report(changed: Result<Changed, RemoteError>) -> anyhow::Result<ExitCode> {
    let Changed { result, notes } = changed?;
    print(inert(&result))?;
    notes.iter().for_each(say);
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn change_rule(list: List, arguments: &RuleArguments) -> anyhow::Result<ExitCode> {
    let (places, mut warnings) = (places_outside()?, Vec::new());
    let personal = arguments.personal.then(|| places.kept_policy());
    let named = personal.as_deref().or(arguments.policy.as_deref());
    let takes_away = (list == List::Deny) != arguments.remove;
    let instead = |name: &str| format!("run `doorward use {name}{}`", if takes_away { " --remove" } else { "" });
    let change = || {
        let rule = Rule::parse(&arguments.rule, list, &mut warnings)?;
        warnings.iter().filter(|_| !arguments.remove).for_each(say);
        match (&arguments.run, arguments.remove) {
            (Some(run), false) => {
                let lasts = arguments.lasts.map(|lasts| lasts.0);
                remote::change_run(&places, run, &control::Request::Grant { list, rule: rule.to_string(), lasts })
            }
            (Some(run), true) => {
                remote::change_run(&places, run, &control::Request::Withdraw { list, rule: rule.to_string() })
            }
            (None, false) => remote::add_rule(&places, named, list, &rule),
            (None, true) => remote::remove_rule(&places, named, list, &rule),
        }
    };
    match refuse_bundle_name(&arguments.rule, &places, instead) {
        // A file may have such a rule, which can then be removed.
        Err(is_bundle) if arguments.remove => report({ change }().map_err(|_| is_bundle.into())),
        Err(is_bundle) => Err(is_bundle.into()),
        Ok(()) => report({ change }()),
    }
}

pub(crate) fn change_bundle(BundleArguments { bundle, remove, policy }: &BundleArguments) -> anyhow::Result<ExitCode> {
    let (places, name) = (places_outside()?, bundle.trim().to_lowercase());
    let change = if *remove { remote::remove_bundle } else { remote::add_bundle };
    match change(&places, policy.as_deref(), &name) {
        Err(RemoteError::User(unknown)) if name.contains('.') => {
            Err(UserError::new(unknown.what, format!("for a host, `doorward allow {name}`")).into())
        }
        changed => report(changed),
    }
}

pub(crate) fn set_halt(halted: bool, selector: &Selector) -> anyhow::Result<ExitCode> {
    let selection = match (selector.named.as_ref().or(selector.run.as_ref()), &selector.label[..]) {
        (Some(run), _) => Selection::Run(run.clone()),
        (_, []) => Selection::All,
        (_, given) => Selection::Labels(labels_of(given)?),
    };
    report(remote::set_halt(&places_outside()?, halted, &selection))
}

pub(crate) fn set_revoked(revoked: bool, bundle: &str) -> anyhow::Result<ExitCode> {
    report(remote::set_revoked(&places_outside()?, revoked, &bundle.trim().to_lowercase()))
}
