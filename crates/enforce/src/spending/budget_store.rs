//! Where budgets across runs are kept: a file of the state folder, or the database of a fleet.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use record::Runs;
use sandbox::lock;
use store::{Database, DatabaseError};

pub type Work<'a> = &'a mut dyn FnMut(&mut Database) -> Result<(), DatabaseError>;

/// Every call may wait.
pub trait BudgetStore: Send + Sync {
    fn with(&self, work: Work<'_>) -> Result<(), DatabaseError>;

    /// Whether it is across a network, so that shares are worth holding in advance.
    fn is_remote(&self) -> bool;

    fn is_alive(&self, database: &mut Database, holder: &str) -> Result<bool, DatabaseError>;
}

/// It is opened by the first call that needs it.
pub struct LocalBudgets {
    state: PathBuf,
    database: Mutex<Option<Database>>,
}

impl LocalBudgets {
    pub fn new(state_folder: &Path) -> Self {
        Self { state: state_folder.into(), database: Mutex::default() }
    }

    fn open(&self) -> Result<Database, DatabaseError> {
        let mut database = Database::sqlite(&self.state.join("budgets.sqlite"))?;
        database.script("PRAGMA busy_timeout = 10000")?;
        database.make_budget_tables().map(|()| database)
    }
}

impl BudgetStore for LocalBudgets {
    fn with(&self, work: Work<'_>) -> Result<(), DatabaseError> {
        let mut kept = lock(&self.database);
        let mut database = kept.take().map_or_else(|| self.open(), Ok)?;
        work(&mut database).inspect(|()| *kept = Some(database))
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn is_alive(&self, _: &mut Database, holder: &str) -> Result<bool, DatabaseError> {
        Ok(Runs::new(&self.state).elsewhere(holder).is_some_and(|run| run.is_live()))
    }
}
