//! What is on disk: policy files, bundles and trust, and what a run may see of this machine.

#![forbid(unsafe_code)]

pub mod authorities;
mod catalogue;
pub mod client;
mod edit;
mod environment;
mod files;
mod halts;
mod helper;
mod listeners;
mod paths;
mod places;
mod reach;
mod registries;
mod review;
mod revision;
mod sources;
mod tap;
mod trust;
mod view;
mod walls;

pub use catalogue::{Catalogue, Learning, agent_bundle};
pub use edit::{add_rule, approve_rule, wait_for_edits};
pub use environment::Environment;
pub use files::{Stamp, load_file, read_bounded, replace_file};
pub use halts::{HaltChange, Halts};
pub use listeners::OwnListener;
pub use places::Places;
pub use reach::Reach;
pub use review::{bundles_beside, difference, difference_among_layers, shared_bundles, validate};
pub use revision::{Revision, SaveError};
pub use sources::{
    Additions, Effective, FOUND_NAME, LoadError, PolicyFile, Role, Sources, all_mistakes, check_bundle_names,
};
pub use tap::Tap;
pub use trust::{Trust, Untrusted};
pub use view::View;
pub use walls::{Walls, is_tracked, names_in_hosts_file};
