//! The MCP guard. A `front` hears the client, a `server` speaks to the server, and every message
//! between them goes through the `guard`. Messages stay the text that they came as.

#![forbid(unsafe_code)]

mod front;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod guard;
mod headers;
mod journey;
mod lines;
mod message;
mod outline;
mod pins;
mod server;
mod wrap;

pub use front::{Admission, listen, serve_streams};
pub use guard::{Guard, GuardMode, NamedCall, PastCalls};
pub use journey::{Journey, JourneyRunner};
pub use pins::{LOCK_NAME, Pins, Withheld};
pub use server::{Address, Server};
pub use wrap::{Rewritten, unwrap, wrap};

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes)))
}

/// At most so many bytes of it.
fn start_of(text: &str, most: usize) -> &str {
    &text[..text.floor_char_boundary(most)]
}
