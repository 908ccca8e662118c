//! A run's record: JSON Lines, each chained to the one before by its hash and signed at checkpoints.
//! Here too is all that is made of records: their verification, summaries and archives.

#![forbid(unsafe_code)]

pub mod archive;
mod chain;
mod conversation;
mod event;
mod fields;
mod files;
mod flood;
mod flows;
mod history;
mod id;
mod key;
mod ledger;
mod line;
mod lookup;
mod model_call;
mod program;
pub mod protection;
mod prune;
mod reader;
pub mod report;
mod ruling;
mod run_chains;
mod runs;
mod summary;
mod text;
pub mod transcript;
pub mod units;
pub mod usage;
mod verify;
mod writer;

pub use chain::now;
pub use conversation::{ConversationError, Exchange};
pub use event::Event;
pub use fields::{
    Approval, ApprovalEvent, ApprovalTarget, ChainHead, ChangedPath, Changes, Decided, Delivery, FAILED, FORMAT,
    Operator, Push, RunEnd, RunStart, RunState, STOPPED, SignalReading, StepOutcome, Totals,
};
pub use files::{make_private_folder, open_regular};
pub use flows::{Flow, Flows};
pub use history::History;
pub use id::{is_id, new_id, random};
pub use key::{InvalidPublicKey, Key, PublicKey};
pub use ledger::{Entry, Listing, Signed};
pub use line::{FirstLine, Line, LineKeys, ParsedLine};
pub use lookup::{FindError, Order};
pub use model_call::{ModelCall, Spent};
pub use program::{Caller, Exec};
pub use prune::{Candidate, Pruner};
pub use reader::Reader;
pub use ruling::Ruling;
pub use runs::{Run, Runs};
pub use summary::RecordSummary;
pub use text::{inert, is_active, own_fields, plain, shortened};
pub use verify::{Audit, Break, State, Verified, Verifier, Witness};
pub use writer::{Recorded, SharedWriter, Writer};
