//! The runs that were pushed, which chains their records have, and who writes each.

use std::time::SystemTime;

use config::Halts;
use enforce::TimeLimit;
use store::{Cell, Database};

use super::connection::Store;
use super::fleet::{Stored, halts, next_revision, revision};
use super::row::{Deadlines, IdleChange, Phase, Row, RunSpec, cell, time_of};

/// What has changed since some revision.
pub(crate) struct Changes {
    pub revision: u64,
    pub halts: Halts,
    pub rows: Vec<Row>,
    /// `rows` are all that are not over, as at the start or after the database was restored from a backup.
    pub is_all: bool,
}

impl Store {
    /// `None` if nothing has changed.
    pub(crate) fn changes(&self, since: Option<u64>) -> Stored<Option<Changes>> {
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
                Ok(Some(Changes { revision, halts, rows, is_all: since.is_none() }))
            })
        })
    }

    pub(super) fn select(&self, database: &mut Database, condition: &str, values: &[Cell]) -> Stored<Vec<Row>> {
        let columns = "run, name, life, revision, token, started, sealer, seal, terms";
        let rows = database.rows(&format!("SELECT {columns} FROM doorward_served WHERE {condition}"), values)?;
        let row = |[id, name, phase, revision, token, started, sealer, seal, spec]: [Cell; 9]| Row {
            // One damaged row closes one run.
            spec: (self.cipher.open(id.text(), spec.text()))
                .unwrap_or_else(|error| RunSpec { failure: Some(error.to_string()), ..RunSpec::default() }),
            id: id.text().into(),
            name: name.text().into(),
            phase: Phase::ALL.into_iter().find(|known| known.word() == phase.text()).unwrap_or(Phase::Killed),
            revision: revision.number(),
            token: token.text().into(),
            started: time_of(&started),
            sealer: sealer.text().into(),
            seal: seal.text().into(),
        };
        Ok(rows.into_iter().map(row).collect())
    }

    fn write(&self, database: &mut Database, row: &mut Row) -> Stored<()> {
        row.revision = next_revision(database)?;
        let spec = self.cipher.seal(&row.id, &row.spec)?;
        let texts = [&*row.id, &row.name, row.phase.word(), &row.token, &row.sealer, &row.seal, &spec].map(Cell::from);
        database.execute(
            "INSERT INTO doorward_served (run, name, life, token, sealer, seal, terms, revision, started, expires, idles) \
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $10) \
             ON CONFLICT (run) DO UPDATE SET life = $3, token = $4, sealer = $5, seal = $6, terms = $7, revision = $8",
            &[&texts[..], &[row.revision.into(), cell(Some(row.started)), cell(None)]].concat(),
        )
    }

    /// The run that holds a name now.
    pub(crate) fn named(&self, name: &str) -> Stored<Option<Row>> {
        self.with(|database| self.holder_of(database, name))
    }

    fn holder_of(&self, database: &mut Database, name: &str) -> Stored<Option<Row>> {
        Ok(self.select(database, "name = $1 AND life <> 'deleted'", &[name.into()])?.pop())
    }

    /// The newest run of that name, or else the one of that id, be it deleted.
    pub(crate) fn ever_named(&self, name: &str) -> Stored<Option<Row>> {
        let condition = "name = $1 OR run = $1 ORDER BY name = $1 DESC, life = 'deleted', revision DESC LIMIT 1";
        self.with(|database| Ok(self.select(database, condition, &[name.into()])?.pop()))
    }

    pub(crate) fn with_id(&self, id: &str) -> Stored<Option<Row>> {
        self.with(|database| Ok(self.select(database, "run = $1", &[id.into()])?.pop()))
    }

    /// The deleted runs that have changed since a revision, or the `most` newest of those.
    pub(crate) fn deleted_since(&self, revision: u64, most: u64) -> Stored<Vec<Row>> {
        let condition = "life = 'deleted' AND revision > $1 ORDER BY revision DESC LIMIT $2";
        self.with(|database| self.select(database, condition, &[revision.into(), most.into()]))
    }

    /// Stores a push. Returns false if the name's row has changed since `row` was read. `finish` is given the
    /// halts in the same transaction, so that none falls between.
    pub(crate) fn put(
        &self,
        row: &mut Row,
        deadlines: Deadlines,
        finish: impl FnOnce(&mut RunSpec, Halts),
    ) -> Stored<bool> {
        self.change(|database| {
            if self.holder_of(database, &row.name)?.map_or(0, |stored| stored.revision) != row.revision {
                return Ok(false);
            }
            finish(&mut row.spec, halts(database)?);
            self.write(database, row)?;
            set_deadlines(database, &row.id, deadlines, IdleChange::Anew).map(|()| true)
        })
    }

    /// Changes runs all at once, and returns them as they are afterwards.
    pub(crate) fn alter(&self, ids: &[String], change: impl Fn(&mut Row)) -> Stored<Vec<Row>> {
        self.change(|database| {
            let mut altered = Vec::new();
            for id in ids {
                for mut row in self.select(database, "run = $1", &[id.as_str().into()])? {
                    let before = row.clone();
                    change(&mut row);
                    if row != before {
                        self.write(database, &mut row)?;
                    }
                    altered.push(row);
                }
            }
            Ok(altered)
        })
    }

    pub(crate) fn move_deadlines(&self, moved: &[(String, Deadlines, IdleChange)]) -> Stored<()> {
        self.change(|database| moved.iter().try_for_each(|(id, to, how)| set_deadlines(database, id, *to, *how)))
    }

    /// The live runs whose time is up, each with its limit.
    pub(crate) fn overdue(&self) -> Stored<Vec<(String, TimeLimit)>> {
        let statement = "SELECT run, 'duration' FROM doorward_served WHERE life = 'live' AND expires <= $1 \
                         UNION ALL SELECT run, 'idle' FROM doorward_served WHERE life = 'live' AND idles <= $1";
        let rows = self.with(|database| database.rows(statement, &[cell(Some(SystemTime::now()))]))?;
        let limit = |key: &str| if key == TimeLimit::Idle.key() { TimeLimit::Idle } else { TimeLimit::Duration };
        Ok(rows.iter().map(|[run, key]: &[Cell; 2]| (run.text().to_owned(), limit(key.text()))).collect())
    }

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

fn set_deadlines(database: &mut Database, id: &str, to: Deadlines, how: IdleChange) -> Stored<()> {
    let moves = ["TRUE", "idles < $3", "idles > $3"][how as usize];
    let statement = format!(
        "UPDATE doorward_served SET expires = $2, idles = CASE WHEN {moves} THEN $3 ELSE idles END WHERE run = $1"
    );
    database.execute(&statement, &[id.into(), cell(to.expires), cell(to.idles)])
}

/// Which chains a run's record has, and who writes each.
pub(crate) struct Listed {
    pub id: String,
    pub node: String,
    pub is_closed: bool,
}
