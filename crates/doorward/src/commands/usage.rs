//! `doorward usage` and `doorward budget`

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, bail};
use config::Places;
use policy::{Dollars, SpendLimit};
use record::units::bytes;
use record::{Event, Flows, LineKeys, ModelCall, Reader, Run, Spent};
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
    /// Sum by `model`, `host`, `run`, `day` or `label:KEY`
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
    Host,
    Run,
    Day,
    Label(String),
}

fn parse_grouping(text: &str) -> anyhow::Result<Grouping> {
    Ok(match (text.trim(), text.trim().strip_prefix("label:")) {
        ("model", _) => Grouping::Model,
        ("host", _) => Grouping::Host,
        ("run", _) => Grouping::Run,
        ("day", _) => Grouping::Day,
        (_, Some(key)) if !key.is_empty() => Grouping::Label(key.into()),
        _ => bail!("write model, host, run, day or label:KEY, such as label:team"),
    })
}

#[derive(Default, serde::Serialize)]
struct Sums {
    #[serde(flatten)]
    spent: Spent,
    /// In bytes.
    sent: u64,
    received: u64,
}

#[derive(serde::Serialize)]
struct Group {
    key: String,
    #[serde(flatten)]
    sums: Sums,
}

enum Use<'a> {
    Call(&'a ModelCall),
    Bytes(u64, u64),
}

impl Sums {
    fn add(&mut self, more: &Use<'_>) {
        match *more {
            Use::Call(call) => self.spent.add(call),
            Use::Bytes(sent, received) => {
                (self.sent, self.received) = (self.sent.saturating_add(sent), self.received.saturating_add(received))
            }
        }
    }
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
    let (mut total, mut groups) = (Sums::default(), BTreeMap::<String, Sums>::new());
    for chain in chains.iter().filter(|chain| !is_too_old(chain)) {
        let read = each_use(chain, &arguments.by, &since, |key, used| {
            total.add(&used);
            key.into_iter().for_each(|key| groups.entry(key).or_default().add(&used));
        });
        read.with_context(|| format!("cannot read {}", chain.record().display()))?;
    }
    let mut groups = Vec::from_iter(groups.into_iter().map(|(key, sums)| Group { key, sums }));
    if !matches!(arguments.by, Grouping::Day) {
        groups.sort_by(|Group { sums: one, .. }, Group { sums: other, .. }| {
            other.spent.cost_usd.total_cmp(&one.spent.cost_usd).then(other.sent.cmp(&one.sent))
        });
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

/// Gives `each` the calls and the bytes of one record, with the keys of their groups. Bytes belong to no model.
fn each_use(
    chain: &Run,
    by: &Grouping,
    since: &str,
    mut each: impl FnMut(Option<String>, Use<'_>),
) -> std::io::Result<()> {
    let mut flows = Flows::default();
    let mut reader = Reader::open(&chain.record())?;
    // By child run, and under `None` the run's own.
    let (mut labels, mut run) = (HashMap::new(), chain.id.clone());
    while let Some(line) = reader.next_line()? {
        let keys = LineKeys::of(&line.bytes);
        if let ("connect", Some(seq), Some(host)) = (&*keys.kind, keys.seq, keys.host.as_str())
            && line.parse().is_some_and(|it| it.event.opens_connection())
        {
            flows.open(seq, host.to_owned());
        }
        let is_wanted = matches!(&*keys.kind, "model" | "traffic" | "close" | "run.start" | "labels" | "child.start");
        let Some(line) = is_wanted.then(|| line.parse()).flatten() else { continue };
        let (host, used) = match (&line.event, flows.add(&line.event)) {
            (Event::Model(call), _) => (call.host.clone(), Use::Call(call)),
            (_, Some(flow)) => (flow.owner.unwrap_or_default(), Use::Bytes(flow.sent, flow.received)),
            (Event::RunStart(start), _) => {
                run = start.part_of.clone().unwrap_or(run);
                labels.insert(None, start.labels.clone());
                continue;
            }
            (Event::Labels { labels: now } | Event::ChildStart { labels: now, .. }, _) => {
                labels.insert(line.child.clone(), now.clone());
                continue;
            }
            _ => continue,
        };
        let key = match (by, &used) {
            (Grouping::Model, Use::Call(call)) => Some(call.model.clone()),
            (Grouping::Model, Use::Bytes(..)) => None,
            (Grouping::Host, _) => Some(host),
            (Grouping::Run, _) => Some(run.clone()),
            (Grouping::Day, _) => Some(line.time.chars().take(10).collect()),
            (Grouping::Label(key), _) => {
                Some(labels.get(&line.child).and_then(|own| own.get(key)).cloned().unwrap_or_default())
            }
        };
        if *line.time >= *since {
            each(key, used);
        }
    }
    Ok(())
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
