//! A searchable copy of the records, in SQLite or PostgreSQL. The files are the truth: the index is
//! brought up to date from them when it is asked, and no run waits for it.

mod check;
mod search;
mod update;

pub use search::{Filter, Progress};
pub use update::Shipped;

use std::path::{Path, PathBuf};

use record::LineKeys;

use crate::{Cell, Database, DatabaseError, Server, WhenLocked};

/// Each takes the schema one version further. One that was released never changes.
const MIGRATIONS: &[&str] = &[include_str!("1.sql")];
const VERSIONS: &str = "doorward_schema";
/// PostgreSQL cannot index much longer text, and no real value is longer.
const MAX_KEY: usize = 1024;

pub struct Index(Database);

impl Index {
    /// The file of the embedded database.
    pub fn file(state: &Path) -> PathBuf {
        state.join("index.sqlite")
    }

    pub fn embedded(file: &Path, wait: WhenLocked) -> Result<Self, DatabaseError> {
        Self::migrated(Database::sqlite_with(file, Some(wait))?)
    }

    pub fn when_locked(&mut self, wait: WhenLocked) -> Result<(), DatabaseError> {
        self.0.when_locked(wait)
    }

    /// An empty one for this process alone, so that no other ever waits for it.
    pub fn private() -> Result<Self, DatabaseError> {
        Self::migrated(Database::temporary()?)
    }

    /// Makes its tables if need be.
    pub fn on_server(server: &Server, tls: rustls::ClientConfig) -> Result<Self, DatabaseError> {
        Self::migrated(Database::postgres(server, tls)?)
    }

    /// Writes nothing. `None` if the database has no index of this version.
    pub fn found_on_server(server: &Server, tls: rustls::ClientConfig) -> Result<Option<Self>, DatabaseError> {
        let mut database = Database::postgres(server, tls)?;
        let tables = database.rows::<1>(&format!("SELECT '' WHERE to_regclass('{VERSIONS}') IS NOT NULL"), &[])?;
        let is_current = !tables.is_empty() && database.version(VERSIONS, MIGRATIONS)? == MIGRATIONS.len();
        Ok(is_current.then_some(Self(database)))
    }

    fn migrated(mut database: Database) -> Result<Self, DatabaseError> {
        database.migrate(VERSIONS, MIGRATIONS)?;
        Ok(Self(database))
    }
}

/// A line's row in `doorward_lines`.
fn row_of(run: &str, seq: u64, line: &[u8], keys: &LineKeys<'_>) -> [Cell; 10] {
    let key = |text: &str| Cell::from(&text[..text.floor_char_boundary(MAX_KEY)]);
    let [child, host, verdict, reason] =
        [&keys.child, &keys.host, &keys.verdict, &keys.reason].map(|value| key(value.as_str().unwrap_or_default()));
    let line = Cell::from(&*String::from_utf8_lossy(line));
    [run.into(), seq.into(), key(&keys.time), key(&keys.kind), child, host, verdict, reason, key(&keys.prev), line]
}

/// A line's rows in `doorward_labels`.
fn labels_of(run: &str, line: &[u8], keys: &LineKeys<'_>) -> Vec<[Cell; 4]> {
    if !matches!(&*keys.kind, "run.start" | "child.start" | "labels") {
        return Vec::new();
    }
    let (line, child): (serde_json::Value, _) =
        (serde_json::from_slice(line).unwrap_or_default(), keys.child.as_str().unwrap_or_default());
    let labels = line["labels"].as_object().into_iter().flatten();
    labels.map(|(name, value)| [run, child, name, &record::plain(value)].map(Cell::from)).collect()
}
