//! SQLite and PostgreSQL behind the same few calls. Statements number their values `$1`, `$2` and so on.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use postgres::config::{Host, SslMode};
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{ToSql, Type};
use rusqlite::ErrorCode;
use rusqlite::types::ValueRef;

#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("{0}")]
    Other(String),
}

impl From<rusqlite::Error> for IndexError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => Self::Damaged(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<postgres::Error> for IndexError {
    fn from(error: postgres::Error) -> Self {
        let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
        Self::Other(format!("{error}{cause}"))
    }
}

impl From<std::io::Error> for IndexError {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<crate::FindError> for IndexError {
    fn from(error: crate::FindError) -> Self {
        Self::Other(error.to_string())
    }
}

/// No column is ever null: what a line does not have is empty text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cell {
    Text(String),
    Number(i64),
}

impl From<&str> for Cell {
    /// PostgreSQL's text holds no zero byte.
    fn from(text: &str) -> Self {
        Self::Text(text.replace('\0', "\u{fffd}"))
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::Number(number.try_into().unwrap_or(i64::MAX))
    }
}

impl Cell {
    pub(super) fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub(super) fn number(&self) -> u64 {
        if let Self::Number(number) = self { u64::try_from(*number).unwrap_or(0) } else { 0 }
    }
}

pub(super) enum Database {
    Sqlite(rusqlite::Connection),
    Postgres(Box<postgres::Client>),
}

/// A PostgreSQL server, as a URL names it.
pub struct Server {
    config: postgres::Config,
    /// The URL's `sslrootcert`.
    pub authority: Option<String>,
}

impl Server {
    /// The error never quotes the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (place, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !["postgres://", "postgresql://"].iter().any(|scheme| place.starts_with(scheme)) {
            return Err("it does not begin with `postgresql://`".into());
        }
        // The driver knows neither of these as libpq does.
        let (tls, others): (Vec<_>, Vec<_>) =
            query.split('&').partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let given = |key: &str| tls.iter().rev().find_map(|pair| pair.strip_prefix(key));
        let mut config: postgres::Config = (format!("{place}?{}", others.join("&")).parse())
            .map_err(|_| "it does not read as one, or has an option that the driver does not know")?;
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => policy::Host::parse(name).is_ok_and(|host| host.is_loopback()),
            Host::Unix(_) => true,
        };
        let is_local =
            config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(|at| at.is_loopback());
        config.ssl_mode(match given("sslmode=") {
            None if is_local && given("sslrootcert=").is_none() => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some("prefer") => SslMode::Prefer,
            Some("disable") => SslMode::Disable,
            Some(_) => return Err("its `sslmode` is none of `verify-full`, `require`, `prefer` and `disable`".into()),
        });
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(10));
        }
        let authority = given("sslrootcert=").filter(|file| *file != "system");
        let authority =
            authority.map(|file| percent_encoding::percent_decode_str(file).decode_utf8_lossy().into_owned());
        Ok(Self { config, authority })
    }

    pub fn has_password(&self) -> bool {
        self.config.get_password().is_some()
    }

    pub fn set_password(&mut self, password: &[u8]) {
        self.config.password(password);
    }
}

impl Database {
    pub(super) fn sqlite(path: &Path) -> Result<Self, IndexError> {
        // SQLite would make it readable by all.
        File::options().append(true).create(true).mode(0o600).open(path)?;
        let connection = rusqlite::Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(600))?;
        let mut database = Self::Sqlite(connection);
        // So that pruning gives the room back. It can be set only before the first table.
        if database.rows("PRAGMA page_count", &[])? == [[Cell::Number(0)]] {
            database.script("PRAGMA auto_vacuum = FULL")?;
        }
        Ok(database)
    }

    pub(super) fn postgres(server: &Server, tls: rustls::ClientConfig) -> Result<Self, IndexError> {
        Ok(Self::Postgres(server.config.connect(tokio_postgres_rustls::MakeRustlsConnect::new(tls))?.into()))
    }

    pub(super) fn script(&mut self, statements: &str) -> Result<(), IndexError> {
        match self {
            Self::Sqlite(connection) => Ok(connection.execute_batch(statements)?),
            Self::Postgres(client) => Ok(client.batch_execute(statements)?),
        }
    }

    /// Gives `each` the rows as they come.
    pub(super) fn query(
        &mut self,
        statement: &str,
        values: &[Cell],
        mut each: impl FnMut(Vec<Cell>) -> Result<(), IndexError>,
    ) -> Result<(), IndexError> {
        match self {
            Self::Sqlite(connection) => {
                // To SQLite `$1` is a name, and `?1` a number.
                let mut statement = connection.prepare_cached(&statement.replace('$', "?"))?;
                let values = values.iter().map(|cell| match cell {
                    Cell::Text(text) => text as &dyn rusqlite::ToSql,
                    Cell::Number(number) => number,
                });
                let (width, mut rows) =
                    (statement.column_count(), statement.query(rusqlite::params_from_iter(values))?);
                while let Some(row) = rows.next()? {
                    let cell = |column| match row.get_ref(column)? {
                        ValueRef::Integer(number) => Ok(Cell::Number(number)),
                        ValueRef::Text(text) => Ok(Cell::Text(String::from_utf8_lossy(text).into_owned())),
                        _ => Err(IndexError::Damaged("a column holds neither text nor a number".into())),
                    };
                    each((0..width).map(cell).collect::<Result<_, _>>()?)?;
                }
            }
            Self::Postgres(client) => {
                let values = values.iter().map(|cell| match cell {
                    Cell::Text(text) => text as &dyn ToSql,
                    Cell::Number(number) => number,
                });
                let mut rows = client.query_raw(statement, values)?;
                while let Some(row) = rows.next()? {
                    let cell = |(place, column): (usize, &postgres::Column)| match *column.type_() {
                        Type::INT8 => row.try_get(place).map(Cell::Number),
                        _ => row.try_get(place).map(Cell::Text),
                    };
                    each(row.columns().iter().enumerate().map(cell).collect::<Result<_, _>>()?)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn rows<const N: usize>(
        &mut self,
        statement: &str,
        values: &[Cell],
    ) -> Result<Vec<[Cell; N]>, IndexError> {
        let mut rows = Vec::new();
        self.query(statement, values, |row| {
            rows.extend(<[Cell; N]>::try_from(row));
            Ok(())
        })?;
        Ok(rows)
    }

    pub(super) fn execute(&mut self, statement: &str, values: &[Cell]) -> Result<(), IndexError> {
        self.query(statement, values, |_| Ok(()))
    }

    /// Takes the rows away as it inserts them.
    pub(super) fn insert<const N: usize>(&mut self, table: &str, rows: &mut Vec<[Cell; N]>) -> Result<(), IndexError> {
        for some in rows.chunks(super::ROWS_AT_ONCE) {
            let row =
                |row| format!("({})", Vec::from_iter((1..=N).map(|cell| format!("${}", row * N + cell))).join(","));
            let statement =
                format!("INSERT INTO {table} VALUES {}", Vec::from_iter((0..some.len()).map(row)).join(","));
            self.execute(&statement, some.as_flattened())?;
        }
        rows.clear();
        Ok(())
    }

    /// All or nothing. One that `writes` waits for any other that does; a reader sees one moment.
    pub(super) fn transaction<T>(
        &mut self,
        writes: bool,
        work: impl FnOnce(&mut Self) -> Result<T, IndexError>,
    ) -> Result<T, IndexError> {
        self.script(match (&self, writes) {
            (Self::Sqlite(_), true) => "BEGIN IMMEDIATE",
            (Self::Sqlite(_), false) => "BEGIN",
            (Self::Postgres(_), true) => "BEGIN; SELECT pg_advisory_xact_lock(hashtext('doorward index'))",
            (Self::Postgres(_), false) => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        })?;
        let done = work(self).and_then(|done| self.script("COMMIT").map(|()| done));
        // The first error is the one to tell.
        done.inspect_err(|_| drop(self.script("ROLLBACK")))
    }
}
