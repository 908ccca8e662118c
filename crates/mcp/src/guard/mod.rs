//! The only way between a client and a server. A client's message enters at `dispatch`, and a server's at `filter`.

mod admit;
mod arguments;
mod catalogue;
mod dispatch;
mod filter;
mod judge;
mod listing;
mod own_requests;
mod own_tools;
mod plans;
mod replay;
mod state;

pub use replay::{NamedCall, PastCalls};
pub use state::{Guard, GuardMode};
