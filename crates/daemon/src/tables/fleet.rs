//! The values that hold for all runs and nodes: the halts, the keys, and the revision that counts every change.

use std::collections::BTreeMap;

use config::Halts;
use store::{Database, DatabaseError};

pub(crate) type Stored<T> = Result<T, DatabaseError>;

pub(crate) type Labels = BTreeMap<String, String>;

/// The halts that tokens with labels have set, by those labels.
pub(crate) type ScopedHalts = Vec<(Labels, Halts)>;

pub(super) fn value(database: &mut Database, name: &str) -> Stored<Option<String>> {
    let rows = database.rows("SELECT value FROM doorward_fleet WHERE name = $1", &[name.into()])?;
    Ok(rows.first().map(|[value]| value.text().to_owned()))
}

pub(super) fn set_value(database: &mut Database, name: &str, value: &str) -> Stored<()> {
    let statement = "INSERT INTO doorward_fleet VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
    database.execute(statement, &[name.into(), value.into()])
}

pub(super) fn halts(database: &mut Database) -> Stored<Halts> {
    // Halts that cannot be read halt everything, until all is resumed.
    let read = |text: String| serde_json::from_str(&text).unwrap_or(Halts { all: true, ..Halts::default() });
    Ok(value(database, "halts")?.map(read).unwrap_or_default())
}

pub(super) fn scoped_halts(database: &mut Database) -> Stored<ScopedHalts> {
    let everything = || vec![(Labels::new(), Halts { all: true, ..Halts::default() })];
    let read = |text: String| serde_json::from_str(&text).unwrap_or_else(|_| everything());
    Ok(value(database, "scoped halts")?.map(read).unwrap_or_default())
}

/// A number that only grows, whatever rows are removed.
pub(super) fn counter(database: &mut Database, name: &str) -> Stored<u64> {
    let damaged = |_| DatabaseError::Damaged(format!("`{name}` is no number"));
    value(database, name)?.map_or(Ok(0), |text| text.parse().map_err(damaged))
}

pub(super) fn revision(database: &mut Database) -> Stored<u64> {
    let rows = database.rows("SELECT revision FROM doorward_revision", &[])?;
    rows.first().map(|[revision]| revision.number()).ok_or_else(|| DatabaseError::Damaged("it has no revision".into()))
}

pub(super) fn next_revision(database: &mut Database) -> Stored<u64> {
    database.execute("UPDATE doorward_revision SET revision = revision + 1", &[])?;
    revision(database)
}
