//! Finds, trusts and edits what is on disk: policy files, bundles and halts.

#![forbid(unsafe_code)]

mod catalogue;
mod credential_source;
mod edit;
mod error;
pub mod files;
mod halts;
mod listeners;
pub mod paths;
mod places;
mod registries;
mod review;
mod revision;
mod run_scope;
mod secret_names;
mod secret_places;
mod sources;
mod subprocess;
mod trust;

pub use catalogue::{Catalogue, agent_bundle, is_built_in};
pub use credential_source::CredentialSource;
pub use edit::{add_rule, approve_rule, wait_for_edits};
pub use error::{LoadError, Untrusted};
pub use files::{Stamp, load_file, read_bounded, replace_file};
pub use halts::{HaltChange, Halts};
pub use listeners::OwnListener;
pub use places::{FOUND_NAME, Places, text_variable, variable};
pub use registries::{RegistryLookup, registry_logins};
pub use review::{bundles_beside, difference, difference_among_layers, shared_bundles, validate};
pub use revision::{Revision, SaveError};
pub use run_scope::RunScope;
pub use secret_names::{looks_secret, url_passwords};
pub use sources::{Additions, Effective, PolicyFile, Role, Sources, all_errors, check_bundle_names};
pub use trust::Trust;
