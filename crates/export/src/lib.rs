//! Keeps one run's record from its first line to its seal: signs and syncs it as it grows, and hands it to
//! witnesses, collectors and storage. None of that is on a connection's path.

#![forbid(unsafe_code)]

mod checkpoints;
mod error;
mod exporter;
mod job_page;
mod otel;
mod recorder;
mod shared_state;
mod telemetry;
pub mod trace;
mod upload;
mod witnesses;

pub use checkpoints::TICK;
pub use error::DeliveryError;
pub use recorder::{Recorder, SealFailure};
pub use shared_state::{DeliveryListener, DeliveryState, DeliveryStatus};
pub use upload::{Receipt, export, export_endpoint};
