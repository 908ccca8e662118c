//! Brings the index up to date with the files, reading only what is new.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;

use record::{Line, LineKeys, Reader, Run, Runs};

use super::{Index, labels_of, row_of};
use crate::database::ROWS_AT_ONCE;
use crate::{Cell, Database, DatabaseError};

/// How far a record has been read.
#[derive(Default)]
struct Cursor {
    lines: u64,
    bytes: u64,
    head: String,
    stamp: String,
}

/// How far a daemon has brought its ledger into the index.
pub struct Shipped {
    origin: String,
    lines: u64,
    bytes: u64,
}

impl Index {
    /// As `update`, but reads only the records of `grown` and those that the ledger has named since the last
    /// call. `shipped` is `None` at first, and after a failure. Returns how many lines were read.
    pub fn follow(
        &mut self,
        runs: &Runs,
        shipped: &mut Option<Shipped>,
        grown: &[String],
    ) -> Result<u64, DatabaseError> {
        let Some(mut so_far) = shipped.take() else {
            let (mut lines, mut bytes) = (0, 0);
            runs.read_ledger(|line| (lines, bytes) = (lines + 1, bytes + line.len() as u64 + 1))?;
            let (origin, read) = (runs.origin(), self.update(runs, false)?);
            *shipped = (lines > 0).then_some(Shipped { origin, lines, bytes });
            return Ok(read);
        };
        let (mut reader, mut rows) = (Reader::open_at(runs.ledger_file(), so_far.bytes)?, Vec::new());
        let mut ids = BTreeSet::from_iter(grown.iter().cloned());
        while let Some(line) = reader.next_line()? {
            ids.extend(line.fields().get("run").and_then(|id| Some(runs.elsewhere(id.as_str()?)?.id)));
            rows.push([
                so_far.origin.as_str().into(),
                so_far.lines.into(),
                Cell::from(&*String::from_utf8_lossy(&line.bytes)),
            ]);
            (so_far.lines, so_far.bytes) = (so_far.lines + 1, so_far.bytes + line.bytes.len() as u64 + 1);
        }
        let read = match ids.is_empty() && rows.is_empty() {
            true => 0,
            false => self.0.transaction(Some(&so_far.origin), |database| {
                // Another node may share the state folder.
                rows.iter().try_for_each(|row| {
                    database.execute("INSERT INTO doorward_ledger VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", row)
                })?;
                ids.into_iter().map(|id| update_known(database, &so_far.origin, &runs.run(id))).sum()
            })?,
        };
        *shipped = Some(so_far);
        Ok(read)
    }

    /// A private index that has none of these lines, and goes on from where this one has read to.
    pub fn continuation(&mut self) -> Result<Self, DatabaseError> {
        let mut next = Self::private()?;
        let cursors = "SELECT run, origin, lines, bytes, head, stamp FROM doorward_runs";
        next.0.insert("doorward_runs", &mut self.0.rows::<6>(cursors, &[])?)?;
        let labels = "SELECT run, child, name, value FROM doorward_labels";
        next.0.insert("doorward_labels", &mut self.0.rows::<4>(labels, &[])?)?;
        Ok(next)
    }

    /// For a private index: drops the lines that it has, and reads what these runs have gained. It leaves out the
    /// ledger, whose lock every new run needs.
    pub fn advance(&mut self, runs: &[Run]) -> Result<(), DatabaseError> {
        self.0.transaction(Some("private"), |database| {
            database.script("DELETE FROM doorward_lines")?;
            runs.iter().try_for_each(|run| update_known(database, "", run).map(drop))
        })
    }

    /// How many of these runs have changed since it read them. It sends the database nothing about them.
    pub fn outdated(&mut self, runs: &[Run]) -> Result<usize, DatabaseError> {
        let rows = self.0.rows("SELECT run, stamp FROM doorward_runs", &[])?;
        let stamps = HashMap::<_, _>::from_iter(rows.iter().map(|[run, stamp]| (run.text(), stamp.text())));
        let differs = |run: &&Run| {
            run.record().metadata().is_ok_and(|file| stamps.get(&*run.id).is_none_or(|known| *known != stamp_of(&file)))
        };
        Ok(runs.iter().filter(differs).count())
    }

    /// Removes all that came from one state folder.
    pub fn forget_origin(&mut self, origin: &str) -> Result<(), DatabaseError> {
        self.0.transaction(Some(origin), |database| {
            let runs = database.rows("SELECT run FROM doorward_runs WHERE origin = $1", &[origin.into()])?;
            runs.iter().try_for_each(|[run]| forget(database, run.text()))?;
            database.execute("DELETE FROM doorward_ledger WHERE origin = $1", &[origin.into()])
        })
    }

    /// With `afresh`, all that came from this state folder is read again. Returns how many lines were read.
    pub fn update(&mut self, runs: &Runs, afresh: bool) -> Result<u64, DatabaseError> {
        // Every state folder without a ledger has the same origin, so an empty one must forget nothing of the others.
        if matches!(self.0, Database::Postgres(_)) && !runs.ledger_file().exists() && runs.all()?.is_empty() {
            return Ok(0);
        }
        // State folders that share a database write side by side, each under a lock of its own.
        self.0.transaction(Some(&runs.origin()), |database| {
            let mut ledger = Vec::new();
            let present = runs.read_ledger(|line| ledger.push(String::from_utf8_lossy(line).into_owned()))?;
            let origin = Runs::origin_of(ledger.first().map(String::as_bytes));
            let origin = origin.as_str();
            // The embedded database serves one state folder, so there any other origin is an old one.
            let is_ours = if matches!(database, Database::Sqlite(_)) { "(origin = $1 OR TRUE)" } else { "origin = $1" };
            update_ledger(database, origin, is_ours, &ledger, afresh)?;

            let statement = format!("SELECT run, origin, lines, bytes, head, stamp FROM doorward_runs WHERE {is_ours}");
            let mut cursors = HashMap::new();
            for [run, from, lines, bytes, head, stamp] in database.rows(&statement, &[origin.into()])? {
                let cursor = Cursor::of([lines, bytes, head, stamp]);
                cursors.insert(run.text().to_owned(), Some(cursor).filter(|_| !afresh && from.text() == origin));
            }
            let mut read = 0;
            for run in &present {
                read += update_run(database, origin, run, cursors.remove(&run.id).flatten().unwrap_or_default())?;
            }
            cursors.keys().try_for_each(|gone| forget(database, gone))?;
            for table in ["doorward_lines", "doorward_labels"].iter().filter(|_| afresh) {
                database.script(&format!("DELETE FROM {table} WHERE run NOT IN (SELECT run FROM doorward_runs)"))?;
            }
            Ok(read)
        })
    }
}

impl Cursor {
    fn of([lines, bytes, head, stamp]: [Cell; 4]) -> Self {
        Self { lines: lines.number(), bytes: bytes.number(), head: head.text().into(), stamp: stamp.text().into() }
    }
}

fn update_ledger(
    database: &mut Database,
    origin: &str,
    is_ours: &str,
    ledger: &[String],
    afresh: bool,
) -> Result<(), DatabaseError> {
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

fn stamp_of(file: &std::fs::Metadata) -> String {
    format!("{} {} {}.{}", file.ino(), file.size(), file.ctime(), file.ctime_nsec())
}

/// Goes on from the run's cursor in the index, if it has one.
fn update_known(database: &mut Database, origin: &str, run: &Run) -> Result<u64, DatabaseError> {
    let known = "SELECT lines, bytes, head, stamp FROM doorward_runs WHERE run = $1";
    let cursor = database.rows(known, &[Cell::from(&*run.id)])?.pop().map(Cursor::of);
    update_run(database, origin, run, cursor.unwrap_or_default())
}

fn update_run(database: &mut Database, origin: &str, run: &Run, mut cursor: Cursor) -> Result<u64, DatabaseError> {
    let record = run.record();
    let unreadable = |error| DatabaseError::Other(format!("cannot read {}: {error}", record.display()));
    let Some(file) = record.metadata().ok().filter(std::fs::Metadata::is_file) else {
        return forget(database, &run.id).map(|()| 0);
    };
    let stamp = stamp_of(&file);
    if stamp == cursor.stamp {
        return Ok(0);
    }
    let mut reader = Reader::open_at(&record, cursor.bytes).map_err(unreadable)?;
    let mut next = reader.next_line().map_err(unreadable)?;
    // A file that changed in any other way than by growing is read again whole.
    if cursor.lines == 0 || next.as_ref().is_none_or(|next| LineKeys::of(&next.bytes).prev != cursor.head) {
        forget(database, &run.id)?;
        (cursor, reader) = (Cursor::default(), Reader::open(&record).map_err(unreadable)?);
        next = reader.next_line().map_err(unreadable)?;
    }
    let (before, mut rows, mut labels, mut last) = (cursor.lines, Vec::new(), Vec::new(), Line::default());
    while let Some(line) = next {
        let keys = LineKeys::of(&line.bytes);
        rows.push(row_of(&run.id, cursor.lines, &line.bytes, &keys));
        labels.extend(labels_of(&run.id, &line.bytes, &keys));
        if rows.len() == ROWS_AT_ONCE {
            database.insert("doorward_lines", &mut rows)?;
        }
        (cursor.lines, cursor.bytes, last) = (cursor.lines + 1, cursor.bytes + line.bytes.len() as u64 + 1, line);
        // A busy run must not keep this going for ever.
        next = if cursor.bytes < file.size() { reader.next_line().map_err(unreadable)? } else { None };
    }
    database.insert("doorward_lines", &mut rows)?;
    database.insert("doorward_labels", &mut labels)?;
    database.execute("DELETE FROM doorward_runs WHERE run = $1", &[Cell::from(&*run.id)])?;
    let (id, head, stamp) = (Cell::from(&*run.id), Cell::from(&*last.hash()), Cell::from(&*stamp));
    database.insert(
        "doorward_runs",
        &mut vec![[id, origin.into(), cursor.lines.into(), cursor.bytes.into(), head, stamp]],
    )?;
    Ok(cursor.lines - before)
}

fn forget(database: &mut Database, run: &str) -> Result<(), DatabaseError> {
    ["doorward_lines", "doorward_labels", "doorward_runs"]
        .iter()
        .try_for_each(|table| database.execute(&format!("DELETE FROM {table} WHERE run = $1"), &[run.into()]))
}
