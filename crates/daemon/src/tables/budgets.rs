//! The fleet's budgets. Without a shared database they are the state folder's, which local runs charge too.

use std::sync::Arc;

use config::Places;
use enforce::{BudgetStore, LocalBudgets, Work};
use store::Database;

use super::connection::Store;
use super::fleet::Stored;
use super::nodes::is_alive;

struct FleetBudgets {
    store: &'static Store,
    node: String,
}

impl Store {
    pub(crate) fn budgets(&'static self, node: &str, places: &Places) -> Arc<dyn BudgetStore> {
        match self.is_shared() {
            true => Arc::new(FleetBudgets { store: self, node: node.into() }),
            false => Arc::new(LocalBudgets::new(&places.state)),
        }
    }
}

impl BudgetStore for FleetBudgets {
    fn with(&self, work: Work<'_>) -> Stored<()> {
        self.store.with(work)
    }

    fn holder(&self, _: &str) -> String {
        self.node.clone()
    }

    fn is_alive(&self, database: &mut Database, holder: &str) -> Stored<bool> {
        let statement = format!("SELECT node FROM doorward_nodes WHERE node = $1 AND {}", is_alive());
        Ok(!database.rows::<1>(&statement, &[holder.into()])?.is_empty())
    }
}
