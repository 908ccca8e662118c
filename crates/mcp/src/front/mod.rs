//! The client's side: its standard streams, or a port.

mod admission;
mod http;
mod streams;

pub use admission::Admission;
pub use http::listen;
pub use streams::serve_streams;
