//! The runs that were pushed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use config::Halts;
use control::Grants;
use enforce::{Approved, TimeLimit};
use policy::{Limits, Period, Reason};
use serde::{Deserialize, Serialize};
use store::{Cell, Database};

use super::{Store, Stored, halts, next_revision};

#[derive(Clone, PartialEq)]
pub(crate) struct Row {
    pub id: String,
    pub name: String,
    pub life: Life,
    pub revision: u64,
    /// Its hash.
    pub token: String,
    pub started: SystemTime,
    /// Once it has ended: the node that is to seal it, and then the chain that has.
    pub sealer: String,
    pub seal: String,
    pub terms: Terms,
}

/// A run that was killed or has expired keeps its name until it is deleted, so that the next turn's push
/// does not bring it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    Live,
    Killed,
    Expired,
    Deleted,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Terms {
    /// The last good one, in its normal form.
    pub document: String,
    pub labels: BTreeMap<String, String>,
    /// The halts by label that held it when a push changed its labels. They hold it until they are lifted.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub halted_as: BTreeSet<BTreeMap<String, String>>,
    pub secrets: BTreeMap<String, String>,
    /// What was wrong with the last push.
    pub failure: Option<String>,
    /// Of the effective policy, when it was pushed.
    pub digest: String,
    pub generation: u64,
    pub is_dry_run: bool,
    /// The variables that the client should have, with their stand-ins.
    pub variables: BTreeMap<String, String>,
    pub grants: Grants<SystemTime>,
    pub approved: Vec<Approved>,
    /// Why it has ended.
    pub cause: String,
    /// The limit that ended it, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expired: Option<TimeLimit>,
}

/// When a run's `limits.duration` is up, and when its `limits.idle` is unless it does something.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Deadlines {
    pub expires: Option<SystemTime>,
    pub idles: Option<SystemTime>,
}

/// Which way the time at which a run idles may move. Another node may know of later activity.
#[derive(Clone, Copy)]
pub(crate) enum Idling {
    Anew,
    Later,
    Sooner,
}

impl Deadlines {
    pub(crate) fn new(limits: &Limits, started: SystemTime, active: SystemTime) -> Self {
        let after = |time: SystemTime, limit: Option<Period>| limit.map(|limit| time + limit.0);
        Self { expires: after(started, limits.duration), idles: after(active, limits.idle) }
    }
}

impl Life {
    const ALL: [Self; 4] = [Self::Live, Self::Killed, Self::Expired, Self::Deleted];

    pub(crate) fn word(self) -> &'static str {
        ["live", "killed", "expired", "deleted"][self as usize]
    }

    /// Why its clients are refused.
    pub(crate) fn refusal(self) -> Option<Reason> {
        [None, Some(Reason::Halted), Some(Reason::Expired), Some(Reason::Unauthenticated)][self as usize]
    }
}

impl Row {
    pub(crate) fn new(id: String, name: &str, token: String, terms: Terms) -> Self {
        let (started, (sealer, seal)) = (time_of(&cell(Some(SystemTime::now()))), Default::default());
        Self { id, name: name.into(), life: Life::Live, revision: 0, token, started, sealer, seal, terms }
    }

    pub(crate) fn expire(&mut self, limit: TimeLimit, sealer: &str) {
        if self.life == Life::Live {
            self.terms.expired = Some(limit);
            self.end(Life::Expired, &format!("its time is up (limits.{})", limit.key()), sealer);
        }
    }

    /// Its secrets go at once. `sealer` is the node that ends it.
    pub(crate) fn end(&mut self, life: Life, cause: &str, sealer: &str) {
        if self.life == Life::Live {
            (self.life, self.terms.cause, self.sealer) = (life, cause.into(), sealer.into());
            (self.terms.secrets, self.terms.approved) = Default::default();
        } else if life == Life::Deleted {
            self.life = life;
        }
    }
}

/// `None` is never.
pub(super) fn cell(time: Option<SystemTime>) -> Cell {
    let since = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    time.map_or(u64::MAX, since).into()
}

fn time_of(cell: &Cell) -> SystemTime {
    SystemTime::UNIX_EPOCH + std::time::Duration::from_millis(cell.number().min(1 << 47))
}

impl Store {
    pub(super) fn select(&self, database: &mut Database, condition: &str, values: &[Cell]) -> Stored<Vec<Row>> {
        let columns = "run, name, life, revision, token, started, sealer, seal, terms";
        let rows = database.rows(&format!("SELECT {columns} FROM doorward_served WHERE {condition}"), values)?;
        let row = |[id, name, life, revision, token, started, sealer, seal, terms]: [Cell; 9]| Row {
            // One damaged row closes one run.
            terms: (self.cipher.open(id.text(), terms.text()))
                .unwrap_or_else(|error| Terms { failure: Some(error.to_string()), ..Terms::default() }),
            id: id.text().into(),
            name: name.text().into(),
            life: Life::ALL.into_iter().find(|known| known.word() == life.text()).unwrap_or(Life::Killed),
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
        let terms = self.cipher.seal(&row.id, &row.terms)?;
        let texts = [&*row.id, &row.name, row.life.word(), &row.token, &row.sealer, &row.seal, &terms].map(Cell::from);
        database.execute(
            "INSERT INTO doorward_served (run, name, life, token, sealer, seal, terms, revision, started, expires, idles) \
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $10) \
             ON CONFLICT (run) DO UPDATE SET life = $3, sealer = $5, seal = $6, terms = $7, revision = $8",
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

    /// Stores a push. Returns false if the name's row has changed since `row` was read. `finish` is given the
    /// halts in the same transaction, so that none falls between.
    pub(crate) fn put(
        &self,
        row: &mut Row,
        deadlines: Deadlines,
        finish: impl FnOnce(&mut Terms, Halts),
    ) -> Stored<bool> {
        self.change(|database| {
            if self.holder_of(database, &row.name)?.map_or(0, |stored| stored.revision) != row.revision {
                return Ok(false);
            }
            finish(&mut row.terms, halts(database)?);
            self.write(database, row)?;
            set_deadlines(database, &row.id, deadlines, Idling::Anew).map(|()| true)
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

    pub(crate) fn move_deadlines(&self, moved: &[(String, Deadlines, Idling)]) -> Stored<()> {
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
}

fn set_deadlines(database: &mut Database, id: &str, to: Deadlines, how: Idling) -> Stored<()> {
    let moves = ["TRUE", "idles < $3", "idles > $3"][how as usize];
    let statement = format!(
        "UPDATE doorward_served SET expires = $2, idles = CASE WHEN {moves} THEN $3 ELSE idles END WHERE run = $1"
    );
    database.execute(&statement, &[id.into(), cell(to.expires), cell(to.idles)])
}
