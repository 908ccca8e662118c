//! A run's own home folder: where it is kept, and what passes between it and the user's.

pub(crate) mod agents;
mod conversations;
pub(crate) mod copies;
pub(crate) mod in_use;
pub(crate) mod installations;
pub(crate) mod layout;
pub(crate) mod logins;
pub(crate) mod packages;
pub(crate) mod passwords;
pub(crate) mod placeholders;
mod providers;
pub(crate) mod settings;
pub(crate) mod sign_in;
pub(crate) mod store;
pub(crate) mod user_keys;
