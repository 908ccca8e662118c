//! Finds, trusts and edits what is on disk: policy files, bundles and halts.

#![forbid(unsafe_code)]

mod agent_command;
mod aws;
mod catalogue;
mod credential_source;
mod edit;
mod error;
pub mod files;
mod forge_logins;
mod gateways;
mod halts;
mod listeners;
mod offered_bundles;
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
mod trusted_programs;
mod worktrees;

pub use agent_command::AgentCommand;
pub use catalogue::{Catalogue, agent_bundle, is_built_in};
pub use credential_source::CredentialSource;
pub use edit::{PolicyEntry, add_entry, approve_rule, remove_entries, wait_for_edits};
pub use error::{LoadError, Untrusted};
pub use files::{Stamp, load_file, read_bounded, replace_file};
pub use halts::{HaltChange, Halts};
pub use listeners::OwnListener;
pub use offered_bundles::{PACKAGE_MANAGERS, PackageManager, built_in_description, built_in_offers, offers};
pub use places::{FOUND_NAME, Places, text_variable, variable};
pub use registries::{RegistryLookup, registry_logins};
pub use review::{bundles_beside, difference, difference_among_layers, shared_bundles, validate};
pub use revision::{Revision, SaveError};
pub use run_scope::{IssuedTokens, RunScope};
pub use secret_names::{looks_secret, url_passwords};
pub use sources::{Additions, Effective, PolicyFile, Role, Sources, all_errors, check_bundle_names};
pub use trust::Trust;
