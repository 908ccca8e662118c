//! Questions for a person. What is asked about waits, and nothing of it has left the run.

pub(crate) mod announce;
pub(crate) mod question;
pub(crate) mod subject;
