//! What is asked of a run, beside its policy.

use std::ffi::OsString;

use sandbox::Rung;

/// A command that does nothing until its input ends.
pub const IDLE: &str = "/bin/cat";

#[derive(Clone, Default)]
pub struct Options {
    /// Never empty, but for a child run of the tool guard.
    pub command: Vec<OsString>,
    /// `command` only says what the run is for, and [`IDLE`] is started in its place.
    pub is_idle: bool,
    pub name: Option<String>,
    /// The command is the MCP server of that name.
    pub is_server: bool,
    /// Ports of the run to show on the machine's loopback.
    pub publish: Vec<u16>,
    /// `None` takes the first that works.
    pub rung: Option<Rung>,
    pub proxy_variables: bool,
    pub allow_degraded: bool,
    pub allow_unenforced: bool,
    pub quiet: bool,
}
