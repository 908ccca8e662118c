//! Says of a record whether it is intact, unsealed or broken: by its own chain and signatures, by the
//! ledger of runs, and by a witness.

mod blocks;
mod chains;
mod checker;
mod ledger;
mod outcome;
mod verifier;

pub use outcome::{Audit, Break, State, Verified};
pub(crate) use verifier::UnexpectedKey;
pub use verifier::{Verifier, Witness};
