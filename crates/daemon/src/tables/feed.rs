//! The one order in which readers get the lines of all chains, and the sums of those lines by the minute.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::SystemTime;

use policy::Dollars;
use record::usage::{Sums, Use, UseReader};
use serde_json::json;
use store::{Cell, Database};

use super::cipher::hash;
use super::connection::Store;
use super::fleet::{Labels, Stored, counter, set_value};
use super::row::cell;

const LINES: &str = "lines in the feed";
const SUMS: [&str; 11] = [
    "calls",
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "unpriced_calls",
    "estimated_calls",
    "subscription_calls",
    "cost",
    "sent",
    "received",
];
/// A server may claim any count of tokens, and a sum that overflowed would stop the feed.
const MAX_IN_A_MINUTE: u64 = 1 << 46;
const MINUTE: usize = "2026-01-31T08:00".len();

/// The next lines of one chain.
pub(crate) struct FeedStep {
    pub chain: String,
    pub lines: Range<u64>,
    /// The same lines as counts, each with the labels that the run had then.
    pub parts: Vec<(u64, std::sync::Arc<Labels>)>,
    /// As it is after them.
    pub reader: UseReader,
    pub uses: Vec<Use>,
}

/// Some lines of one chain, at their place in the feed.
pub(crate) struct FeedPart {
    /// How many lines of the feed there are up to its last.
    pub ends: u64,
    pub chain: String,
    pub lines: Range<u64>,
    pub name: String,
    pub labels: Labels,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UsageColumn {
    Day,
    Name,
    Host,
    Model,
    Labels,
}

#[derive(Default)]
pub(crate) struct UsageFilter {
    pub since: Option<SystemTime>,
    pub until: Option<SystemTime>,
    pub name: Option<String>,
    pub host: Option<String>,
    pub only_calls: bool,
}

fn usage_rows(FeedStep { chain, uses, .. }: &FeedStep) -> Vec<[Cell; 18]> {
    let mut sums = BTreeMap::<_, Sums>::new();
    for Use { time, run, host, model, labels, sums: more } in uses {
        let minute = &time[..time.floor_char_boundary(MINUTE)];
        sums.entry((minute, run, host, model.as_deref().unwrap_or_default(), labels)).or_default().join(more);
    }
    let rows =
        sums.into_iter().filter_map(|((minute, name, host, model, labels), Sums { mut spent, sent, received })| {
            let (labels, cost) = (json!(labels).to_string(), Dollars::from_number(spent.cost_usd).0);
            let digest = hash(json!([host, model, labels]).to_string().as_bytes());
            let texts = [chain, minute, &digest[..16], name, host, model, &labels].map(Cell::from);
            let numbers = spent.counts().map(|count| *count).into_iter().chain([cost, sent, received]);
            Vec::from_iter(texts.into_iter().chain(numbers.map(|sum| sum.min(MAX_IN_A_MINUTE).into()))).try_into().ok()
        });
    rows.collect()
}

/// Returns false if another node has taken that step meanwhile.
fn follow(database: &mut Database, FeedStep { chain, lines, reader, .. }: &FeedStep) -> Stored<bool> {
    const FOLLOW: &str = "INSERT INTO doorward_followed VALUES ($1, $5, $2, $3, $6, $4) ON CONFLICT (chain) DO UPDATE \
                          SET lines = $5, node = $2, name = $3, seen = $6, reader = $4 \
                          WHERE doorward_followed.lines = $7 RETURNING chain";
    let state = json!(reader).to_string();
    let texts = [chain, reader.node.as_deref().unwrap_or_default(), &reader.run, &state].map(Cell::from);
    let numbers = [lines.end.into(), cell(Some(SystemTime::now())), lines.start.into()];
    Ok(!database.rows::<1>(FOLLOW, &[&texts[..], &numbers].concat())?.is_empty())
}

impl Store {
    /// How many lines of each chain are in the feed.
    pub(crate) fn followed_lengths(&self) -> Stored<HashMap<String, u64>> {
        let rows = self.with(|database| database.rows("SELECT chain, lines FROM doorward_followed", &[]))?;
        Ok(rows.iter().map(|[chain, lines]| (chain.text().to_owned(), lines.number())).collect())
    }

    /// The same of one, with the reader that has read them.
    pub(crate) fn followed(&self, chain: &str) -> Stored<(u64, UseReader)> {
        let statement = "SELECT lines, reader FROM doorward_followed WHERE chain = $1";
        let row = self.with(|database| database.rows(statement, &[chain.into()]))?.pop();
        let read = |[lines, reader]: [Cell; 2]| {
            Ok((lines.number(), serde_json::from_str(reader.text()).map_err(std::io::Error::from)?))
        };
        row.map_or_else(|| Ok(Default::default()), read)
    }

    /// Nodes take turns, so whatever a reader has seen of the feed is all that comes before. Returns for each step
    /// whether it was taken.
    pub(crate) fn extend_feed(&self, steps: &[FeedStep]) -> Stored<Vec<bool>> {
        let sums = SUMS.map(|sum| format!("{sum} = doorward_usage.{sum} + excluded.{sum}")).join(", ");
        let extend = |database: &mut Database| {
            let (mut ends, mut taken, mut parts, mut usage) =
                (counter(database, LINES)?, Vec::new(), Vec::new(), Vec::new());
            for step in steps {
                let is_taken = follow(database, step)?;
                // The index may hold local runs too.
                if is_taken && step.reader.node.is_some() {
                    let mut first = step.lines.start;
                    for (count, labels) in &step.parts {
                        let [chain, labels] = [&step.chain, &json!(labels).to_string()].map(|it| Cell::from(&**it));
                        ends += count;
                        parts.push([ends.into(), chain, first.into(), (*count).into(), labels]);
                        first += count;
                    }
                    usage.extend(usage_rows(step));
                }
                taken.push(is_taken);
            }
            database.insert_with("doorward_feed", &mut parts, "")?;
            let on_conflict = format!("ON CONFLICT (chain, minute, digest) DO UPDATE SET {sums}");
            database.insert_with("doorward_usage", &mut usage, &on_conflict)?;
            set_value(database, LINES, &ends.to_string()).map(|()| taken)
        };
        self.with(|database| database.transaction(Some("feed"), extend))
    }

    /// For a chain that was pruned.
    pub(crate) fn unfollow(&self, chain: &str) -> Stored<()> {
        let remove = |database: &mut Database| {
            ["doorward_feed", "doorward_usage", "doorward_followed"].iter().try_for_each(|table| {
                database.execute(&format!("DELETE FROM {table} WHERE chain = $1"), &[chain.into()])
            })
        };
        self.with(|database| database.transaction(Some("feed"), remove))
    }

    pub(crate) fn feed_length(&self) -> Stored<u64> {
        self.with(|database| counter(database, LINES))
    }

    /// The next few, without the lines up to `cursor`.
    pub(crate) fn feed_after(&self, cursor: u64) -> Stored<Vec<FeedPart>> {
        let statement = "SELECT ends, chain, first, part.lines, name, labels \
                         FROM (SELECT * FROM doorward_feed WHERE ends > $1 ORDER BY ends LIMIT 256) AS part \
                         JOIN doorward_followed USING (chain) ORDER BY ends";
        let part = |[ends, chain, first, lines, name, labels]: [Cell; 6]| {
            let (ends, last) = (ends.number(), first.number() + lines.number());
            FeedPart {
                ends,
                chain: chain.text().into(),
                lines: last - lines.number().min(ends - cursor)..last,
                name: name.text().into(),
                labels: serde_json::from_str(labels.text()).unwrap_or_default(),
            }
        };
        Ok(self.with(|database| database.rows(statement, &[cursor.into()]))?.into_iter().map(part).collect())
    }

    /// In sums that differ only in `columns`, of which there must be one. The other fields are left empty.
    pub(crate) fn uses(&self, columns: &[UsageColumn], filter: &UsageFilter) -> Stored<Vec<Use>> {
        use UsageColumn::{Day, Host, Labels, Model, Name};
        let all =
            [(Day, "substr(minute, 1, 10)"), (Name, "name"), (Host, "host"), (Model, "model"), (Labels, "labels")];
        let selected = all.map(|(column, text)| if columns.contains(&column) { text } else { "''" }).join(", ");
        let grouped = Vec::from_iter(all.iter().filter(|(column, _)| columns.contains(column)).map(|(_, text)| *text));
        let minute = |time: SystemTime| control::Moment::shown(time)[..MINUTE].to_owned();
        let given = [
            ("minute >=", filter.since.map(minute)),
            ("minute <", filter.until.map(minute)),
            ("name =", filter.name.clone()),
            ("host =", filter.host.clone()),
        ];
        let (tests, values): (Vec<&&str>, Vec<Cell>) =
            given.iter().filter_map(|(test, value)| Some((test, Cell::from(value.as_deref()?)))).unzip();
        let statement = format!(
            "SELECT {selected}, {} FROM doorward_usage WHERE {}{} GROUP BY {}",
            SUMS.map(|sum| format!("CAST(SUM({sum}) AS BIGINT)")).join(", "),
            if filter.only_calls { "calls > 0" } else { "TRUE" },
            String::from_iter(tests.iter().zip(1..).map(|(test, number)| format!(" AND {test} ${number}"))),
            grouped.join(", ")
        );
        let used = |[time, name, host, model, labels, counts @ .., cost, sent, received]: [Cell; 16]| {
            let mut sums = Sums { sent: sent.number(), received: received.number(), ..Sums::default() };
            sums.spent.counts().into_iter().zip(counts).for_each(|(sum, count)| *sum = count.number());
            sums.spent.cost_usd = Dollars(cost.number()).as_number();
            let [time, run, host, model] = [time, name, host, model].map(|cell| cell.text().to_owned());
            let labels = serde_json::from_str(labels.text()).unwrap_or_default();
            Use { time, run, host, model: (sums.spent.calls > 0).then_some(model), labels, sums }
        };
        Ok(self.with(|database| database.rows(&statement, &values))?.into_iter().map(used).collect())
    }
}
