//! Opens the database, and keeps connections to it.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Mutex;

use config::{Halts, Places};
use policy::UserError;
use sandbox::lock;

use store::index::Index;
use store::{Database, DatabaseError, Server};

use super::cipher::{Cipher, Passphrases};
use super::fleet::{ScopedHalts, Stored, halts, next_revision, revision, scoped_halts, set_value};
use crate::timing::LEASE;

/// Each takes the schema one version further. One that was released never changes.
const MIGRATIONS: &[&str] = &[include_str!("1.sql"), include_str!("2.sql")];
const MAX_IDLE: usize = 8;

pub(crate) struct Store {
    pub pool: Pool,
    pub(super) cipher: Cipher,
    /// Keeps a second daemon from the embedded database.
    _lock: Option<File>,
}

/// The database without its key, which is all that a command needs.
pub(crate) struct Pool {
    backend: Backend,
    idle: Mutex<Vec<Database>>,
}

enum Backend {
    Embedded { file: PathBuf, index: PathBuf },
    Shared(Box<(Server, rustls::ClientConfig)>),
}

impl Backend {
    fn connect(&self) -> Stored<Database> {
        let (mut database, settings) = match self {
            // Each connection would fill a cache of 2 MB, which a write by any other outdates.
            Self::Embedded { file, .. } => (
                Database::sqlite(file)?,
                "PRAGMA journal_mode = WAL; PRAGMA busy_timeout = 10000; PRAGMA cache_size = -256".into(),
            ),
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

impl Pool {
    /// Brings its tables up to date.
    pub(crate) fn open(places: &Places, server: Option<(Server, rustls::ClientConfig)>) -> Result<Self, UserError> {
        let backend = match server {
            Some((mut server, tls)) => {
                server.set_timeouts(LEASE);
                Backend::Shared(Box::new((server, tls)))
            }
            None => Backend::Embedded { file: places.state.join("daemon.sqlite"), index: Index::file(&places.state) },
        };
        let pool = Self { backend, idle: Mutex::default() };
        let migrated = pool.with(|database| {
            database.migrate("doorward_daemon_schema", MIGRATIONS)?;
            if pool.is_shared() { database.make_budget_tables() } else { Ok(()) }
        });
        migrated.map_err(|error| pool.unusable(&error)).map(|()| pool)
    }

    fn unusable(&self, error: &DatabaseError) -> UserError {
        let place = match &self.backend {
            Backend::Embedded { file, .. } => file.display().to_string(),
            Backend::Shared(_) => "the database".into(),
        };
        UserError::new(
            format!("cannot open {place}: {error}"),
            "check that it is there, and that doorward may write to it",
        )
    }

    fn is_shared(&self) -> bool {
        matches!(self.backend, Backend::Shared(_))
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Database) -> Stored<T>) -> Stored<T> {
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
    pub(super) fn change<T>(&self, work: impl FnOnce(&mut Database) -> Stored<T>) -> Stored<T> {
        self.with(|database| database.transaction(Some("daemon"), work))
    }
}

impl Store {
    pub(crate) fn open(places: &Places, server: Option<(Server, rustls::ClientConfig)>) -> Result<Self, UserError> {
        let (_lock, passphrases) = match server {
            Some(_) => (None, Passphrases::of_all_nodes()?),
            None => (Some(lock_state_folder(places)?), Passphrases::beside(&places.state)?),
        };
        let pool = Pool::open(places, server)?;
        let cipher =
            pool.with(|database| Cipher::of(database, &passphrases)).map_err(|error| pool.unusable(&error))??;
        Ok(Self { pool, cipher, _lock })
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.pool.is_shared()
    }

    /// On a connection of its own. The embedded one is `doorward log`'s, and only as new as its last update.
    pub(crate) fn index(&self) -> Stored<Index> {
        match &self.pool.backend {
            Backend::Shared(shared) => Index::on_server(&shared.0, shared.1.clone()),
            Backend::Embedded { index, .. } => Index::embedded(index, |tries| {
                std::thread::sleep(LEASE / 100);
                tries < 200
            }),
        }
    }

    /// Tells one database from another.
    pub(crate) fn identity(&self) -> String {
        self.cipher.derive("identity")[..16].into()
    }

    /// It follows from the run's id and from how often it was replaced, so every push can answer with it though only
    /// its hash is stored.
    pub(crate) fn token_of(&self, run: &str, rotations: u64) -> String {
        let serial = if rotations == 0 { String::new() } else { format!(" {rotations}") };
        self.cipher.derive(&format!("token {run}{serial}"))[..48].into()
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Database) -> Stored<T>) -> Stored<T> {
        self.pool.with(work)
    }

    pub(super) fn change<T>(&self, work: impl FnOnce(&mut Database) -> Stored<T>) -> Stored<T> {
        self.pool.change(work)
    }

    pub(crate) fn scoped_halts(&self) -> Stored<ScopedHalts> {
        self.with(scoped_halts)
    }

    /// Returns them as they were before, and the revision that has the change if there is one.
    pub(crate) fn change_scoped_halts(
        &self,
        change: impl FnOnce(&mut ScopedHalts),
    ) -> Stored<(ScopedHalts, Option<u64>)> {
        self.change(|database| {
            let (before, mut after) = scoped_halts(database).map(|halts| (halts.clone(), halts))?;
            change(&mut after);
            after.retain(|(_, halts)| *halts != Halts::default());
            if after == before {
                return Ok((before, None));
            }
            set_value(database, "scoped halts", &serde_json::json!(after).to_string())?;
            Ok((before, Some(next_revision(database)?)))
        })
    }

    /// Returns the halts as they are afterwards, and the revision that has them.
    pub(crate) fn change_halts(&self, change: impl FnOnce(&mut Halts)) -> Stored<(Halts, u64)> {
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
}

fn lock_state_folder(places: &Places) -> Result<File, UserError> {
    let path = places.state.join("daemon.lock");
    let file = File::options().create(true).append(true).open(&path).map_err(UserError::cannot(
        "open",
        &path,
        "check that its folder is writable",
    ))?;
    file.try_lock().map(|()| file).map_err(|_| {
        UserError::new(
            format!("another daemon keeps its runs in {}", places.state.display()),
            "give each a DOORWARD_HOME of its own, or let them share a `--database`",
        )
    })
}
