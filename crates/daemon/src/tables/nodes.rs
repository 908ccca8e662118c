//! What only a shared database has: the nodes that are alive, and the questions that wait on each.

use std::collections::{BTreeMap, HashMap};

use enforce::{Pending, Reply};
use serde::{Deserialize, Serialize};

use super::connection::Store;
use super::fleet::Stored;
use crate::timing::NODE_TIMEOUT;

const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

/// A question, whose `run` is the chain that has it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SharedQuestion {
    /// The run's id.
    pub part_of: String,
    pub name: String,
    pub pending: Pending,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub reply: Reply,
    pub by: String,
    pub via: String,
}

pub(super) fn is_alive() -> String {
    format!("beat > {NOW} - {}", NODE_TIMEOUT.as_millis())
}

impl Store {
    /// `revision` is the last that the node has put in force. Returns the time of its beat before, and of this.
    pub(crate) fn beat(&self, node: &str, revision: u64) -> Stored<[u64; 2]> {
        let statement = format!(
            "WITH before AS (SELECT beat FROM doorward_nodes WHERE node = $1) \
             INSERT INTO doorward_nodes VALUES ($1, {NOW}, $2) ON CONFLICT (node) DO UPDATE SET beat = {NOW}, revision = $2 \
             RETURNING COALESCE((SELECT beat FROM before), 0), beat"
        );
        let mut times = self.with(|database| database.rows(&statement, &[node.into(), revision.into()]))?;
        Ok(times.pop().map(|times| times.map(|time| time.number())).unwrap_or_default())
    }

    /// Forgets this node, and those that died long ago. The embedded database is left whole in its one file.
    pub(crate) fn leave(&self, node: &str) -> Stored<()> {
        self.with(|database| {
            if !self.is_shared() {
                return database.script("PRAGMA wal_checkpoint(TRUNCATE)");
            }
            database.execute(
                &format!("DELETE FROM doorward_nodes WHERE node = $1 OR beat < {NOW} - 3600000"),
                &[node.into()],
            )?;
            database.script("DELETE FROM doorward_questions WHERE node NOT IN (SELECT node FROM doorward_nodes)")
        })
    }

    /// The other nodes that are alive, each with its revision.
    pub(crate) fn nodes_beside(&self, node: &str) -> Stored<BTreeMap<String, u64>> {
        if !self.is_shared() {
            return Ok(BTreeMap::new());
        }
        let statement = format!("SELECT node, revision FROM doorward_nodes WHERE node <> $1 AND {}", is_alive());
        let rows = self.with(|database| database.rows(&statement, &[node.into()]))?;
        Ok(rows.iter().map(|[node, revision]| (node.text().to_owned(), revision.number())).collect())
    }

    /// Tells how many connections each run has open here. Returns the sums of the other nodes.
    pub(crate) fn exchange_connections(&self, node: &str, own: &HashMap<String, u32>) -> Stored<HashMap<String, u32>> {
        self.with(|database| {
            let tell = "UPDATE doorward_nodes SET connections = $2 WHERE node = $1 AND connections <> $2";
            database.execute(tell, &[node, &serde_json::json!(own).to_string()].map(Into::into))?;
            let others = format!("SELECT connections FROM doorward_nodes WHERE node <> $1 AND {}", is_alive());
            let mut sums = HashMap::<String, u32>::new();
            for [counts] in database.rows(&others, &[node.into()])? {
                let counts: HashMap<String, u32> = serde_json::from_str(counts.text()).unwrap_or_default();
                counts.into_iter().for_each(|(run, count)| *sums.entry(run).or_default() += count);
            }
            Ok(sums)
        })
    }

    /// Makes `own` this node's open questions. Returns the answers to them, and the other nodes' questions.
    pub(crate) fn exchange_questions(
        &self,
        node: &str,
        own: &[SharedQuestion],
    ) -> Stored<(BTreeMap<String, Decision>, Vec<SharedQuestion>)> {
        self.with(|database| {
            let all = format!(
                "SELECT id, node, question, answer FROM doorward_questions JOIN doorward_nodes USING (node) \
                 WHERE {} ORDER BY id",
                is_alive()
            );
            let (rows, mut answers, mut elsewhere) = (database.rows(&all, &[])?, BTreeMap::new(), Vec::new());
            for [id, asker, question, answer] in &rows {
                if asker.text() != node {
                    elsewhere.extend(
                        answer.text().is_empty().then(|| self.cipher.open(id.text(), question.text()).ok()).flatten(),
                    );
                } else if own.iter().any(|asked| asked.pending.id == id.text()) {
                    answers.extend(
                        self.cipher.open(id.text(), answer.text()).ok().map(|given| (id.text().to_owned(), given)),
                    );
                } else {
                    database.execute("DELETE FROM doorward_questions WHERE id = $1", std::slice::from_ref(id))?;
                }
            }
            for asked in own.iter().filter(|asked| rows.iter().all(|[id, ..]| id.text() != asked.pending.id)) {
                let (id, sealed) = (asked.pending.id.as_str(), self.cipher.seal(&asked.pending.id, asked)?);
                let statement = "INSERT INTO doorward_questions VALUES ($1, $2, $3, '') ON CONFLICT DO NOTHING";
                database.execute(statement, &[id, node, &sealed].map(Into::into))?;
            }
            Ok((answers, elsewhere))
        })
    }

    /// Returns false if the question is gone, or has an answer already.
    pub(crate) fn leave_answer(&self, id: &str, given: &Decision) -> Stored<bool> {
        let (statement, sealed) = (
            "UPDATE doorward_questions SET answer = $2 WHERE id = $1 AND answer = '' RETURNING id",
            self.cipher.seal(id, given)?,
        );
        self.with(|database| Ok(!database.rows::<1>(statement, &[id, &sealed].map(Into::into))?.is_empty()))
    }

    pub(crate) fn has_question(&self, id: &str) -> Stored<bool> {
        self.with(|database| {
            Ok(!database.rows::<1>("SELECT id FROM doorward_questions WHERE id = $1", &[id.into()])?.is_empty())
        })
    }
}
