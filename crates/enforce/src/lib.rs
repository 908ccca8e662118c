//! Makes one decision for a run: judge it, ask a person if need be, count it, and record it. Only then is a
//! [`Pass`] made, without which the proxy dials nothing.

#![forbid(unsafe_code)]

mod approvals;
mod blocks;
mod company_proxy;
mod connect;
mod decisions;
mod door_state;
mod enforcer;
mod generation;
mod judge;
mod kill_switch;
mod pass;
mod refusal;
mod request;
mod resolver;
mod route;
mod run_log;
mod status;
#[cfg(test)]
mod tests;
mod time_limit;
mod tool;
mod triggers;
mod usage;
mod withdrawal;

pub use approvals::adopt::Approved;
pub use approvals::client::WatchedClient;
pub use approvals::consent::{Consent, Unapproved};
pub use approvals::question::Question;
pub use approvals::subject::{ApprovalSubject, Pending, PolicyEdit, QuestionDetails, Reply, ReplyError};
pub use company_proxy::{Proxies, Proxy, ProxyKind};
pub use enforcer::Enforcer;
pub use generation::Generation;
pub use kill_switch::{KillOrder, KillSwitch};
pub use pass::Pass;
pub use refusal::Refusal;
pub use request::facts::RequestContext;
pub use request::pass::RequestPass;
pub use resolver::{LookupError, this_machines_floor};
pub use route::Route;
pub use run_log::{LogSubscriber, RunLog, Summary, Watcher};
pub use status::{CountedRefusal, Rules, Status};
pub use time_limit::{Expiry, TimeLimit};
