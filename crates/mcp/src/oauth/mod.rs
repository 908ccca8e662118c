//! OAuth for a server at a URL, by the protocol's specification of authorization. A person signs in once, outside of
//! any run. A guard then adds the token to each request, and renews it.

mod callback;
mod challenge;
mod discovery;
mod fetch;
mod login;
mod sign_in;
mod store;

pub(crate) use challenge::Challenge;
pub use login::{Login, NamedBy};
pub use sign_in::SignIn;
pub use store::{ClientSettings, Logins};
