//! What is asked of a run, beside its policy.

use std::ffi::OsString;

use sandbox::Rung;

/// A command that does nothing until its input ends.
pub const IDLE: &str = "/bin/cat";

/// A port of the run, and the port of the machine's loopback that shows it.
#[derive(Clone, Copy)]
pub struct PublishedPort {
    pub machine: u16,
    pub run: u16,
}

#[derive(Clone, Default)]
pub struct Options {
    /// Never empty, but for a child run of the tool guard.
    pub command: Vec<OsString>,
    /// `command` only says what the run is for, and [`IDLE`] is started in its place.
    pub is_idle: bool,
    pub name: Option<String>,
    /// The command is the MCP server of that name.
    pub is_server: bool,
    /// From `-e NAME=VALUE`. They are no part of the policy, which the record holds.
    pub variables: Vec<(String, String)>,
    pub publish: Vec<PublishedPort>,
    /// `None` takes the first that works.
    pub rung: Option<Rung>,
    pub proxy_variables: bool,
    pub allow_degraded: bool,
    pub allow_unenforced: bool,
    pub quiet: bool,
}
