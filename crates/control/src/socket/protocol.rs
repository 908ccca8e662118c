//! What is said on a control socket.

use std::time::Duration;

use config::HaltChange;
use enforce::{Pending, Reply, Status};
use policy::{List, SpendLimit};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Request {
    Status,
    /// Read the stored halts now. `unstored` changes those that the run keeps in memory, because they could not
    /// be stored.
    Halts {
        unstored: Option<HaltChange>,
    },
    /// Read the files and the revocations now.
    Refresh,
    Grant {
        list: List,
        rule: String,
        lasts: Option<Duration>,
    },
    Withdraw {
        list: List,
        rule: String,
    },
    /// Takes back an approval that was given for a time.
    EndApproval {
        id: String,
    },
    /// Only a supervisor agrees, and then takes the command and its streams on the same connection.
    Exec,
    /// Sets the bounds that `limit` gives.
    Budget {
        limit: SpendLimit,
    },
    Answer {
        id: String,
        reply: Reply,
        via: String,
    },
    /// `child` is the id or name of a child run, if only that is meant.
    Kill {
        child: Option<String>,
        via: String,
    },
    Stop {
        child: Option<String>,
    },
    Heartbeat,
    /// To a daemon: the live runs of all its nodes.
    Runs,
    /// To a daemon: those that have ended.
    EndedRuns,
    /// To a daemon: a request for a live one, by its name or id.
    For {
        run: String,
        request: Box<Request>,
    },
}

impl Request {
    /// The one that is carried out.
    pub fn inner(&self) -> &Self {
        if let Self::For { request, .. } = self { request } else { self }
    }
}

/// A run's status as it is shown outside the run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LiveStatus {
    #[serde(flatten)]
    pub own: Status,
    pub children: Vec<Status>,
    /// For the sentinel file and the status endpoint. Neither the run nor its record ever has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    pub approvals: Vec<Pending>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<crate::LiveGrant>,
}

impl LiveStatus {
    /// The run's, then those of its child runs.
    pub fn family(&self) -> impl Iterator<Item = &Status> {
        std::iter::once(&self.own).chain(&self.children)
    }
}

/// The status once the request is in force.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Response {
    #[serde(flatten)]
    pub status: LiveStatus,
    /// Whether `Request::Halts` changed the halts in memory.
    pub unstored_changed: bool,
    /// The policy file that an answer of "always" changed.
    pub edited: Option<String>,
    /// What `Request::Runs` and `Request::EndedRuns` ask for.
    pub runs: Vec<Status>,
}

/// What goes over the socket. An error travels as its message.
#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Ok(Box<Response>),
    Err(String),
}
