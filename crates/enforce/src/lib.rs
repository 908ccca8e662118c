//! Makes one decision for a run: judge it, ask a person if need be, count it, and record it. Only then is a
//! [`Pass`] made, without which the proxy dials nothing.

#![forbid(unsafe_code)]

mod approvals;
mod arguments;
mod asking;
mod client;
mod commands;
mod company_proxy;
mod connect;
mod decisions;
mod door_state;
mod enforcer;
mod exchange;
mod generation;
mod logins;
mod lookup;
mod models;
mod nodes;
mod pass;
mod program_starts;
mod push;
mod refusal;
mod request;
mod request_head;
mod resolver;
mod run_log;
mod searches;
mod spending;
mod status;
#[cfg(test)]
mod tests;
mod time_limit;
mod token_bucket;
mod tool;
mod triggers;
mod unsent;
mod upload_share;
mod usage;
mod user_keys;
mod withdrawal;

pub use approvals::question::Question;
pub use approvals::subject::{
    ApprovalSubject, Consent, Pending, PolicyEdit, QuestionDetails, Reply, ReplyError, Unapproved,
};
pub use arguments::masked_command;
pub use asking::consult::{Approved, WatchedClient};
pub use client::Client;
pub use company_proxy::{Proxies, Proxy, ProxyKind, Route};
pub use enforcer::{Enforcer, KillOrder, KillSwitch};
pub use exchange::Exchange;
pub use generation::Generation;
pub use lookup::{LookupKind, owner_of};
pub use models::call::ModelPass;
pub use nodes::NodeReport;
pub use pass::Pass;
pub use push::Push;
pub use record::transcript::Lines as TranscriptLines;
pub use refusal::{HintScope, IN_A_PUSH, QUICK_ACTION, Refusal};
pub use request::pass::RequestPass;
pub use request_head::{METHOD_OVERRIDES, RequestContext};
pub use resolver::{LookupError, this_machines_floor};
pub use run_log::{LogSubscriber, RunLog, Summary, Watcher};
pub use spending::accounts::{BudgetBalance, budget_balances, key_of_run};
pub use spending::budget_store::{BudgetStore, LocalBudgets, Work};
pub use spending::shares::SpendShares;
pub use status::{CountedRefusal, Rules, Status};
pub use time_limit::{Expiry, TimeLimit};
pub use upload_share::{OtherShares, UploadShare};
pub use user_keys::{KeyKind, UserKeys};
