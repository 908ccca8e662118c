//! Decisions about calls to models, and what those calls spend.

pub(crate) mod accounts;
mod admit;
pub(crate) mod budget_store;
pub(crate) mod call;
mod judge;
pub(crate) mod keys;
pub(crate) mod prices;
pub(crate) mod shares;
pub(crate) mod state;
