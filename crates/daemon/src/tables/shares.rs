//! What each run has done on each node, and the nodes' shares of its `limits.upload`.

use std::collections::HashMap;

use enforce::NodeReport;
use record::Spent;
use serde_json::json;
use store::{Cell, Database};

use super::connection::Store;
use super::fleet::{Stored, counter, set_value};

const CHANGES: &str = "changes of shares";

#[derive(Default)]
pub(crate) struct NodeShare {
    pub node: String,
    pub granted: u64,
    pub used: u64,
    /// A sender there waits for more.
    pub wants: bool,
    pub report: NodeReport,
}

impl NodeShare {
    fn says_the_same_as(&self, other: &Self) -> bool {
        let said = |it: &Self| (it.granted, it.used, it.wants, it.report.spent, json!(it.report));
        said(self) == said(other)
    }
}

impl Store {
    fn read_shares(&self, database: &mut Database, run: &str) -> Stored<Vec<NodeShare>> {
        let statement =
            "SELECT node, granted, used, wants, spent, report FROM doorward_shares WHERE run = $1 ORDER BY changed";
        let share = |[node, granted, used, wants, spent, report]: [Cell; 6]| {
            // It fails closed, and for this run alone.
            let damaged = || NodeReport {
                untrusted_from: Some("a node whose report is damaged".into()),
                ..NodeReport::default()
            };
            let report =
                self.cipher.open(&format!("{run} {}", node.text()), report.text()).unwrap_or_else(|_| damaged());
            let report = NodeReport { spent: serde_json::from_str(spent.text()).unwrap_or_default(), ..report };
            NodeShare {
                node: node.text().into(),
                granted: granted.number(),
                used: used.number(),
                wants: wants.number() > 0,
                report,
            }
        };
        Ok(database.rows(statement, &[run.into()])?.into_iter().map(share).collect())
    }

    /// The latest to change comes last.
    pub(crate) fn shares(&self, run: &str) -> Stored<Vec<NodeShare>> {
        self.with(|database| self.read_shares(database, run))
    }

    /// `own` is given the place of each run and the other nodes' shares of it, and returns this node's.
    pub(crate) fn change_shares(
        &self,
        (node, runs): (&str, &[&str]),
        mut own: impl FnMut(usize, Vec<NodeShare>) -> NodeShare,
    ) -> Stored<()> {
        const WRITE: &str = "INSERT INTO doorward_shares VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (run, node) \
                             DO UPDATE SET changed = $3, granted = $4, used = $5, wants = $6, spent = $7, report = $8";
        let change = |database: &mut Database| {
            let (number, mut has_changed) = (counter(database, CHANGES)? + 1, false);
            for (place, run) in runs.iter().enumerate() {
                let mut others = self.read_shares(database, run)?;
                let before = others.extract_if(.., |share| share.node == node).last().unwrap_or_default();
                let share = own(place, others);
                if !share.says_the_same_as(&before) {
                    let spent = Some(share.report.spent).filter(|it| !it.is_nothing()).map(|it| json!(it).to_string());
                    let texts = [spent.unwrap_or_default(), self.cipher.seal(&format!("{run} {node}"), &share.report)?];
                    let numbers = [number, share.granted, share.used, share.wants.into()].map(Cell::from);
                    let row = [&[*run, node].map(Cell::from)[..], &numbers, &texts.map(|text| Cell::from(&*text))];
                    has_changed = database.execute(WRITE, &row.concat()).map(|()| true)?;
                }
            }
            if has_changed { set_value(database, CHANGES, &number.to_string()) } else { Ok(()) }
        };
        self.with(|database| database.transaction(Some("shares"), change))
    }

    /// The runs of which another node has changed its share since the count in `heard`, which moves on.
    pub(crate) fn changed_shares(&self, node: &str, heard: &mut u64) -> Stored<Vec<String>> {
        self.with(|database| {
            let now = counter(database, CHANGES)?;
            // It goes back if the database is restored from a backup.
            let since = if now < *heard { 0 } else { *heard };
            let statement = "SELECT DISTINCT run FROM doorward_shares WHERE changed > $1 AND node <> $2";
            let rows =
                if now == since { Vec::new() } else { database.rows(statement, &[since.into(), node.into()])? };
            *heard = now;
            Ok(rows.iter().map(|[run]| run.text().to_owned()).collect())
        })
    }

    /// What each live run has spent on models on other nodes.
    pub(crate) fn spent_beside(&self, node: &str) -> Stored<HashMap<String, Spent>> {
        let statement = "SELECT run, spent FROM doorward_shares JOIN doorward_served USING (run) \
                         WHERE life = 'live' AND spent <> '' AND node <> $1";
        let mut sums = HashMap::<_, Spent>::new();
        for [run, spent] in self.with(|database| database.rows(statement, &[node.into()]))? {
            sums.entry(run.text().to_owned())
                .or_default()
                .join(&serde_json::from_str(spent.text()).unwrap_or_default());
        }
        Ok(sums)
    }
}
