//! The fleet's budgets. Without a shared database they are the state folder's, which local runs charge too.

use std::sync::Arc;

use config::Places;
use enforce::{BudgetStore, LocalBudgets, Work};
use store::Database;

use super::connection::Store;
use super::fleet::Stored;
use super::nodes::is_alive;

struct FleetBudgets(&'static Store);

impl Store {
    pub(crate) fn budgets(&'static self, places: &Places) -> Arc<dyn BudgetStore> {
        match self.is_shared() {
            true => Arc::new(FleetBudgets(self)),
            false => Arc::new(LocalBudgets::new(&places.state)),
        }
    }
}

impl BudgetStore for FleetBudgets {
    fn with(&self, work: Work<'_>) -> Stored<()> {
        self.0.with(work)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn is_alive(&self, database: &mut Database, holder: &str) -> Stored<bool> {
        let statement = format!("SELECT node FROM doorward_nodes WHERE node = $1 AND {}", is_alive());
        Ok(!database.rows::<1>(&statement, &[holder.into()])?.is_empty())
    }
}
