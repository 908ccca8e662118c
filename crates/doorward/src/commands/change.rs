//! The commands that change live runs: `allow`, `deny`, `halt`, `resume`, `revoke` and `restore`.
//! Each returns once the change is in force.

use std::path::PathBuf;
use std::process::ExitCode;

use control::remote::{self, Changed, RemoteError, Selection};
use policy::{List, Period, Rule};

use crate::context::places_outside;
use crate::flags::{labels_of, parse_label};
use crate::output::{inert, print, say};

#[derive(clap::Args)]
pub(crate) struct RuleArguments {
    /// Such as example.com, *.example.com:22 or 'GET example.com/v1/**'
    rule: String,
    /// Change this live run alone, and no file
    #[arg(long)]
    run: Option<String>,
    /// With --run: take the change back after this long, such as 30m
    #[arg(long = "for", value_name = "DURATION", requires = "run", value_parser = Period::parse)]
    lasts: Option<Period>,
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
    /// One run: an id, the start of one, a name, or `last`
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

pub(crate) fn add_rule(list: List, arguments: &RuleArguments) -> anyhow::Result<ExitCode> {
    let (places, mut warnings) = (places_outside()?, Vec::new());
    let rule = Rule::parse(&arguments.rule, list, &mut warnings)?;
    warnings.iter().for_each(say);
    report(match &arguments.run {
        Some(run) => remote::grant(&places, run, list, &rule, arguments.lasts.map(|lasts| lasts.0)),
        None => remote::add_rule(&places, arguments.policy.as_deref(), list, &rule),
    })
}

pub(crate) fn set_halt(halted: bool, selector: &Selector) -> anyhow::Result<ExitCode> {
    let selection = match (&selector.run, &selector.label[..]) {
        (Some(run), _) => Selection::Run(run.clone()),
        (_, []) => Selection::All,
        (_, given) => Selection::Labels(labels_of(given)?),
    };
    report(remote::set_halt(&places_outside()?, halted, &selection))
}

pub(crate) fn set_revoked(revoked: bool, bundle: &str) -> anyhow::Result<ExitCode> {
    report(remote::set_revoked(&places_outside()?, revoked, &bundle.trim().to_lowercase()))
}
