//! The ways to read one line: as a typed event, by its search keys, or as all the fields that it stores.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::chain::Link;
use crate::{Event, RunStart};

#[derive(Default)]
pub struct Line {
    /// As stored, without the newline.
    pub bytes: Vec<u8>,
}

/// A line of a record, as types.
#[derive(Debug, Deserialize)]
pub struct ParsedLine {
    pub seq: u64,
    /// RFC 3339, UTC.
    #[serde(default)]
    pub time: String,
    #[serde(default)]
    pub run: String,
    /// As stored, so it is there for an unknown event too.
    pub kind: String,
    /// The child run that it is about.
    pub child: Option<String>,
    /// How many identical refusals it stands for.
    #[serde(default = "one")]
    pub count: u64,
    /// [`Event::Unknown`] if this version does not know the kind, or the fields do not fit it.
    #[serde(skip, default = "unknown")]
    pub event: Event,
}

/// A record's `run.start` line.
pub struct FirstLine {
    pub run: String,
    pub time: String,
    pub start: RunStart,
}

/// The fields by which lines are sorted and searched. They are much cheaper to read than all of them.
#[derive(Default, Deserialize)]
pub struct LineKeys<'a> {
    pub seq: Option<u64>,
    #[serde(borrow, default)]
    pub time: Cow<'a, str>,
    #[serde(borrow, default)]
    pub kind: Cow<'a, str>,
    #[serde(borrow, default)]
    pub prev: Cow<'a, str>,
    // A kind that is not known yet may give these names to something other than text.
    #[serde(default)]
    pub child: Value,
    #[serde(default)]
    pub host: Value,
    #[serde(default)]
    pub verdict: Value,
    #[serde(default)]
    pub reason: Value,
}

fn one() -> u64 {
    1
}

fn unknown() -> Event {
    Event::Unknown
}

impl Line {
    /// `None` if it is no line of a record, which is for the verifier to report.
    pub fn parse(&self) -> Option<ParsedLine> {
        ParsedLine::of(&self.bytes)
    }

    /// Empty if the line is not a JSON object.
    pub fn fields(&self) -> Map<String, Value> {
        serde_json::from_slice(&self.bytes).unwrap_or_default()
    }

    /// What the next line has as its `prev`.
    pub fn hash(&self) -> String {
        Link::to(&self.bytes).as_str().into()
    }
}

impl ParsedLine {
    /// As [`Line::parse`].
    pub fn of(line: &[u8]) -> Option<Self> {
        let parsed = serde_json::from_slice::<Self>(line).ok()?;
        Some(Self { event: serde_json::from_slice(line).unwrap_or(Event::Unknown), ..parsed })
    }
}

impl FirstLine {
    pub fn of(line: &[u8]) -> Option<Self> {
        let ParsedLine { run, time, event: Event::RunStart(start), .. } = ParsedLine::of(line)? else { return None };
        Some(Self { run, time, start })
    }
}

impl<'a> LineKeys<'a> {
    /// Empty if `line` is no line of a record.
    pub fn of(line: &'a [u8]) -> Self {
        serde_json::from_slice(line).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::read_to_string;
    use std::path::Path;

    use serde_json::json;

    use super::*;

    /// The lines of every record below `path`: in its own file, in an archive, or in a dump of the index.
    fn lines_below(path: &Path) -> Vec<String> {
        let name = path.file_name().unwrap().to_str().unwrap();
        let text = if path.is_dir() {
            return fs::read_dir(path).unwrap().flat_map(|entry| lines_below(&entry.unwrap().path())).collect();
        } else if name == "record.jsonl" {
            fs::read_to_string(path).unwrap()
        } else if name.ends_with(".zip") {
            let mut zip = zip::ZipArchive::new(File::open(path).unwrap()).unwrap();
            let is_record = |name: &&[u8]| *name == b"record.jsonl" || name.starts_with(b"chains/");
            let places = zip.file_names_raw().filter(is_record).filter_map(|name| zip.index_for_name_raw(name));
            let places = Vec::from_iter(places);
            places.into_iter().map(|place| read_to_string(zip.by_index(place).unwrap()).unwrap()).collect()
        } else if name.ends_with(".sql") {
            let dump = fs::read_to_string(path).unwrap();
            let rows = dump.lines().skip_while(|line| !line.starts_with("COPY public.doorward_lines ")).skip(1);
            let rows = rows.take_while(|row| *row != "\\.");
            return rows.map(|row| row.rsplit('\t').next().unwrap().replace("\\\\", "\\")).collect();
        } else {
            String::new()
        };
        text.lines().map(str::to_owned).collect()
    }

    #[test]
    fn every_released_line_reads_as_a_known_event_and_writes_back_the_same() {
        let lines = lines_below(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../doorward/tests/fixtures/format-1"));
        assert!(lines.len() > 200 && lines.iter().any(|line| line.contains(r#""count":10"#)), "{}", lines.len());
        for text in lines {
            let line = Line { bytes: text.clone().into() };
            let ParsedLine { seq, time, run, child, count, event, .. } = line.parse().unwrap();
            assert_ne!(event, Event::Unknown, "{text}");
            let mut written = json!(event);
            (written["seq"], written["time"], written["run"]) = (seq.into(), time.into(), run.into());
            if let Some(child) = child {
                written["child"] = child.into();
            }
            let mut stored = line.fields();
            assert_eq!(stored.remove("count").unwrap_or(1.into()), count, "{text}");
            stored.retain(|key, _| !["prev", "key", "signature"].contains(&key.as_str()));
            assert_eq!(written, Value::Object(stored));
        }
    }

    #[test]
    fn a_counted_finding_reads_without_its_request() {
        let line = br#"{"seq":9,"action":"refused","count":3,"detector":"token","kind":"finding","place":"body"}"#;
        let line = ParsedLine::of(line).unwrap();
        assert!(matches!((line.count, &line.event), (3, Event::Finding { of: 0, .. })), "{line:?}");
    }

    #[test]
    fn a_line_of_an_unknown_kind_or_with_fields_that_do_not_fit_is_still_read() {
        let read = |fields: &str| ParsedLine::of(format!(r#"{{"seq":7,{fields}}}"#).as_bytes()).unwrap();
        assert_eq!(read(r#""kind":"notice","text":"a","more":1"#).event, Event::Notice { text: "a".into() });
        for (kind, fields) in [("notice", r#""text":[1]"#), ("omen", r#""text":"a""#)] {
            let line = read(&format!(r#""kind":"{kind}",{fields}"#));
            assert_eq!((line.seq, line.kind.as_str(), line.event), (7, kind, Event::Unknown));
        }
        assert!(ParsedLine::of(b"no JSON").is_none());
    }
}
