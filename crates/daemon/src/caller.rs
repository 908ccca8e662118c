//! Who calls the routes or uses the console, and what they may see and do.

use axum::http::StatusCode;
use config::Halts;
use policy::UserError;
use record::Operator;
use secrets::API_TOKEN;

use crate::entry::ANONYMOUS;
use crate::failure::Failure;
use crate::tables::{Labels, Role};

#[derive(Clone)]
pub(crate) struct Caller {
    pub name: String,
    pub role: Role,
    /// Only the runs that have them all exist for it.
    pub labels: Labels,
    pub via: &'static str,
}

impl Caller {
    /// Whoever can run a command on the state folder can do anything.
    pub(crate) fn local_user() -> Self {
        Self { name: sandbox::User::current().name, role: Role::Admin, labels: Labels::new(), via: "command line" }
    }

    pub(crate) fn has_all_runs(&self) -> bool {
        self.labels.is_empty()
    }

    pub(crate) fn require(&self, role: Role) -> Result<(), Failure> {
        match self.role >= role {
            true => Ok(()),
            false => {
                Err(self.forbidden(&format!("has the role {}", self.role), &format!("that takes the role {role}")))
            }
        }
    }

    pub(crate) fn require_all_runs(&self) -> Result<(), Failure> {
        if self.has_all_runs() { Ok(()) } else { Err(self.beyond_labels("that takes a token without labels")) }
    }

    pub(crate) fn beyond_labels(&self, hint: &str) -> Failure {
        self.forbidden(&format!("acts only on runs with {}", in_words(&self.labels)), hint)
    }

    pub(crate) fn forbidden(&self, why: &str, hint: &str) -> Failure {
        Failure::new(StatusCode::FORBIDDEN, UserError::new(format!("the token {} {why}", self.name), hint))
    }

    /// `labels` are all of that run's. The node's own run has the lines about every other.
    pub(crate) fn sees(&self, name: &str, labels: &Labels) -> bool {
        self.has_all_runs() || name != ANONYMOUS && Halts::selects(&self.labels, labels)
    }

    /// An error in the daemon's files quotes them, and those are not a labelled token's to read.
    pub(crate) fn told_of_settings(&self, error: String) -> String {
        if self.has_all_runs() { error } else { "a file has an error, which the daemon's log names".into() }
    }

    pub(crate) fn did(&self, action: &str, target: &str) -> Operator {
        let (by, via) = (self.name.clone(), self.via.into());
        Operator { by, via, action: action.into(), target: target.into(), ..Operator::default() }
    }
}

pub(crate) fn in_words(labels: &Labels) -> String {
    Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
}

pub(crate) fn unauthenticated(why: &str) -> Failure {
    let hint = format!("send `Authorization: Bearer` and ${API_TOKEN}, or a token from `doorward token create`");
    Failure::new(StatusCode::UNAUTHORIZED, UserError::new(format!("{}: {why}", policy::Reason::Unauthenticated), hint))
}
