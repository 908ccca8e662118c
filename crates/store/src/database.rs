//! SQLite and PostgreSQL behind the same few calls. Statements number their values `$1`, `$2` and so on.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use postgres::config::{Host, SslMode};
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{ToSql, Type};
use rusqlite::ErrorCode;
use rusqlite::types::ValueRef;

pub(crate) const ROWS_AT_ONCE: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("another process holds its lock")]
    Locked,
    #[error("{0}")]
    Other(String),
}

impl From<rusqlite::Error> for DatabaseError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => Self::Damaged(error.to_string()),
            Some(ErrorCode::DatabaseBusy) => Self::Locked,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<postgres::Error> for DatabaseError {
    fn from(error: postgres::Error) -> Self {
        let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
        Self::Other(format!("{error}{cause}"))
    }
}

impl From<std::io::Error> for DatabaseError {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<record::FindError> for DatabaseError {
    fn from(error: record::FindError) -> Self {
        Self::Other(error.to_string())
    }
}

/// No column is ever null: what a line does not have is empty text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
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
    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn number(&self) -> u64 {
        if let Self::Number(number) = self { u64::try_from(*number).unwrap_or(0) } else { 0 }
    }
}

/// Is called while another process holds SQLite's lock, with the number of calls before. Returns whether to try again.
pub type WhenLocked = fn(i32) -> bool;

pub enum Database {
    Sqlite(rusqlite::Connection),
    Postgres(Box<postgres::Client>),
}

/// A PostgreSQL server, as a URL names it.
pub struct Server {
    config: postgres::Config,
    /// The URL's `sslrootcert`.
    pub authority: Option<String>,
}

/// It never quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error("it does not begin with `postgresql://`")]
    Scheme,
    #[error("it does not read as one, or has an option that the driver does not know")]
    Syntax,
    #[error("its `sslmode` is none of `verify-full`, `require`, `prefer` and `disable`")]
    SslMode,
}

impl Server {
    pub fn parse(url: &str) -> Result<Self, UrlError> {
        let (place, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !["postgres://", "postgresql://"].iter().any(|scheme| place.starts_with(scheme)) {
            return Err(UrlError::Scheme);
        }
        // The driver knows neither of these as libpq does.
        let (tls, others): (Vec<_>, Vec<_>) =
            query.split('&').partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let given = |key: &str| tls.iter().rev().find_map(|pair| pair.strip_prefix(key));
        let mut config: postgres::Config =
            (format!("{place}?{}", others.join("&")).parse()).map_err(|_| UrlError::Syntax)?;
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
            Some(_) => return Err(UrlError::SslMode),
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

    /// For a daemon: a server that has fallen silent must count as gone soon.
    pub fn set_timeouts(&mut self, timeout: Duration) {
        self.config.connect_timeout(timeout).tcp_user_timeout(timeout);
        self.config.keepalives_idle(timeout).keepalives_interval(Duration::from_secs(1)).keepalives_retries(3);
    }

    pub fn set_password(&mut self, password: &[u8]) {
        self.config.password(password);
    }
}

impl Database {
    pub fn sqlite(path: &Path) -> Result<Self, DatabaseError> {
        Self::sqlite_with(path, None)
    }

    pub(crate) fn sqlite_with(path: &Path, wait: Option<WhenLocked>) -> Result<Self, DatabaseError> {
        create_private(path)?;
        let connection = rusqlite::Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(600))?;
        let mut database = Self::Sqlite(connection);
        wait.map_or(Ok(()), |wait| database.when_locked(wait))?;
        // So that pruning gives the room back. It can be set only before the first table.
        if database.rows("PRAGMA page_count", &[])? == [[Cell::Number(0)]] {
            database.script("PRAGMA auto_vacuum = FULL")?;
        }
        Ok(database)
    }

    /// It has no name, and is gone once it is dropped.
    pub(crate) fn temporary() -> Result<Self, DatabaseError> {
        Ok(Self::Sqlite(rusqlite::Connection::open("")?))
    }

    pub(crate) fn when_locked(&mut self, wait: WhenLocked) -> Result<(), DatabaseError> {
        if let Self::Sqlite(connection) = self { Ok(connection.busy_handler(Some(wait))?) } else { Ok(()) }
    }

    pub fn postgres(server: &Server, tls: rustls::ClientConfig) -> Result<Self, DatabaseError> {
        Ok(Self::Postgres(server.config.connect(tokio_postgres_rustls::MakeRustlsConnect::new(tls))?.into()))
    }

    pub fn script(&mut self, statements: &str) -> Result<(), DatabaseError> {
        match self {
            Self::Sqlite(connection) => Ok(connection.execute_batch(statements)?),
            Self::Postgres(client) => Ok(client.batch_execute(statements)?),
        }
    }

    /// Gives `each` the rows as they come.
    pub(crate) fn query(
        &mut self,
        statement: &str,
        values: &[Cell],
        mut each: impl FnMut(Vec<Cell>) -> Result<(), DatabaseError>,
    ) -> Result<(), DatabaseError> {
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
                        _ => Err(DatabaseError::Damaged("a column holds neither text nor a number".into())),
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

    pub fn rows<const N: usize>(&mut self, statement: &str, values: &[Cell]) -> Result<Vec<[Cell; N]>, DatabaseError> {
        let mut rows = Vec::new();
        self.query(statement, values, |row| {
            rows.extend(<[Cell; N]>::try_from(row));
            Ok(())
        })?;
        Ok(rows)
    }

    pub fn execute(&mut self, statement: &str, values: &[Cell]) -> Result<(), DatabaseError> {
        self.query(statement, values, |_| Ok(()))
    }

    /// Takes the rows away as it inserts them.
    pub(crate) fn insert<const N: usize>(
        &mut self,
        table: &str,
        rows: &mut Vec<[Cell; N]>,
    ) -> Result<(), DatabaseError> {
        self.insert_with(table, rows, "")
    }

    /// The same, with a `clause` on conflicts.
    pub fn insert_with<const N: usize>(
        &mut self,
        table: &str,
        rows: &mut Vec<[Cell; N]>,
        clause: &str,
    ) -> Result<(), DatabaseError> {
        for some in rows.chunks(ROWS_AT_ONCE) {
            let row =
                |row| format!("({})", Vec::from_iter((1..=N).map(|cell| format!("${}", row * N + cell))).join(","));
            let values = Vec::from_iter((0..some.len()).map(row)).join(",");
            let statement = format!("INSERT INTO {table} VALUES {values} {clause}");
            self.execute(&statement, some.as_flattened())?;
        }
        rows.clear();
        Ok(())
    }

    /// How many of `migrations` the schema has had. `table` holds its versions.
    pub(crate) fn version(&mut self, table: &str, migrations: &[&str]) -> Result<usize, DatabaseError> {
        let rows = self.rows(&format!("SELECT version FROM {table} ORDER BY version DESC LIMIT 1"), &[])?;
        match rows.first().map_or(0, |[version]| version.number()) as usize {
            version if version > migrations.len() => Err(DatabaseError::Other(format!(
                "its schema has version {version}, and this doorward knows only {}: upgrade doorward",
                migrations.len()
            ))),
            version => Ok(version),
        }
    }

    /// Takes the schema to the last of `migrations`.
    pub fn migrate(&mut self, table: &str, migrations: &[&str]) -> Result<(), DatabaseError> {
        let version = |database: &mut Self| database.version(table, migrations);
        // Someone who may only read must be able to open one that is current.
        if version(self).ok() == Some(migrations.len()) {
            return Ok(());
        }
        self.transaction(Some("schema"), |database| {
            database.script(&format!("CREATE TABLE IF NOT EXISTS {table} (version BIGINT PRIMARY KEY)"))?;
            for (migration, version) in migrations.iter().zip(1u64..).skip(version(database)?) {
                database.script(migration)?;
                database.execute(&format!("INSERT INTO {table} VALUES ($1)"), &[version.into()])?;
            }
            Ok(())
        })
    }

    /// All or nothing. One that writes names a `lock`, and waits for any other that holds it. A reader sees
    /// one moment.
    pub fn transaction<T>(
        &mut self,
        lock: Option<&str>,
        work: impl FnOnce(&mut Self) -> Result<T, DatabaseError>,
    ) -> Result<T, DatabaseError> {
        self.script(&match (&self, lock) {
            (Self::Sqlite(_), Some(_)) => "BEGIN IMMEDIATE".into(),
            (Self::Sqlite(_), None) => "BEGIN".into(),
            (Self::Postgres(_), Some(lock)) => {
                format!("BEGIN; SELECT pg_advisory_xact_lock(hashtext('doorward {lock}'))")
            }
            (Self::Postgres(_), None) => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY".into(),
        })?;
        let done = work(self).and_then(|done| self.script("COMMIT").map(|()| done));
        // The first error is the one to tell.
        done.inspect_err(|_| drop(self.script("ROLLBACK")))
    }
}

/// SQLite would make it readable by all. A file that exists is not opened: closing it would drop the locks of all this
/// process's connections, and another process would then take the database for unused, and remove its write-ahead log.
fn create_private(path: &Path) -> std::io::Result<()> {
    // No connection comes about while the new file is open.
    static CREATING: Mutex<()> = Mutex::new(());
    let _turn = CREATING.lock();
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
