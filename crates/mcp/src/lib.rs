//! The MCP guard. `front` serves the client, `server` connects to the server, and every message between them goes
//! through `guard`. A call is sent only with a `pass`. Messages are forwarded as the text that they came as.

#![forbid(unsafe_code)]

mod address;
mod call;
mod call_line;
mod caller;
mod front;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod guard;
mod headers;
mod journey;
mod lending;
mod lines;
mod message;
mod oauth;
mod outline;
mod pass;
mod pins;
mod redact;
mod server;
mod wrap;

pub use address::Address;
pub use front::{Admission, listen, serve_streams};
pub use guard::{Guard, GuardMode, NamedCall, PastCalls};
pub use journey::{Journey, JourneyRunner};
pub use lending::HeaderVariable;
pub use message::{HTTP_STATUS, URL_REFUSAL};
pub use oauth::{ClientSettings, Login, Logins, NamedBy, SignIn};
pub use pins::{LOCK_NAME, Pins, Withheld};
pub use server::Server;
pub use wrap::{NeedsSignIn, Probed, Rewritten, Wrapping, unwrap, wrap};

/// The name of the guards that try a URL.
pub const PROBE_NAME: &str = "wrap";
