//! A run's record: JSON Lines, each chained to the one before by its hash and signed at checkpoints.
//! Here too is all that is made of records: verdicts on them, archives, the index and traces.

#![forbid(unsafe_code)]

pub mod archive;
mod chain;
mod chain_heads;
mod contents;
pub mod database;
mod event;
mod files;
mod flood;
pub mod index;
mod key;
mod ledger;
mod order;
pub mod protection;
mod prune;
mod reader;
mod recovery;
mod runs;
mod text;
mod totals;
pub mod trace;
mod verify;
mod writer;

pub use chain::now;
pub use chain_heads::ChainHead;
pub use contents::Contents;
pub use event::{Decided, Delivery, Event, FAILED, FORMAT, KINDS, STOPPED};
pub use files::{make_private_folder, open_regular};
pub use key::{Key, PublicKey};
pub use ledger::{Entry, Listing, Signed};
pub use prune::{Candidate, Pruner};
use reader::Facts;
pub use reader::{Line, Reader};
pub use runs::{FindError, Run, Runs, new_id, random};
pub use text::{inert, is_active, own_fields, plain, target_of};
pub use totals::Totals;
pub use verify::{Audit, Break, State, Verified, Verifier, Witness};
pub use writer::Writer;
