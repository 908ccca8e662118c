//! `doorward usage` and `doorward budget`

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, bail};
use config::Places;
use policy::{Dollars, SpendLimit};
use record::{Event, LineKeys, ModelCall, Reader, Run, Spent};
use serde_json::json;

use crate::context::{is_inside_a_run, places_outside};
use crate::log::{csv_row, parse_time};
use crate::output::{inert, print, print_bytes, say};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An id, the start of one, a name, or `last`; without it all runs
    run: Option<String>,
    /// From this long ago (2h), this day (2026-01-31) or this time (2026-01-31T08:00:00Z), in UTC
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Sum by `model`, `run`, `day` or `label:KEY`
    #[arg(long, value_name = "GROUP", default_value = "model", value_parser = parse_grouping)]
    by: Grouping,
    /// Print the sums as JSON
    #[arg(long)]
    json: bool,
    /// Print a table for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(clap::Args)]
pub(crate) struct BudgetArguments {
    /// An id, the start of one, a name, or `last`
    run: String,
    /// The most that it may cost in all, with what it has spent
    #[arg(value_name = "DOLLARS", value_parser = Dollars::parse, required_unless_present = "tokens")]
    cost: Option<Dollars>,
    /// The most tokens that it may take in all
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..1 << 53))]
    tokens: Option<u64>,
}

#[derive(Clone)]
enum Grouping {
    Model,
    Run,
    Day,
    Label(String),
}

fn parse_grouping(text: &str) -> anyhow::Result<Grouping> {
    Ok(match (text.trim(), text.trim().strip_prefix("label:")) {
        ("model", _) => Grouping::Model,
        ("run", _) => Grouping::Run,
        ("day", _) => Grouping::Day,
        (_, Some(key)) if !key.is_empty() => Grouping::Label(key.into()),
        _ => bail!("write model, run, day or label:KEY, such as label:team"),
    })
}

#[derive(serde::Serialize)]
struct Group {
    key: String,
    #[serde(flatten)]
    spent: Spent,
}

pub(crate) fn usage(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    if is_inside_a_run() {
        bail!("a run cannot read the records\n    hint: `doorward status` says what this one has spent");
    }
    let runs = Places::find()?.runs();
    let chains = match &arguments.run {
        Some(wanted) => runs.chains_of(&runs.find(wanted)?)?,
        None => runs.all_chains()?,
    };
    // Times of one width sort as text.
    let since = arguments.since.map(|time| humantime::format_rfc3339_micros(time).to_string()).unwrap_or_default();
    let is_too_old = |chain: &Run| {
        let written = chain.record().metadata().and_then(|found| found.modified());
        written.is_ok_and(|written| Some(written + std::time::Duration::from_secs(2)) < arguments.since)
    };
    let (mut total, mut groups) = (Spent::default(), BTreeMap::<String, Spent>::new());
    for chain in chains.iter().filter(|chain| !is_too_old(chain)) {
        let read = each_call(chain, &arguments.by, &since, |key, call| {
            total.add(call);
            groups.entry(key).or_default().add(call);
        });
        read.with_context(|| format!("cannot read {}", chain.record().display()))?;
    }
    let mut groups = Vec::from_iter(groups.into_iter().map(|(key, spent)| Group { key, spent }));
    if !matches!(arguments.by, Grouping::Day) {
        groups.sort_by(|one, other| other.spent.cost_usd.total_cmp(&one.spent.cost_usd));
    }
    if arguments.json {
        let mut all = json!(total);
        (all["groups"], all["prices_as_of"]) = (json!(groups), protocols::PRICES_DATE.into());
        print(all)?;
    } else if arguments.csv {
        print_csv(&groups)?;
    } else {
        print_table(&arguments.by, &groups, &total)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Gives `each` the calls of one record, with the keys of their groups.
fn each_call(chain: &Run, by: &Grouping, since: &str, mut each: impl FnMut(String, &ModelCall)) -> std::io::Result<()> {
    let mut reader = Reader::open(&chain.record())?;
    // By child run, and under `None` the run's own.
    let (mut labels, mut run) = (HashMap::new(), chain.id.clone());
    while let Some(line) = reader.next_line()? {
        let is_wanted = matches!(&*LineKeys::of(&line.bytes).kind, "model" | "run.start" | "labels" | "child.start");
        let Some(line) = is_wanted.then(|| line.parse()).flatten() else { continue };
        match line.event {
            Event::RunStart(start) => {
                run = start.part_of.unwrap_or(run);
                labels.insert(None, start.labels);
            }
            Event::Labels { labels: now } | Event::ChildStart { labels: now, .. } => {
                drop(labels.insert(line.child, now))
            }
            Event::Model(call) if *line.time >= *since => {
                let key = match by {
                    Grouping::Model => call.model.clone(),
                    Grouping::Run => run.clone(),
                    Grouping::Day => line.time.chars().take(10).collect(),
                    Grouping::Label(key) => {
                        labels.get(&line.child).and_then(|own| own.get(key)).cloned().unwrap_or_default()
                    }
                };
                each(key, &call);
            }
            _ => {}
        }
    }
    Ok(())
}

fn print_csv(groups: &[Group]) -> anyhow::Result<()> {
    const COLUMNS: [&str; 10] = [
        "key",
        "calls",
        "input_tokens",
        "output_tokens",
        "cost_usd",
        "cache_read_tokens",
        "cache_write_tokens",
        "unpriced_calls",
        "estimated_calls",
        "subscription_calls",
    ];
    let mut text = Vec::new();
    csv_row(&mut text, COLUMNS.into_iter().map(str::to_owned))?;
    for group in groups.iter().map(|group| json!(group)) {
        csv_row(&mut text, COLUMNS.iter().map(|column| crate::output::plain(&group[column])))?;
    }
    Ok(print_bytes(&mut std::io::stdout(), &text)?)
}

fn print_table(by: &Grouping, groups: &[Group], total: &Spent) -> anyhow::Result<()> {
    let heading = match by {
        Grouping::Model => "MODEL".into(),
        Grouping::Run => "RUN".into(),
        Grouping::Day => "DAY (UTC)".into(),
        Grouping::Label(key) => inert(&key.to_uppercase()),
    };
    let named = groups.iter().map(|it| (if it.key.is_empty() { "(none)".into() } else { inert(&it.key) }, &it.spent));
    let rows = Vec::from_iter(named.chain([("total".into(), total)]));
    let width =
        rows.iter().map(|(key, _)| key).chain([&heading]).map(|key| key.chars().count()).max().unwrap_or(0).min(48);
    let row = |key: &str, [calls, input, cached, output]: [String; 4], cost: &str| {
        print(format_args!("{key:<width$}  {calls:>6}  {input:>12}  {cached:>12}  {output:>10}  {cost:>10}"))
    };
    row(&heading, ["CALLS", "TOKENS IN", "FROM CACHE", "OUT"].map(Into::into), "COST")?;
    for (key, it) in rows {
        row(
            &key,
            [it.calls, it.input_tokens, it.cache_read_tokens, it.output_tokens].map(|count| count.to_string()),
            &it.cost(),
        )?;
    }
    let caveats = String::from_iter(total.caveats().iter().map(|caveat| format!("{caveat}. ")));
    print(format_args!(
        "\n{caveats}List prices are as of {}; `models.prices` adds or corrects one.",
        protocols::PRICES_DATE
    ))
}

pub(crate) fn budget(arguments: &BudgetArguments) -> anyhow::Result<ExitCode> {
    let limit = SpendLimit { cost: arguments.cost, tokens: arguments.tokens };
    let changed = control::remote::set_budget(&places_outside()?, &arguments.run, limit)?;
    print(inert(&changed.result))?;
    changed.notes.iter().for_each(say);
    Ok(ExitCode::SUCCESS)
}
