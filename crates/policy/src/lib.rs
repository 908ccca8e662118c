//! What a policy is, and what it decides. Nothing here does I/O or reads a clock, so the same
//! question always gets the same answer.

#![forbid(unsafe_code)]

mod ceiling;
mod checked;
mod choice;
mod compare;
mod complexity;
mod constraint;
mod credential;
mod destination;
mod digest;
mod document;
mod effective;
mod error;
mod floor;
mod host;
mod hours;
mod import;
mod judge;
mod layers;
mod load;
mod oversight;
mod path;
mod pattern;
mod pushed;
mod quantity;
mod reason;
mod rule;
mod schema;
mod section;
mod servers;
mod suggest;
mod target;
mod tools;
mod when;
mod write;

pub use ceiling::{Ceiling, MACHINE_LABELS};
pub use checked::{Checked, explanation};
pub use compare::{Change, Difference, compare, compare_documents, compare_network, lifted};
pub use complexity::{Complexity, TooLarge};
pub use constraint::Constraint;
pub use credential::{Credential, Form, Lent, SecretSource};
pub use destination::{Destination, OWN_SECRETS};
pub use digest::Digest;
pub use document::{
    Bundle, Document, Env, Evidence, Files, Grants, Guard, Inspect, Limits, List, Mode, Network, OnFound, Origin,
    Protocol, Record, Secrets, Telemetry, Verdict,
};
pub use effective::{Policy, SecretActions, SecretKind, WriteHost};
pub use error::UserError;
pub use floor::{Floor, Space};
pub use host::{Host, Name};
pub use hours::Hours;
pub use import::{Imported, import};
pub use judge::{Decision, Entry, Question, Request};
pub use layers::{Context, Layer, Resolve, Source};
pub use load::{Loaded, Problems, bundles_defined, decode, load, load_among};
pub use oversight::{Kill, OnFailure, Posture, Requirement, Signal, Step, Trigger};
pub use pushed::PUSHED;
pub use quantity::{Period, Size};
pub use reason::Reason;
pub use rule::{HostPattern, Port, Rule};
pub use schema::schema;
pub use servers::{Server, server_name, server_url, unreserved};
pub use suggest::{Need, suggest};
pub use target::{Case, Target};
pub use tools::{Rate, Recorded, ToolDecision, ToolPattern, ToolUse, Tools, Traits};
pub use when::When;
