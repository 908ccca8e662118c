//! The addresses, or the company proxy, by which an allowed host is reached.

use std::net::IpAddr;
use std::sync::Arc;

use crate::company_proxy::Proxy;
use crate::resolver::LookupError;

#[derive(Clone, Debug, Default)]
pub struct Route {
    /// The answers that passed, in the order in which to try them.
    pub addresses: Vec<IpAddr>,
    pub proxy: Option<Arc<Proxy>>,
    /// The addresses may be dialled: there is no proxy, or it need not be used.
    pub directly: bool,
    /// Why there are no addresses.
    pub unresolved: Option<LookupError>,
    /// The name is looked up only once a person has approved a request, for a pass of its own.
    pub is_deferred: bool,
}
