//! Finds whose a token is, and the runs that exist for them.

use std::path::PathBuf;
use std::sync::Arc;

use policy::UserError;
use secrets::{API_TOKEN, is_same_secret, secret_in};

use crate::caller::{Caller, unauthenticated};
use crate::entry::{ANONYMOUS, RunEntry};
use crate::failure::Failure;
use crate::node::Node;
use crate::oidc::Issuer;
use crate::tables::{Labels, Role, Row, hash};
use crate::tokens::PREFIX;

/// What a token can be held against.
pub(crate) struct Access {
    api_token: String,
    issuers: Vec<Issuer>,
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
