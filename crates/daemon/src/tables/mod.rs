//! What outlasts a node, in SQLite or in a PostgreSQL that several nodes share. Every call may wait.

mod budgets;
mod cipher;
mod connection;
mod feed;
mod fleet;
mod keys;
mod nodes;
mod retention;
mod row;
mod runs;
mod shares;
mod tokens;

pub(crate) use cipher::hash;
pub(crate) use connection::{Pool, Store};
pub(crate) use feed::{FeedPart, FeedStep, UsageColumn, UsageFilter};
pub(crate) use fleet::{Labels, ScopedHalts, Stored};
pub(crate) use keys::{NextAuthority, StoredKeys};
pub(crate) use nodes::{Decision, SharedQuestion};
pub(crate) use row::{Deadlines, IdleChange, Phase, Row, RunSpec};
pub(crate) use runs::Changes;
pub(crate) use shares::NodeShare;
pub use tokens::{Role, Token};
