//! Brings the index up to date with the files, reading only what is new.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use super::database::{Cell, Database};
use super::{Index, IndexError, ROWS_AT_ONCE, labels_of, row_of};
use crate::chain::Link;
use crate::{Facts, Reader, Run, Runs};

/// How far a record has been read.
#[derive(Default)]
struct Mark {
    lines: u64,
    bytes: u64,
    head: String,
    stamp: String,
}

impl Index {
    /// With `afresh`, all that came from this state folder is read again. Returns how many lines were read.
    pub fn update(&mut self, runs: &Runs, afresh: bool) -> Result<u64, IndexError> {
        // Someone who has no runs of their own only reads a shared database.
        if matches!(self.0, Database::Postgres(_)) && !runs.ledger.path.exists() && runs.all()?.is_empty() {
            return Ok(0);
        }
        self.0.transaction(true, |database| {
            let mut ledger = Vec::new();
            let present = runs.read_ledger(|line| ledger.push(String::from_utf8_lossy(line).into_owned()))?;
            let origin = ledger.first().map_or(Link::FIRST, |first| Link::to(first.as_bytes()));
            let origin = origin.as_str();
            // The embedded database serves one state folder, so there any other origin is an old one.
            let is_ours = if matches!(database, Database::Sqlite(_)) { "(origin = $1 OR TRUE)" } else { "origin = $1" };
            update_ledger(database, origin, is_ours, &ledger, afresh)?;

            let statement = format!("SELECT run, origin, lines, bytes, head, stamp FROM doorward_runs WHERE {is_ours}");
            let mut marks = HashMap::new();
            for [run, from, lines, bytes, head, stamp] in database.rows(&statement, &[origin.into()])? {
                let (head, stamp) = (head.text().into(), stamp.text().into());
                let mark = Mark { lines: lines.number(), bytes: bytes.number(), head, stamp };
                marks.insert(run.text().to_owned(), Some(mark).filter(|_| !afresh && from.text() == origin));
            }
            let mut read = 0;
            for run in &present {
                read += update_run(database, origin, run, marks.remove(&run.id).flatten().unwrap_or_default())?;
            }
            marks.keys().try_for_each(|gone| forget(database, gone))?;
            for table in ["doorward_lines", "doorward_labels"].iter().filter(|_| afresh) {
                database.script(&format!("DELETE FROM {table} WHERE run NOT IN (SELECT run FROM doorward_runs)"))?;
            }
            Ok(read)
        })
    }
}

fn update_ledger(
    database: &mut Database,
    origin: &str,
    is_ours: &str,
    ledger: &[String],
    afresh: bool,
) -> Result<(), IndexError> {
    let last = "SELECT seq, line FROM doorward_ledger WHERE origin = $1 ORDER BY seq DESC LIMIT 1";
    let known = match database.rows(last, &[origin.into()])?.first() {
        Some([seq, line]) if !afresh && ledger.get(seq.number() as usize).is_some_and(|same| same == line.text()) => {
            seq.number() as usize + 1
        }
        _ => database.execute(&format!("DELETE FROM doorward_ledger WHERE {is_ours}"), &[origin.into()]).map(|()| 0)?,
    };
    let rows =
        ledger.iter().zip(0u64..).skip(known).map(|(line, seq)| [origin.into(), seq.into(), Cell::from(&**line)]);
    database.insert("doorward_ledger", &mut rows.collect())
}

fn update_run(database: &mut Database, origin: &str, run: &Run, mut mark: Mark) -> Result<u64, IndexError> {
    let record = run.record();
    let unreadable = |error| IndexError::Other(format!("cannot read {}: {error}", record.display()));
    let Some(file) = record.metadata().ok().filter(std::fs::Metadata::is_file) else {
        return forget(database, &run.id).map(|()| 0);
    };
    let stamp = format!("{} {} {}.{}", file.ino(), file.size(), file.ctime(), file.ctime_nsec());
    if stamp == mark.stamp {
        return Ok(0);
    }
    let mut reader = Reader::open_at(&record, mark.bytes).map_err(unreadable)?;
    let mut next = reader.next_line().map_err(unreadable)?;
    // A file that changed in any other way than by growing is read again whole.
    if mark.lines == 0 || next.as_ref().is_none_or(|next| Facts::of(&next.bytes).prev != mark.head) {
        forget(database, &run.id)?;
        (mark, reader) = (Mark::default(), Reader::open(&record).map_err(unreadable)?);
        next = reader.next_line().map_err(unreadable)?;
    }
    let (before, mut rows, mut labels, mut last) = (mark.lines, Vec::new(), Vec::new(), Vec::new());
    while let Some(line) = next {
        let facts = Facts::of(&line.bytes);
        rows.push(row_of(&run.id, mark.lines, &line.bytes, &facts));
        labels.extend(labels_of(&run.id, &line.bytes, &facts));
        if rows.len() == ROWS_AT_ONCE {
            database.insert("doorward_lines", &mut rows)?;
        }
        (mark.lines, mark.bytes, last) = (mark.lines + 1, mark.bytes + line.bytes.len() as u64 + 1, line.bytes);
        // A busy run must not keep this going for ever.
        next = if mark.bytes < file.size() { reader.next_line().map_err(unreadable)? } else { None };
    }
    database.insert("doorward_lines", &mut rows)?;
    database.insert("doorward_labels", &mut labels)?;
    database.execute("DELETE FROM doorward_runs WHERE run = $1", &[Cell::from(&*run.id)])?;
    let (id, head, stamp) = (Cell::from(&*run.id), Link::to(&last).as_str().into(), Cell::from(&*stamp));
    database
        .insert("doorward_runs", &mut vec![[id, origin.into(), mark.lines.into(), mark.bytes.into(), head, stamp]])?;
    Ok(mark.lines - before)
}

fn forget(database: &mut Database, run: &str) -> Result<(), IndexError> {
    ["doorward_lines", "doorward_labels", "doorward_runs"]
        .iter()
        .try_for_each(|table| database.execute(&format!("DELETE FROM {table} WHERE run = $1"), &[run.into()]))
}
