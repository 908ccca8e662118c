//! The client's side: its standard streams, or a port.

mod http;
mod streams;

pub use http::{Admission, listen};
pub use streams::serve_streams;
