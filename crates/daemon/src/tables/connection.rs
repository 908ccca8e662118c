//! Opens the database, and keeps connections to it.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Mutex;

use config::{Halts, Places};
use policy::UserError;
use sandbox::lock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use store::index::Index;
use store::{Database, DatabaseError, Server};

use super::cipher::{Cipher, Passphrases};
use super::fleet::{Stored, halts, next_revision, revision, set_value, value};
use crate::timing::LEASE;

/// Each takes the schema one version further. One that was released never changes.
const MIGRATIONS: &[&str] = &[include_str!("1.sql")];
const MAX_IDLE: usize = 4;

pub(crate) struct Store {
    backend: Backend,
    idle: Mutex<Vec<Database>>,
    pub(super) cipher: Cipher,
}

enum Backend {
    /// With the lock that keeps a second daemon out.
    Embedded {
        file: PathBuf,
        _lock: File,
    },
    Shared(Box<(Server, rustls::ClientConfig)>),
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
    pub(crate) fn open(places: &Places, server: Option<(Server, rustls::ClientConfig)>) -> Result<Self, UserError> {
        let backend = match server {
            Some((mut server, tls)) => {
                server.set_timeouts(LEASE);
                Backend::Shared(Box::new((server, tls)))
            }
            None => Backend::Embedded { file: places.state.join("daemon.sqlite"), _lock: lock_state_folder(places)? },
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
        if matches!(backend, Backend::Shared(_)) {
            database.make_budget_tables().map_err(unusable)?;
        }
        let cipher = Cipher::of(&mut database, &passphrases).map_err(unusable)??;
        Ok(Self { backend, idle: vec![database].into(), cipher })
    }

    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.backend, Backend::Shared(_))
    }

    /// The index that the nodes share, on a connection of its own. The embedded one is `doorward log`'s.
    pub(crate) fn index(&self) -> Stored<Option<Index>> {
        let Backend::Shared(shared) = &self.backend else { return Ok(None) };
        Index::on_server(&shared.0, shared.1.clone()).map(Some)
    }

    /// Tells one database from another.
    pub(crate) fn identity(&self) -> String {
        self.cipher.derive("identity")[..16].into()
    }

    /// It follows from the run's id, so every push can answer with it though only its hash is stored.
    pub(crate) fn token_of(&self, run: &str) -> String {
        self.cipher.derive(&format!("token {run}"))[..48].into()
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

    /// A secret of the fleet. `choose` is given the stored one, and returns the one to go by.
    pub(crate) fn settle<T: Serialize + DeserializeOwned + Clone + PartialEq>(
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
