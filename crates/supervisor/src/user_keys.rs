//! Tells the enforcer which keys are the user's.

use std::ffi::OsString;

use config::RunScope;
use enforce::{Enforcer, KeyKind};
use policy::{Api, Host, Issuers};

struct UserKeys(workspace::UserKeys);

impl enforce::UserKeys for UserKeys {
    fn kind_of(&self, key: &str, host: &Host) -> Option<KeyKind> {
        match self.0.is_login(key) {
            true => Some(KeyKind::Login),
            false => self.0.is_given(key, host).then_some(KeyKind::Given),
        }
    }

    fn login_tokens(&self) -> Vec<(String, Issuers)> {
        self.0.login_tokens()
    }

    fn issuers_at(&self, host: &Host, gateway: Option<Api>) -> Issuers {
        self.0.issuers_at(host, gateway)
    }
}

/// Call it before the command starts, which could change the project's files.
pub(crate) fn tell(enforcer: &Enforcer, run_scope: &RunScope, variables: &[(OsString, OsString)]) {
    let generation = enforcer.generation();
    let keys = workspace::UserKeys::new(run_scope, &generation.policy, variables);
    for (issuers, secrets) in keys.remote_secrets() {
        generation.learn_project_secrets(".git/config", issuers, secrets);
    }
    enforcer.set_user_keys(UserKeys(keys));
}
