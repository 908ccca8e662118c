//! A run's record: JSON Lines, each chained to the one before by its hash and signed at checkpoints.
//! Here too is all that is made of records: verdicts on them, archives, the index and traces.

#![forbid(unsafe_code)]

pub mod archive;
mod chain;
mod chain_heads;
mod event;
mod fields;
mod files;
mod flood;
mod history;
mod key;
mod ledger;
mod line;
mod order;
pub mod protection;
mod prune;
mod reader;
mod recovery;
mod runs;
mod shared_writer;
mod summary;
mod text;
mod totals;
pub mod trace;
mod verify;
mod writer;

pub use chain::Link;
pub use chain::now;
pub use chain_heads::ChainHead;
pub use event::{Event, KINDS};
pub use fields::{Approval, ApprovalEvent, ApprovalTarget, Decided, Delivery, RunEnd, RunStart, RunState};
pub use fields::{FAILED, FORMAT, STOPPED, SignalReading, StepOutcome};
pub use files::{make_private_folder, open_regular};
pub use history::{History, need_of};
pub use key::{Key, PublicKey};
pub use ledger::{Entry, Listing, Signed};
pub use line::{FirstLine, Line, LineKeys, ParsedLine};
pub use order::{Order, Position};
pub use prune::{Candidate, Pruner};
pub use reader::Reader;
pub use reader::first_line;
pub use runs::choose;
pub use runs::{FindError, Run, Runs, new_id, random};
pub use shared_writer::SharedWriter;
pub use summary::RecordSummary;
pub use text::{inert, is_active, own_fields, plain, target_of};
pub use totals::Totals;
pub use verify::Checker;
pub use verify::{Audit, Break, State, Verified, Verifier, Witness};
pub use writer::{Recorded, Writer};
