//! A run's record: JSON Lines, each chained to the one before by its hash.

#![forbid(unsafe_code)]

mod event;
mod reader;
mod runs;
mod writer;

pub use event::{Decided, Event, FORMAT, Totals};
pub use reader::{Line, Reader};
pub use runs::{FindError, Run, Runs, new_id};
pub use writer::{Writer, now};
