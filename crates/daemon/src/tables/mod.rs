//! What outlasts a node, in SQLite or in a PostgreSQL that several nodes share. Every call may wait.

mod budgets;
mod cipher;
mod connection;
mod fleet;
mod nodes;
mod row;
mod runs;

pub(crate) use cipher::hash;
pub(crate) use connection::Store;
pub(crate) use fleet::Stored;
pub(crate) use nodes::{Decision, SharedQuestion};
pub(crate) use row::{Deadlines, IdleChange, Phase, Row, RunSpec};
pub(crate) use runs::Changes;
