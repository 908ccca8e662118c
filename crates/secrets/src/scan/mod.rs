//! Finds secrets in a text or a stream: values that doorward knows, well-known key formats, and users' patterns.

mod beginnings;
pub(crate) mod fields;
mod json;
pub(crate) mod known;
pub(crate) mod scanner;
mod shapes;
pub(crate) mod stream;
