//! What a request is judged by.

use std::sync::Arc;

/// What the door knows of a request beside its head.
#[derive(Clone, Copy)]
pub struct RequestContext {
    pub secure: bool,
    pub graphql_query: bool,
}

/// All that is needed to judge a request again. A clone allocates only for method overrides.
#[derive(Clone)]
pub(crate) struct RequestFacts {
    pub method: http::Method,
    pub overrides: Vec<String>,
    /// With any secret masked. Only the clones of one request's facts share it.
    pub path: Arc<str>,
    pub envelope: RequestContext,
    pub credential: Option<Arc<str>>,
    pub was_approved: bool,
}
