//! The seccomp rung, which needs no privilege and no namespace. Landlock confines the files. The run
//! can neither make a socket nor connect one: the supervisor does both, and chooses the address.

mod address_map;
mod backend;
mod broker;
mod datagrams;
mod filter_rules;
mod landlock_rules;
mod socket;
mod socket_copies;
mod tcp;
mod truncate;
mod unix;

pub(crate) use address_map::AddressMap;
pub(super) use backend::SeccompBackend;
pub(super) use broker::start_broker;
