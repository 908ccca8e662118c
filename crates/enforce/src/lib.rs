//! Makes one decision for a run: judge it, ask a person if need be, count it, and record it. Only then is a
//! [`Pass`] made, without which the proxy dials nothing.

#![forbid(unsafe_code)]

mod approvals;
mod asking;
mod blocks;
mod company_proxy;
mod connect;
mod decisions;
mod enforcer;
mod generation;
mod limits;
mod pass;
mod refusal;
mod request;
mod resolver;
mod run_log;
mod status;
mod tool;
mod triggers;

pub use approvals::{
    ApprovalSubject, Approved, Consent, Pending, PolicyEdit, Question, QuestionDetails, Reply, Unapproved,
    WatchedClient,
};
pub use company_proxy::{Proxies, Proxy, ProxyKind};
pub use enforcer::Enforcer;
pub use generation::Generation;
pub use limits::TimeLimit;
pub use pass::{Pass, Route};
pub use refusal::Refusal;
pub use request::{Envelope, RequestPass};
pub use resolver::this_machines_floor;
pub use run_log::{Audience, RunLog, Summary, Watcher};
pub use status::{CountedRefusal, Rules, Status};
pub use triggers::{KillOrder, KillSwitch};
