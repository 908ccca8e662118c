//! Which chains a run's record has, and who writes each.

use std::time::SystemTime;

use super::connection::Store;
use super::fleet::Stored;
use super::row::cell;

pub(crate) struct Listed {
    pub id: String,
    pub node: String,
    pub is_closed: bool,
}

impl Store {
    /// Returns false if the run has ended, since its seal might then leave the chain out. The chain that
    /// `seals` it comes after the end.
    pub(crate) fn list_chain(&self, [chain, run, node]: [&str; 3], seals: bool) -> Stored<bool> {
        self.change(|database| {
            let live = "SELECT run FROM doorward_served WHERE run = $1 AND life = 'live'";
            if !seals && database.rows::<1>(live, &[run.into()])?.is_empty() {
                return Ok(false);
            }
            // `began` orders the chains, so it grows even if this node's clock is behind.
            let earlier = database.rows("SELECT began FROM doorward_chains WHERE run = $1", &[run.into()])?;
            let after = earlier.iter().map(|[began]| began.number() + 1);
            let began = after.fold(cell(Some(SystemTime::now())).number(), u64::max);
            let row = [chain.into(), run.into(), node.into(), began.into()];
            database
                .execute("INSERT INTO doorward_chains VALUES ($1, $2, $3, $4, 0) ON CONFLICT DO NOTHING", &row)
                .map(|()| true)
        })
    }

    /// The oldest first.
    pub(crate) fn chains(&self, run: &str) -> Stored<Vec<Listed>> {
        let statement = "SELECT chain, node, closed FROM doorward_chains WHERE run = $1 ORDER BY began, chain";
        let rows = self.with(|database| database.rows(statement, &[run.into()]))?.into_iter();
        Ok(rows
            .map(|[id, node, closed]| Listed {
                id: id.text().into(),
                node: node.text().into(),
                is_closed: closed.number() > 0,
            })
            .collect())
    }

    pub(crate) fn close_chains(&self, chains: &[String]) -> Stored<()> {
        let statement = "UPDATE doorward_chains SET closed = 1 WHERE chain = $1";
        self.change(|database| {
            chains.iter().try_for_each(|chain| database.execute(statement, &[chain.as_str().into()]))
        })
    }
}
