//! The programs that doorward's own binary stands in for in a lab, so that no other is needed.

pub(crate) mod answer;
pub(crate) mod http_client;
pub(crate) mod probe;
pub(crate) mod tool_server;
