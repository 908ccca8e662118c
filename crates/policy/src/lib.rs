//! What a policy is, and what it decides. Nothing here does I/O or reads a clock, so the same
//! question always gets the same answer.

#![forbid(unsafe_code)]

mod credential;
mod digest;
mod document;
mod floor;
mod host;
mod judge;
mod layers;
mod load;
mod mistake;
mod path;
mod reason;
mod rule;
mod target;
mod write;

pub use credential::{Credential, Form, Lent, SecretSource};
pub use digest::Digest;
pub use document::{
    Bundle, Document, Env, Files, Grants, Guard, Inspect, Limits, List, Mode, Network, OnFound, Origin, Secrets,
    Verdict,
};
pub use floor::{Floor, Space};
pub use host::{Host, Name};
pub use judge::{Decision, Entry, Question, Request};
pub use layers::{Context, Layer, Policy, Source, WriteHost};
pub use load::{Loaded, Problems, decode, load};
pub use mistake::Mistake;
pub use reason::Reason;
pub use rule::{HostPattern, Port, Rule};
pub use target::{Case, Target};
