//! What a call to a model or a git push means: what it asks for, what was answered, and what that costs.
//! Bytes go in and facts come out. Nothing here does I/O.

#![forbid(unsafe_code)]

mod answer;
mod error_body;
mod framing;
pub mod git;
mod json;
mod keys;
mod parts;
mod price;
mod provider_actions;
mod request;
mod route;
#[cfg(test)]
mod tests;

pub use answer::{Answer, Outcome};
pub use error_body::{error_body, error_event};
pub use framing::Framing;
pub use json::{Json, Unreadable};
pub use keys::{ShownKey, is_on_subscription, keys_in};
pub use parts::{Part, PartKind};
pub use price::{PRICES_DATE, Tokens, load_prices};
pub use request::{Call, check_content_type, parts_sent};
pub use route::{Format, Route, RouteKind};
