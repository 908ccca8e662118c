//! Matches a connection or a request against one set of network rules.

mod candidates;
mod decision;
mod index;

pub(crate) use candidates::Candidates;
pub use decision::Decision;
pub use index::Entry;
pub(crate) use index::Index;
