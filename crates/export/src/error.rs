//! Why something did not reach a witness, a collector or a store.

use std::fmt::Display;
use std::io;

#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    /// In the HTTP client's words, which never quote the URL.
    #[error("{0}")]
    Unreachable(String),
    /// What the server answered.
    #[error("{0}")]
    Refused(String),
    #[error("{0}, at the last of {1} attempts")]
    GaveUp(Box<Self>, u32),
    #[error(
        "something is already there{}, and was not replaced (status {status})",
        if *.is_retry { ", perhaps from an attempt whose answer was lost" } else { "" }
    )]
    AlreadyThere { status: u16, is_retry: bool },
    #[error("{0} spans were lost: {1}")]
    SpansLost(u64, String),
    #[error("this machine has no syslog socket")]
    NoSyslog,
    #[error("{0}: {1}")]
    Syslog(&'static str, io::Error),
    #[error("there is no archive")]
    NoArchive,
    #[error("cannot read the archive: {0}")]
    UnreadableArchive(io::Error),
    #[error("cannot read the record: {0}")]
    UnreadableRecord(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl DeliveryError {
    pub(crate) fn unreachable(error: impl Display) -> Self {
        Self::Unreachable(error.to_string())
    }
}
