//! What runs have spent on models, and what they still may.

pub(crate) mod accounts;
pub(crate) mod budget_store;
pub(crate) mod prices;
pub(crate) mod shares;
pub(crate) mod state;
