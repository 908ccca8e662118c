//! One module for each command, or for a few that belong together.

pub(crate) mod approvals;
pub(crate) mod bundles;
pub(crate) mod change;
pub(crate) mod changes;
pub(crate) mod check;
pub(crate) mod console;
pub(crate) mod doctor;
pub(crate) mod drift;
mod ended;
pub(crate) mod evidence;
pub(crate) mod exec;
pub(crate) mod home;
pub(crate) mod init;
pub(crate) mod mcp;
pub(crate) mod policy;
pub(crate) mod prove;
pub(crate) mod report;
mod resume_line;
pub(crate) mod run;
pub(crate) mod serve;
pub(crate) mod status;
pub(crate) mod stop;
pub(crate) mod token;
pub(crate) mod transcript;
pub(crate) mod usage;
