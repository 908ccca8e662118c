//! What outlasts a node, in SQLite or in a PostgreSQL that several nodes share. Every call may wait.

mod chains;
mod cipher;
mod nodes;
mod runs;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Mutex;

pub(super) use cipher::hash;
use cipher::{Cipher, Passphrases};
use config::{Halts, Places};
pub(super) use nodes::{Asked, Given};
use policy::UserError;
pub(super) use runs::{Deadlines, Idling, Life, Row, Terms};
use serde::Serialize;
use serde::de::DeserializeOwned;
use store::index::Index;
use store::{Database, DatabaseError, Server};

use super::LEASE;
use sandbox::lock;

/// Each takes the schema one version further. One that was released never changes.
const MIGRATIONS: &[&str] = &[include_str!("1.sql")];
const MAX_IDLE: usize = 4;

pub(super) type Stored<T> = Result<T, DatabaseError>;

pub(super) struct Store {
    backend: Backend,
    idle: Mutex<Vec<Database>>,
    cipher: Cipher,
}

enum Backend {
    /// With the lock that keeps a second daemon out.
    Embedded {
        file: PathBuf,
        _alone: File,
    },
    Shared(Box<(Server, rustls::ClientConfig)>),
}

/// What has changed since some revision.
pub(super) struct News {
    pub revision: u64,
    pub halts: Halts,
    pub rows: Vec<Row>,
    /// `rows` are all that are not over, as at the start or after the database was restored from a backup.
    pub is_all: bool,
}

impl Backend {
    fn connect(&self) -> Stored<Database> {
        let (mut database, settings) = match self {
            Self::Embedded { file, .. } => {
                (Database::sqlite(file)?, "PRAGMA journal_mode = WAL; PRAGMA busy_timeout = 10000".into())
            }
            // A node that hangs in a transaction must not hold up the others.
            Self::Shared(shared) => (
                Database::postgres(&shared.0, shared.1.clone())?,
                format!(
                    "SET statement_timeout = 10000; SET idle_in_transaction_session_timeout = {}",
                    LEASE.as_millis() / 2
                ),
            ),
        };
        database.script(&settings).map(|()| database)
    }
}

impl Store {
    pub(super) fn open(places: &Places, server: Option<(Server, rustls::ClientConfig)>) -> Result<Self, UserError> {
        let backend = match server {
            Some((mut server, tls)) => {
                server.make_impatient(LEASE);
                Backend::Shared(Box::new((server, tls)))
            }
            None => Backend::Embedded { file: places.state.join("daemon.sqlite"), _alone: be_alone(places)? },
        };
        let (passphrases, place) = match &backend {
            Backend::Embedded { file, .. } => (Passphrases::beside(&places.state)?, file.display().to_string()),
            Backend::Shared(_) => (Passphrases::of_all_nodes()?, "the database".into()),
        };
        let unusable = |error: DatabaseError| {
            UserError::new(
                format!("cannot open {place}: {error}"),
                "check that it is there, and that doorward may write to it",
            )
        };
        let mut database = backend.connect().map_err(unusable)?;
        database.migrate("doorward_daemon_schema", MIGRATIONS).map_err(unusable)?;
        let cipher = Cipher::of(&mut database, &passphrases).map_err(unusable)??;
        Ok(Self { backend, idle: vec![database].into(), cipher })
    }

    pub(super) fn is_shared(&self) -> bool {
        matches!(self.backend, Backend::Shared(_))
    }

    /// The index that the nodes share, on a connection of its own. The embedded one is `doorward log`'s.
    pub(super) fn index(&self) -> Stored<Option<Index>> {
        let Backend::Shared(shared) = &self.backend else { return Ok(None) };
        Index::on_server(&shared.0, shared.1.clone()).map(Some)
    }

    /// Tells one database from another.
    pub(super) fn identity(&self) -> String {
        self.cipher.derive("identity")[..16].into()
    }

    /// It follows from the run's id, so every push can answer with it though only its hash is stored.
    pub(super) fn token_of(&self, run: &str) -> String {
        self.cipher.derive(&format!("token {run}"))[..48].into()
    }

    fn with<T>(&self, work: impl FnOnce(&mut Database) -> Stored<T>) -> Stored<T> {
        // One that was idle while the server restarted is dead, and shows it only when it is used.
        let mut kept = std::iter::from_fn(|| lock(&self.idle).pop());
        let alive =
            kept.find_map(|mut database| (!self.is_shared() || database.script("").is_ok()).then_some(database));
        let mut database = alive.map_or_else(|| self.backend.connect(), Ok)?;
        let done = work(&mut database)?;
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE {
            idle.push(database);
        }
        Ok(done)
    }

    /// Changes take turns, so nodes hear of them in the order of their revisions.
    fn change<T>(&self, work: impl FnOnce(&mut Database) -> Stored<T>) -> Stored<T> {
        self.with(|database| database.transaction(Some("daemon"), work))
    }

    /// A secret of the fleet. `choose` is given the stored one, and returns the one to go by.
    pub(super) fn settle<T: Serialize + DeserializeOwned + Clone + PartialEq>(
        &self,
        name: &str,
        choose: impl FnOnce(Option<T>) -> T,
    ) -> Stored<T> {
        self.change(|database| {
            let stored = value(database, name)?.map(|text| self.cipher.open::<T>(name, &text)).transpose()?;
            let chosen = choose(stored.clone());
            if stored.as_ref() != Some(&chosen) {
                set_value(database, name, &self.cipher.seal(name, &chosen)?)?;
            }
            Ok(chosen)
        })
    }

    /// Returns the halts as they are afterwards, and the revision that has them.
    pub(super) fn change_halts(&self, change: impl FnOnce(&mut Halts)) -> Stored<(Halts, u64)> {
        self.change(|database| {
            let (before, mut after) = halts(database).map(|halts| (halts.clone(), halts))?;
            change(&mut after);
            if after == before {
                return Ok((after, revision(database)?));
            }
            set_value(database, "halts", &serde_json::json!(after).to_string())?;
            Ok((after, next_revision(database)?))
        })
    }

    /// `None` if nothing has changed.
    pub(super) fn news(&self, since: Option<u64>) -> Stored<Option<News>> {
        self.with(|database| {
            if Some(revision(database)?) == since {
                return Ok(None);
            }
            database.transaction(None, |database| {
                let (revision, halts) = (revision(database)?, halts(database)?);
                let since = since.filter(|since| *since <= revision);
                let rows = match since {
                    Some(since) => self.select(database, "revision > $1 ORDER BY revision", &[since.into()]),
                    None => self.select(database, "life <> 'deleted' OR seal = '' ORDER BY revision", &[]),
                }?;
                Ok(Some(News { revision, halts, rows, is_all: since.is_none() }))
            })
        })
    }
}

fn be_alone(places: &Places) -> Result<File, UserError> {
    let path = places.state.join("daemon.lock");
    let file = File::options().create(true).append(true).open(&path).map_err(|error| {
        UserError::new(format!("cannot open {}: {error}", path.display()), "check that its folder is writable")
    })?;
    file.try_lock().map(|()| file).map_err(|_| {
        UserError::new(
            format!("another daemon keeps its runs in {}", places.state.display()),
            "give each a DOORWARD_HOME of its own, or let them share a `--database`",
        )
    })
}

fn value(database: &mut Database, name: &str) -> Stored<Option<String>> {
    let rows = database.rows("SELECT value FROM doorward_fleet WHERE name = $1", &[name.into()])?;
    Ok(rows.first().map(|[value]| value.text().to_owned()))
}

fn set_value(database: &mut Database, name: &str, value: &str) -> Stored<()> {
    let statement = "INSERT INTO doorward_fleet VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
    database.execute(statement, &[name.into(), value.into()])
}

fn halts(database: &mut Database) -> Stored<Halts> {
    // Halts that cannot be read halt everything, until all is resumed.
    let read = |text: String| serde_json::from_str(&text).unwrap_or(Halts { all: true, ..Halts::default() });
    Ok(value(database, "halts")?.map(read).unwrap_or_default())
}

fn revision(database: &mut Database) -> Stored<u64> {
    let rows = database.rows("SELECT revision FROM doorward_revision", &[])?;
    rows.first().map(|[revision]| revision.number()).ok_or_else(|| DatabaseError::Damaged("it has no revision".into()))
}

fn next_revision(database: &mut Database) -> Stored<u64> {
    database.execute("UPDATE doorward_revision SET revision = revision + 1", &[])?;
    revision(database)
}
