//! The user's keys that a run can read, and where each may go.

use policy::{Api, Host, Issuers};

/// How a key is the user's.
#[derive(Clone, Copy, PartialEq)]
pub enum KeyKind {
    Given,
    Login,
}

pub trait UserKeys: Send + Sync {
    fn kind_of(&self, key: &str, host: &Host) -> Option<KeyKind>;
    /// Those of the agents' logins, as they are now.
    fn login_tokens(&self) -> Vec<(String, Issuers)>;
    /// Those whose host this is. `gateway` is its API, if the user has made it an endpoint of models.
    fn issuers_at(&self, host: &Host, gateway: Option<Api>) -> Issuers;
}
