//! Finds and removes what the database has kept for long enough.

use std::time::SystemTime;

use store::Database;

use super::connection::Store;
use super::fleet::Stored;
use super::nodes::is_alive;
use super::row::cell;

impl Store {
    /// The runs that were sealed before `limit` and still hold their names. One that is seen sealed for the first time
    /// counts from now.
    pub(crate) fn named_and_old(&self, limit: SystemTime) -> Stored<Vec<String>> {
        self.change(|database| {
            let stamp = "UPDATE doorward_served SET ended = $1 WHERE seal <> '' AND ended = 0";
            database.execute(stamp, &[cell(Some(SystemTime::now()))])?;
            let old = "SELECT run FROM doorward_served WHERE life <> 'deleted' AND ended BETWEEN 1 AND $1";
            Ok(database.rows(old, &[cell(Some(limit))])?.iter().map(|[run]| run.text().to_owned()).collect())
        })
    }

    /// Removes the deleted runs that were sealed before `limit`, once every node has their last revision. Returns how many.
    pub(crate) fn remove_old(&self, limit: SystemTime, revision: u64) -> Stored<usize> {
        const OLD: &str = "SELECT run FROM doorward_served \
                           WHERE life = 'deleted' AND ended BETWEEN 1 AND $1 AND revision <= $2 LIMIT 200";
        let remove = |database: &mut Database| {
            let old = database.rows::<1>(OLD, &[cell(Some(limit)), revision.into()])?;
            for run in &old {
                for table in ["doorward_shares", "doorward_chains", "doorward_served"] {
                    database.execute(&format!("DELETE FROM {table} WHERE run = $1"), run)?;
                }
                if self.is_shared() {
                    let account = enforce::key_of_run(run[0].text());
                    for table in ["doorward_spent", "doorward_held"] {
                        let statement = format!("DELETE FROM {table} WHERE account = $1");
                        database.execute(&statement, &[account.as_str().into()])?;
                    }
                }
            }
            Ok(old.len())
        };
        let mut removed = 0;
        // A few at a time, since a halt waits for the same lock.
        while let some @ 1.. = self.change(remove)? {
            removed += some;
        }
        Ok(removed)
    }

    /// The state folders of nodes that are gone, and so prune nothing themselves: all their chains are a daemon's,
    /// belong to no stored run, and have not grown since `limit`.
    pub(crate) fn abandoned_origins(&self, limit: SystemTime) -> Stored<Vec<String>> {
        let statement = format!(
            "SELECT origin FROM doorward_runs LEFT JOIN doorward_followed followed ON followed.chain = doorward_runs.run \
             LEFT JOIN doorward_chains listed ON listed.chain = doorward_runs.run GROUP BY origin \
             HAVING bool_and(followed.chain IS NOT NULL AND followed.node <> '' AND seen < $1 AND listed.chain IS NULL \
             AND followed.node NOT IN (SELECT node FROM doorward_nodes WHERE {}))",
            is_alive()
        );
        let rows = self.with(|database| database.rows(&statement, &[cell(Some(limit))]))?;
        Ok(rows.iter().map(|[origin]| origin.text().to_owned()).collect())
    }
}
