//! What a policy is, and what it decides. Nothing here does I/O or reads a clock, so the same
//! question always gets the same answer.

#![forbid(unsafe_code)]

mod checked;
mod choice;
mod compare;
mod complexity;
mod constraint;
mod credential;
mod destination;
mod document;
mod effective;
mod error;
mod floor;
mod git;
mod grants;
mod host;
mod import;
mod judge;
mod layers;
mod load;
mod models;
mod money;
mod oversight;
mod path;
mod pattern;
mod pushed;
mod quantity;
mod reason;
mod ref_update;
mod request;
mod rule;
mod schema;
mod section;
mod servers;
mod suggest;
mod target;
mod tool_pattern;
mod tools;
mod write;

pub use checked::{Checked, explanation};
pub use choice::{Inspect, Mode, OnFound, Origin, Verdict};
pub use compare::{Change, Difference, compare, compare_documents, compare_network, lifted};
pub use complexity::{Complexity, TooLarge};
pub use constraint::{Constraint, ConstraintError};
pub use credential::{AWS_VARIABLES, Credential, CredentialKind, Form, NamedCredential, SecretSource};
pub use destination::{Destination, OWN_SECRETS};
pub use document::{Digest, Document, Evidence, Guard, Limits, Protocol, Record, Secrets, Telemetry, When};
pub use effective::{
    Ceiling, Context, Issuers, MACHINE_LABELS, ModelTarget, Policy, PushDecision, Resolve, SecretActions, SecretKind,
    WriteHost,
};
pub use error::UserError;
pub use floor::{AddressClass, Floor};
pub use git::{BundleGit, Git, GitWrite, PushRule, PushRules, Repo};
pub use grants::{Bundle, Env, Files, Grants, Network};
pub use host::{Host, Name};
pub use import::{Imported, import};
pub use judge::{Decision, Entry};
pub use layers::{Layer, PUSHED, Source};
pub use load::{
    Loaded, Problems, bundles_defined, decode, decode_document, decode_values, line_hint, load, load_among,
};
pub use models::{Api, Budget, BundleModels, Endpoint, Models, NameAllowlist, Per, PerMillion, Price, SpendLimit};
pub use money::Dollars;
pub use oversight::{Kill, OnFailure, Posture, Requirement, Signal, Step, Trigger};
pub use quantity::{Cpus, Hours, Period, Size};
pub use reason::Reason;
pub use ref_update::RefUpdate;
pub use request::{Question, Request};
pub use rule::{HostPattern, List, Port, Rule, Wildcard};
pub use schema::schema;
pub use servers::{Server, server_name, server_url, unreserved};
pub use suggest::{Need, bundle_alone, fitting_bundle, suggest, suggest_pushes};
pub use target::{Case, Target};
pub use tool_pattern::{ToolPattern, ToolUse, Traits};
pub use tools::{ArgumentsKept, Rate, ToolDecision, Tools};
