//! `doorward usage` and `doorward budget`

use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, bail};
use config::Places;
use policy::{Dollars, SpendLimit};
use record::units::{bytes, parse_time};
use record::usage::{Group, Grouping, Sums, Totals, UseReader};
use record::{Reader, Run};
use serde_json::json;

use crate::context::{is_inside_a_run, places_outside};
use crate::log::csv_row;
use crate::output::{inert, print, print_bytes, say};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An id, the start of one, a name, or `last`; without it all runs
    run: Option<String>,
    /// From this long ago (2h), this day (2026-01-31) or this time (2026-01-31T08:00:00Z), in UTC
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Sum by `model`, `host`, `run`, `day` or `label:KEY`
    #[arg(long, value_name = "GROUP", default_value = "model")]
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
    let mut totals = Totals::new(arguments.by.clone());
    for chain in chains.iter().filter(|chain| !is_too_old(chain)) {
        let unreadable = || format!("cannot read {}", chain.record().display());
        let (mut lines, mut uses) = (Reader::open(&chain.record()).with_context(unreadable)?, UseReader::default());
        while let Some(line) = lines.next_line().with_context(unreadable)? {
            uses.read(&line.bytes).filter(|used| used.time >= since).inspect(|used| totals.add(used));
        }
    }
    let usage = totals.finish(protocols::PRICES_DATE);
    if arguments.json {
        print(json!(usage))?;
    } else if arguments.csv {
        print_csv(&usage.groups)?;
    } else {
        print_table(&arguments.by, &usage.groups, &usage.total)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_csv(groups: &[Group]) -> anyhow::Result<()> {
    const COLUMNS: [&str; 12] = [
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
        "sent",
        "received",
    ];
    let mut text = Vec::new();
    csv_row(&mut text, COLUMNS.into_iter().map(str::to_owned))?;
    for group in groups.iter().map(|group| json!(group)) {
        csv_row(&mut text, COLUMNS.iter().map(|column| crate::output::plain(&group[column])))?;
    }
    Ok(print_bytes(&mut std::io::stdout(), &text)?)
}

fn print_table(by: &Grouping, groups: &[Group], total: &Sums) -> anyhow::Result<()> {
    let heading = match by {
        Grouping::Model => "MODEL".into(),
        Grouping::Host => "HOST".into(),
        Grouping::Run => "RUN".into(),
        Grouping::Day => "DAY (UTC)".into(),
        Grouping::Label(key) => inert(&key.to_uppercase()),
    };
    let named = groups.iter().map(|it| (if it.key.is_empty() { "(none)".into() } else { inert(&it.key) }, &it.sums));
    let rows = Vec::from_iter(named.chain([("total".into(), total)]));
    let width =
        rows.iter().map(|(key, _)| key).chain([&heading]).map(|key| key.chars().count()).max().unwrap_or(0).min(48);
    let row = |key: &str, [calls, input, cached, output]: [String; 4], [cost, sent, received]: [&str; 3]| {
        let traffic = if matches!(by, Grouping::Model) { String::new() } else { format!("  {sent:>8}  {received:>8}") };
        print(format_args!("{key:<width$}  {calls:>6}  {input:>12}  {cached:>12}  {output:>10}  {cost:>10}{traffic}"))
    };
    row(&heading, ["CALLS", "TOKENS IN", "FROM CACHE", "OUT"].map(Into::into), ["COST", "SENT", "RECEIVED"])?;
    for (key, Sums { spent: it, sent, received }) in rows {
        let counts = [it.calls, it.input_tokens, it.cache_read_tokens, it.output_tokens].map(|count| count.to_string());
        row(&key, counts, [&it.cost(), &bytes(*sent), &bytes(*received)])?;
    }
    let caveats = String::from_iter(total.spent.caveats().iter().map(|caveat| format!("{caveat}. ")));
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
