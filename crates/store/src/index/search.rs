//! Finds lines and runs in the index, and takes them out of it again.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::time::SystemTime;

use record::{FirstLine, Order, Run};

use super::Index;
use crate::{Cell, DatabaseError};

/// A line must meet every field that is given: all the labels, and one value of each other list.
#[derive(Default, PartialEq)]
pub struct Filter {
    pub runs: Vec<String>,
    /// As the record writes them, or `*.name` for any name below.
    pub hosts: Vec<String>,
    pub verdicts: Vec<String>,
    pub reasons: Vec<String>,
    pub kinds: Vec<String>,
    pub labels: Vec<(String, String)>,
    pub since: Option<SystemTime>,
    pub until: Option<SystemTime>,
}

/// How many lines of each run the searches so far have covered.
#[derive(Default)]
pub struct Progress(Option<HashMap<String, u64>>);

#[derive(Default)]
struct Conditions {
    clauses: Vec<String>,
    values: Vec<Cell>,
}

impl Conditions {
    /// The number by which a clause names `value`.
    fn value(&mut self, value: impl Into<Cell>) -> String {
        self.values.push(value.into());
        format!("${}", self.values.len())
    }

    fn compare(&mut self, column_and_sign: &str, value: impl Into<Cell>) {
        let value = self.value(value);
        self.clauses.push(format!("{column_and_sign} {value}"));
    }

    fn any_of(&mut self, column: &str, values: &[String]) {
        let mut one = |value: &String| match value.strip_prefix('*').filter(|_| column == "host") {
            Some(below) => format!("host LIKE {} ESCAPE '!'", self.value(&*format!("%{}", below.replace('_', "!_")))),
            None => format!("{column} = {}", self.value(&**value)),
        };
        let any = Vec::from_iter(values.iter().map(&mut one)).join(" OR ");
        self.clauses.extend((!values.is_empty()).then(|| format!("({any})")));
    }

    fn of(filter: &Filter) -> Self {
        let mut all = Self { clauses: vec!["TRUE".into()], ..Self::default() };
        all.any_of("run", &filter.runs);
        all.any_of("host", &filter.hosts);
        all.any_of("verdict", &filter.verdicts);
        all.any_of("reason", &filter.reasons);
        all.any_of("kind", &filter.kinds);
        for (name, value) in &filter.labels {
            let (name, value) = (all.value(&**name), all.value(&**value));
            all.clauses.push(format!(
                "EXISTS (SELECT 1 FROM doorward_labels label WHERE label.run = doorward_lines.run \
                 AND label.child IN ('', doorward_lines.child) AND label.name = {name} AND label.value = {value})"
            ));
        }
        // Times of one width sort as text.
        for (sign, time) in [("time >=", filter.since), ("time <", filter.until)] {
            time.inspect(|time| all.compare(sign, &*humantime::format_rfc3339_micros(*time).to_string()));
        }
        all
    }
}

impl Index {
    /// Gives `each` the matching lines that earlier searches with `progress` have not covered. Those of given runs
    /// come in their records' order, and those of all runs by their times.
    pub fn search(
        &mut self,
        filter: &Filter,
        progress: &mut Progress,
        mut each: impl FnMut(&[u8]) -> std::io::Result<()>,
    ) -> Result<(), DatabaseError> {
        // In pages, so that a reader who pauses holds up no update.
        const PAGE: usize = 20_000;
        let mut counts = Conditions { clauses: vec!["TRUE".into()], ..Conditions::default() };
        counts.any_of("run", &filter.runs);
        let statement =
            format!("SELECT run, lines FROM doorward_runs WHERE {} ORDER BY run", counts.clauses.join(" AND "));
        let counts = self.0.rows(&statement, &counts.values)?;
        let mut counts = Vec::from_iter(counts.iter().map(|[run, lines]| (run.text().to_owned(), lines.number())));
        counts.sort_by_key(|(run, _)| filter.runs.iter().position(|given| given == run));
        let covered = HashMap::<String, u64>::from_iter(counts.iter().cloned());
        let parts = match progress.0.replace(covered.clone()) {
            None if filter.runs.is_empty() => vec![None],
            before => (counts.iter())
                .map(|(run, lines)| (run, before.as_ref().and_then(|it| it.get(run).copied()).unwrap_or(0), lines))
                .filter_map(|(run, from, lines)| (from < *lines).then_some(Some((run, from))))
                .collect(),
        };
        for part in parts {
            let (mut after, order) = (None::<[Cell; 3]>, if part.is_some() { "seq" } else { "time, run, seq" });
            loop {
                let mut all = Conditions::of(filter);
                if let Some((run, from)) = part {
                    all.compare("run =", &**run);
                    all.compare("seq >=", from);
                }
                if let Some(last) = after.take() {
                    let last = last.into_iter().skip(if part.is_some() { 2 } else { 0 }).map(|cell| all.value(cell));
                    let last = Vec::from_iter(last).join(", ");
                    all.clauses.push(format!("({order}) > ({last})"));
                }
                let statement = format!(
                    "SELECT time, run, seq, line FROM doorward_lines WHERE {} ORDER BY {order} LIMIT {PAGE}",
                    all.clauses.join(" AND ")
                );
                let page = self.0.rows(&statement, &all.values)?;
                let is_last = page.len() < PAGE;
                for [time, run, seq, line] in page {
                    // What another update added meanwhile is left to the next search.
                    if covered.get(run.text()).is_some_and(|lines| seq.number() < *lines) {
                        each(line.text().as_bytes())?;
                    }
                    after = Some([time, run, seq]);
                }
                if is_last {
                    break;
                }
            }
        }
        Ok(())
    }

    fn first_lines(&mut self) -> Result<Vec<FirstLine>, DatabaseError> {
        // Written so that the planner looks each one up, whatever it believes of the tables.
        let first = "SELECT line FROM doorward_lines WHERE run = doorward_runs.run AND seq = 0";
        let lines = self.0.rows(&format!("SELECT COALESCE(({first}), '') FROM doorward_runs"), &[])?;
        Ok(lines.iter().filter_map(|[line]| FirstLine::of(line.text().as_bytes())).collect())
    }

    /// The name of the run of each chain that a daemon wrote.
    pub fn names(&mut self) -> Result<HashMap<String, String>, DatabaseError> {
        let served = self.first_lines()?.into_iter().filter(|first| first.start.node.is_some());
        Ok(served.filter_map(|first| Some((first.run, first.start.name?))).collect())
    }

    /// How many lines it has of each chain.
    pub fn lengths(&mut self) -> Result<HashMap<String, u64>, DatabaseError> {
        let rows = self.0.rows("SELECT run, lines FROM doorward_runs", &[])?;
        Ok(rows.iter().map(|[run, lines]| (run.text().to_owned(), lines.number())).collect())
    }

    /// Gives `each` those lines of a chain, in order.
    pub fn read(
        &mut self,
        chain: &str,
        lines: Range<u64>,
        mut each: impl FnMut(&str) -> std::io::Result<()>,
    ) -> Result<(), DatabaseError> {
        let statement = "SELECT line FROM doorward_lines WHERE run = $1 AND seq >= $2 AND seq < $3 ORDER BY seq";
        self.0.query(statement, &[chain.into(), lines.start.into(), lines.end.into()], |row| {
            Ok(row.iter().try_for_each(|line| each(line.text()))?)
        })
    }

    /// The ids of all chains of the run that `wanted` names, as a state folder would find it. The oldest first.
    pub fn chains_of(&mut self, wanted: &str) -> Result<Vec<String>, DatabaseError> {
        let (firsts, mut order) = (self.first_lines()?, Order::default());
        let starts = r#"SELECT origin, line FROM doorward_ledger WHERE line LIKE '%"started"%' ORDER BY origin, seq"#;
        for ledger in self.0.rows(starts, &[])?.chunk_by(|[one, _], [other, _]| one == other) {
            order.add_ledger(ledger.iter().map(|[_, line]| line.text()));
        }
        Ok(order.chains_of(wanted, firsts)?)
    }

    /// Writes the lines of `copy.id` as a record in `copy.folder`. Returns false if there are none.
    pub fn copy_out(&mut self, copy: &Run) -> Result<bool, DatabaseError> {
        let id = [copy.id.as_str().into()];
        if self.0.rows::<1>("SELECT lines FROM doorward_runs WHERE run = $1", &id)?.is_empty() {
            return Ok(false);
        }
        record::make_private_folder(&copy.folder)?;
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(copy.record())?;
        let mut out = BufWriter::new(&file);
        self.read(&copy.id, 0..u64::MAX, |line| writeln!(out, "{line}"))?;
        out.flush()?;
        file.sync_all()?;
        Ok(true)
    }
}
