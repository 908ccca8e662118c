//! The tokens of the routes, by their hashes.

use std::time::SystemTime;

use policy::words;
use record::Operator;
use serde::{Serialize, Serializer};
use serde_json::json;
use store::{Cell, Database};

use super::connection::Pool;
use super::fleet::{Labels, Stored, next_revision};
use super::row::{cell, time_of};

words!(pub Role {
    Viewer "viewer" "reads",
    Approver "approver" "also answers questions",
    Operator "operator" "also pushes, halts and kills",
    Admin "admin" "also manages tokens and keys",
});

#[derive(Clone, Serialize)]
pub struct Token {
    pub name: String,
    pub role: Role,
    /// It acts only on the runs that have them all.
    pub labels: Labels,
    #[serde(serialize_with = "as_text")]
    pub created: Option<SystemTime>,
    #[serde(serialize_with = "as_text")]
    pub expires: Option<SystemTime>,
}

fn as_text<S: Serializer>(time: &Option<SystemTime>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(control::Moment::shown).serialize(serializer)
}

impl Token {
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= SystemTime::now())
    }
}

/// A row that does not read is no token.
fn select(database: &mut Database, condition: &str, values: &[Cell]) -> Stored<Vec<Token>> {
    let statement = format!("SELECT name, role, labels, created, expires FROM doorward_tokens {condition}");
    let token = |[name, role, labels, created, expires]: [Cell; 5]| {
        Some(Token {
            name: name.text().into(),
            role: *Role::ALL.iter().find(|known| known.word() == role.text())?,
            labels: serde_json::from_str(labels.text()).ok()?,
            created: Some(time_of(&created)),
            expires: (expires != cell(None)).then(|| time_of(&expires)),
        })
    };
    Ok(database.rows(&statement, values)?.into_iter().filter_map(token).collect())
}

/// In the same transaction as the change, so that neither is there without the other.
fn leave_for_a_node(database: &mut Database, line: &Operator) -> Stored<()> {
    let row = [next_revision(database)?.into(), Cell::from(&*json!(line).to_string())];
    database.execute("INSERT INTO doorward_unrecorded VALUES ($1, $2)", &row)
}

impl Pool {
    /// By name.
    pub(crate) fn tokens(&self) -> Stored<Vec<Token>> {
        self.with(|database| select(database, "ORDER BY name", &[]))
    }

    pub(crate) fn token_with(&self, hash: &str) -> Stored<Option<Token>> {
        self.with(|database| Ok(select(database, "WHERE hash = $1", &[hash.into()])?.pop()))
    }

    /// Returns false if the name is taken.
    pub(crate) fn add_token(&self, token: &Token, hash: &str, line: &Operator) -> Stored<bool> {
        const ADD: &str =
            "INSERT INTO doorward_tokens VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING RETURNING name";
        let texts = [&*token.name, hash, token.role.word(), &json!(token.labels).to_string()].map(Cell::from);
        self.change(|database| {
            let is_new = !database
                .rows::<1>(ADD, &[&texts[..], &[cell(token.created), cell(token.expires)]].concat())?
                .is_empty();
            is_new.then(|| leave_for_a_node(database, line)).transpose().map(|_| is_new)
        })
    }

    /// Returns false if there is none of that name.
    pub(crate) fn remove_token(&self, name: &str, line: &Operator) -> Stored<bool> {
        const REMOVE: &str = "DELETE FROM doorward_tokens WHERE name = $1 RETURNING name";
        self.change(|database| {
            let was_there = !database.rows::<1>(REMOVE, &[name.into()])?.is_empty();
            was_there.then(|| leave_for_a_node(database, line)).transpose().map(|_| was_there)
        })
    }

    /// Gives `record` the lines that wait, and removes those that it took.
    pub(crate) fn take_unrecorded(&self, record: impl Fn(Operator) -> bool) -> Stored<()> {
        let waiting = |database: &mut Database| {
            database.rows("SELECT revision, line FROM doorward_unrecorded ORDER BY revision", &[])
        };
        if self.with(waiting)?.is_empty() {
            return Ok(());
        }
        self.change(|database| {
            for [revision, line] in waiting(database)? {
                if serde_json::from_str(line.text()).map_or(true, &record) {
                    database.execute("DELETE FROM doorward_unrecorded WHERE revision = $1", &[revision])?;
                }
            }
            Ok(())
        })
    }
}
