//! Lines of records as a timeline, a table, JSON Lines or CSV. Text from a run stays text in each.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IsTerminal};

use record::{Event, own_fields};
use serde::Deserialize;
use serde_json::Value;

use super::timeline::Timeline;
use crate::output::{inert, inert_json, painted, plain, print_bytes, times};

/// So many entries of a timeline wait for later lines about them.
const OPEN_ENTRIES: usize = 1000;
const COLUMNS: [&str; 17] = [
    "time", "run", "child", "seq", "kind", "verdict", "enforced", "reason", "host", "port", "method", "path", "rule",
    "address", "count", "sent", "received",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Timeline,
    Table,
    Json,
    Csv,
}

pub(super) struct Printer {
    format: Format,
    /// The lines come from several runs.
    is_mixed: bool,
    /// What a table shows for each chain of a daemon.
    pub names: HashMap<String, String>,
    is_terminal: bool,
    unprinted: Vec<u8>,
    timeline: Timeline,
    /// With `-n`, until it has caught up: how many lines to keep, and the last ones so far.
    tail: Option<(usize, VecDeque<Vec<u8>>)>,
}

impl Printer {
    pub(super) fn new(format: Format, is_mixed: bool, last_lines: Option<usize>) -> io::Result<Self> {
        let (is_terminal, tail) = (io::stdout().is_terminal(), last_lines.map(|most| (most, VecDeque::new())));
        let (names, unprinted, timeline) = Default::default();
        let mut printer = Self { format, is_mixed, names, is_terminal, unprinted, timeline, tail };
        match format {
            Format::Table => printer.row(["TIME (UTC)", "RUN", "SEQ", "KIND", "WHAT"]),
            Format::Csv => printer.cells(COLUMNS.into_iter().chain(["other"]).map(str::to_owned))?,
            Format::Json | Format::Timeline => {}
        }
        Ok(printer)
    }

    /// How long to wait for more lines. A timeline can fold only those that come together.
    pub(super) fn pause(&self) -> std::time::Duration {
        std::time::Duration::from_millis(if self.format == Format::Timeline { 500 } else { 50 })
    }

    /// Call it when all the lines that there are now have been given.
    pub(super) fn catch_up(&mut self) -> io::Result<()> {
        self.tail.take().into_iter().flat_map(|(_, lines)| lines).try_for_each(|line| self.line(&line))?;
        self.unprinted.extend(self.timeline.take(0).bytes());
        self.flush()
    }

    pub(super) fn line(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Some((most, lines)) = &mut self.tail {
            lines.push_back(bytes.to_vec());
            lines.drain(..lines.len().saturating_sub(*most));
            return Ok(());
        }
        let line = || serde_json::from_slice(bytes).ok().filter(Value::is_object).unwrap_or_default();
        match self.format {
            Format::Timeline => self.timeline.add(bytes),
            Format::Json if self.is_terminal => {
                self.unprinted.extend(inert_json(&String::from_utf8_lossy(bytes)).bytes().chain([b'\n']))
            }
            Format::Json => self.unprinted.extend(bytes.iter().chain(b"\n")),
            Format::Csv => {
                let line = line();
                let other = fields(&line, |key| !COLUMNS.contains(&key));
                self.cells(COLUMNS.iter().map(|key| plain(&line[key])).chain([other]))?;
            }
            Format::Table => {
                let line = line();
                let [time, run, seq, kind] = ["time", "run", "seq", "kind"].map(|key| plain(&line[key]));
                let time = time.get(if self.is_mixed { 0..19 } else { 11..23 }).unwrap_or_default().replace('T', " ");
                let run = self.names.get(&run).map_or(run, |name| inert(name));
                self.row([&time, &run, &seq, &kind, &about(&line, bytes)]);
            }
        }
        self.unprinted.extend(self.timeline.take(OPEN_ENTRIES).bytes());
        if self.unprinted.len() > 32 << 10 { self.flush() } else { Ok(()) }
    }

    fn row(&mut self, [time, run, seq, kind, what]: [&str; 5]) {
        let row = match self.is_mixed {
            true => format!("{time:<19}  {run:<12} {seq:>5} {kind:<10} {what}\n"),
            false => format!("{seq:>5} {time:<12} {kind:<10} {what}\n"),
        };
        self.unprinted.extend(row.bytes());
    }

    fn cells(&mut self, cells: impl Iterator<Item = String>) -> io::Result<()> {
        csv_row(&mut self.unprinted, cells)
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.unprinted);
        match self.format {
            Format::Table | Format::Timeline => print_bytes(&mut anstream::stdout(), &bytes),
            Format::Json | Format::Csv => print_bytes(&mut io::stdout(), &bytes),
        }
    }
}

pub(crate) fn csv_row(out: &mut Vec<u8>, cells: impl Iterator<Item = String>) -> io::Result<()> {
    // A spreadsheet takes these for the start of a formula, and some split cells at a semicolon.
    let as_text = |part: &str| {
        format!(
            "{}{part}",
            if part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']) { "'" } else { "" }
        )
    };
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(cells.map(|cell| Vec::from_iter(cell.split(';').map(as_text)).join(";")))?;
    writer.flush()
}

/// The fields that are `wanted`, each after its name.
fn fields(line: &Value, wanted: impl Fn(&str) -> bool) -> String {
    let own = own_fields(line).filter(|(key, _)| wanted(key));
    Vec::from_iter(own.map(|(key, value)| format!("{} {}", inert(key), plain(value)))).join("  ")
}

fn about(line: &Value, bytes: &[u8]) -> String {
    let text = |key: &str| plain(&line[key]);
    let with = |label: &str, key: &str| {
        Some(text(key)).filter(|value| !value.is_empty()).map(|value| format!("  {label}{value}")).unwrap_or_default()
    };
    let event = Event::deserialize(line).unwrap_or(Event::Unknown);
    let about = match (&event, event.ruling()) {
        (_, Some(ruling)) => {
            let (reason, address) = (ruling.reason.map(|it| it.word()), ruling.address.map(|it| it.to_string()));
            let why = [
                ("", reason),
                ("", ruling.detail),
                ("rule ", ruling.rule),
                ("at ", address.as_deref()),
                ("credential ", ruling.credential),
                ("by ", event.caller().and_then(|caller| caller.name())),
            ];
            let shown = |(label, value): (&str, Option<&str>)| {
                value.filter(|value| !value.is_empty()).map(|value| format!("  {label}{}", inert(value)))
            };
            format!(
                "{} {}{}{}{}",
                painted(ruling.verdict, format_args!("{:<5}", ruling.verdict)),
                inert(&event.target()),
                String::from_iter(why.into_iter().filter_map(shown)),
                times(line["count"].as_u64().unwrap_or(1)),
                if ruling.enforced { "" } else { "  (let through: dry run)" }
            )
        }
        (Event::RunStart(start), _) => {
            let (command, run, name) = (inert(&start.command.join(" ")), text("run"), with("name ", "name"));
            format!("{command}  run {run}{name}  rung {}  {}", inert(&start.rung), start.state.word())
        }
        (Event::Policy { generation, reason, policy, .. }, _) => {
            inert(&format!("generation {generation}  {reason}  {policy}"))
        }
        (Event::Close { of, sent, received, .. }, _) => {
            format!("of {of}  sent {sent}  received {received}{}{}", with("status ", "status"), with("", "error"))
        }
        (Event::Model(call), _) => {
            let counts = format!("{} in  {} out", call.input_tokens, call.output_tokens);
            let cost =
                call.cost_usd.map_or("price unknown".into(), |cost| policy::Dollars::from_number(cost).rounded());
            let estimated = if call.estimated { "  estimated" } else { "" };
            let more = with("calls ", "tool_calls") + &with("failed with ", "error_status");
            format!("of {}  {}  {counts}  {cost}{estimated}{more}", call.of, text("model"))
        }
        (Event::Push(push), _) => {
            let verdict = painted(push.verdict, format_args!("{:<5}", push.verdict));
            format!(
                "{verdict} {}{}{}",
                inert(&push.to_string()["push ".len()..]),
                with("", "reason"),
                with("", "detail")
            )
        }
        (Event::Operator(record::Operator { by, via, action, target, refused, .. }), _) => {
            let refused = refused.map(|status| format!("  refused with {status}")).unwrap_or_default();
            let count = times(line["count"].as_u64().unwrap_or(1));
            inert(&format!("{action} {target}  by {by}  via {via}{refused}{count}")) + &with("", "detail")
        }
        (Event::Checkpoint { seal }, _) => {
            format!("{} by {:.16}…", if *seal { "sealed" } else { "signed" }, text("key"))
        }
        (Event::Anchor(delivery) | Event::Delivery(delivery), _) => inert(&delivery.to_string()),
        _ if text("kind").is_empty() => format!("not a line of a record: {}", inert(&String::from_utf8_lossy(bytes))),
        _ => fields(line, |_| true),
    };
    about + &with("child ", "child")
}
