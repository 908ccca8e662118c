//! Who calls the routes or uses the console, and what they may see and do.

use std::path::PathBuf;
use std::sync::Arc;

use axum::http::StatusCode;
use config::Halts;
use policy::UserError;
use record::Operator;
use secrets::{API_TOKEN, is_same_secret, secret_in};

use crate::entry::{ANONYMOUS, RunEntry};
use crate::failure::Failure;
use crate::node::Node;
use crate::oidc::Issuer;
use crate::tables::{Labels, Role, Row, hash};
use crate::tokens::PREFIX;

#[derive(Clone)]
pub(crate) struct Caller {
    pub name: String,
    pub role: Role,
    /// Only the runs that have them all exist for it.
    pub labels: Labels,
    pub via: &'static str,
}

/// What a token can be held against.
pub(crate) struct Access {
    api_token: String,
    issuers: Vec<Issuer>,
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

    /// A mistake in the daemon's files quotes them, and those are not a labelled token's to read.
    pub(crate) fn told_of_settings(&self, mistake: String) -> String {
        if self.has_all_runs() { mistake } else { "a file has a mistake, which the daemon's log names".into() }
    }

    pub(crate) fn did(&self, action: &str, target: &str) -> Operator {
        let (by, via) = (self.name.clone(), self.via.into());
        Operator { by, via, action: action.into(), target: target.into(), ..Operator::default() }
    }
}

pub(crate) fn in_words(labels: &Labels) -> String {
    Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
}

impl Access {
    /// `oidc` are the files that describe issuers.
    pub(crate) fn read(oidc: &[PathBuf]) -> Result<Self, UserError> {
        let hint = format!("set {API_TOKEN}, as from `openssl rand -hex 32`");
        let api_token =
            secret_in(API_TOKEN)?.ok_or_else(|| UserError::new("the routes have no token to ask for", hint))?;
        Ok(Self { api_token, issuers: oidc.iter().map(|file| Issuer::read(file)).collect::<Result<_, _>>()? })
    }

    /// It never waits, so that this token can halt runs while the database is down.
    pub(crate) fn holder_of_api_token(&self, token: &str, via: &'static str) -> Option<Caller> {
        let admin = || Caller { name: API_TOKEN.into(), role: Role::Admin, labels: Labels::new(), via };
        is_same_secret(&self.api_token, token).then(admin)
    }

    /// It asks the database each time, so a token that is revoked stops on every node at once.
    pub(crate) fn caller(&self, node: &Node, token: &str, via: &'static str) -> Result<Caller, Failure> {
        if let Some(caller) = self.holder_of_api_token(token, via) {
            return Ok(caller);
        }
        let caller = self.holder_of(node, token, via)?;
        // Every run has those unless its push names others.
        match node
            .settings()
            .labels(&Labels::new())
            .iter()
            .find(|(key, own)| policy::MACHINE_LABELS.contains(&key.as_str()) && caller.labels.get(*key) == Some(own))
        {
            Some((key, own)) => Err(caller.forbidden(
                &format!("has the daemon's own label {key}={own}, and would reach every run"),
                "give it another label",
            )),
            None => Ok(caller),
        }
    }

    fn holder_of(&self, node: &Node, token: &str, via: &'static str) -> Result<Caller, Failure> {
        if token.starts_with(PREFIX) {
            return match node.store.pool.token_with(&hash(token.as_bytes()))? {
                Some(stored) if stored.has_expired() => {
                    Err(unauthenticated(&format!("the token {} has expired", stored.name)))
                }
                Some(stored) => Ok(Caller { name: stored.name, role: stored.role, labels: stored.labels, via }),
                None => Err(unauthenticated("that token is not known, or was revoked")),
            };
        }
        let issuer = self.issuers.iter().find(|issuer| issuer.is_named_in(token));
        issuer.ok_or_else(|| unauthenticated("that is no token of this daemon"))?.caller(token, via)
    }
}

pub(crate) fn unauthenticated(why: &str) -> Failure {
    let hint = format!("send `Authorization: Bearer` and ${API_TOKEN}, or a token from `doorward token create`");
    Failure::new(StatusCode::UNAUTHORIZED, UserError::new(format!("{}: {why}", policy::Reason::Unauthenticated), hint))
}

pub(crate) fn no_such_run(name: &str) -> Failure {
    Failure::absent(format!("there is no run {}\n    hint: `GET /v1/runs` lists them", record::inert(name)))
}

impl Node {
    pub(crate) fn shows(&self, caller: &Caller, row: &Row) -> bool {
        caller.has_all_runs() || caller.sees(&row.name, &self.settings().labels(&row.spec.labels))
    }

    /// The run that holds a name now.
    pub(crate) fn run_named(&self, caller: &Caller, name: &str) -> Result<Arc<RunEntry>, Failure> {
        let entry =
            if name == ANONYMOUS { Some(self.own.clone()) } else { self.store.named(name)?.map(|row| self.adopt(row)) };
        entry.filter(|entry| self.shows(caller, &entry.row())).ok_or_else(|| no_such_run(name))
    }

    /// The newest run of that name, or else the one of that id, be it deleted.
    pub(crate) fn run_ever_named(&self, caller: &Caller, wanted: &str) -> Result<Arc<RunEntry>, Failure> {
        let is_own = wanted == ANONYMOUS || wanted == self.own.row().id;
        let entry =
            if is_own { Some(self.own.clone()) } else { self.store.ever_named(wanted)?.map(|row| self.adopt(row)) };
        entry.filter(|entry| self.shows(caller, &entry.row())).ok_or_else(|| no_such_run(wanted))
    }
}
