//! The daemon's routes, as `openapi.yaml` describes them.

mod connections;
mod fleet;
mod handler;
mod records;
mod router;
mod runs;

pub(crate) use router::Api;
