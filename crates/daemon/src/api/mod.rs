//! The daemon's routes, as `openapi.yaml` describes them.

mod admin;
mod connections;
mod fleet;
mod guard;
mod handler;
mod records;
mod router;
mod runs;

pub(crate) use router::Api;
