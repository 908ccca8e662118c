//! The daemon's routes, as `openapi.yaml` describes them.

mod approvals;
mod connections;
mod fleet;
mod handler;
mod metrics;
mod records;
mod router;
mod runs;

pub(crate) use router::Api;
