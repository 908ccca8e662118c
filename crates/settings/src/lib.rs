//! What is on disk: policy files, bundles and trust, and what a run may see of this machine.

#![forbid(unsafe_code)]

pub mod authorities;
mod catalogue;
mod environment;
mod files;
mod places;
mod reach;
mod registries;
mod sources;
mod tap;
mod trust;
mod walls;

pub use catalogue::{Catalogue, Learning, agent_bundle};
pub use environment::Environment;
pub use files::{Stamp, load_file, replace_file};
pub use places::Places;
pub use reach::Reach;
pub use sources::{Effective, FOUND_NAME, LoadError, Sources};
pub use tap::Tap;
pub use trust::{Trust, Untrusted};
pub use walls::{TrustStores, Walls};
