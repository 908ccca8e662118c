//! Tells the enforcer which keys are the user's.

use std::ffi::OsString;

use config::RunScope;
use enforce::{Enforcer, KeyKind};
use policy::Host;

struct UserKeys {
    keys: workspace::UserKeys,
    /// Those whose URL in git's configuration has a password.
    remotes: Vec<Host>,
}

impl enforce::UserKeys for UserKeys {
    fn kind_of(&self, key: &str, host: &Host) -> Option<KeyKind> {
        match self.keys.is_login(key) {
            true => Some(KeyKind::Login),
            false => self.keys.is_given(key, host).then_some(KeyKind::Given),
        }
    }

    fn login_tokens(&self) -> Vec<String> {
        self.keys.login_tokens()
    }

    fn is_provider(&self, host: &str) -> bool {
        self.keys.is_provider(host)
    }

    fn has_remote_password(&self, host: &Host) -> bool {
        self.remotes.contains(host)
    }
}

/// Call it before the command starts, which could change the project's files.
pub(crate) fn tell(enforcer: &Enforcer, run_scope: &RunScope, variables: &[(OsString, OsString)]) {
    let generation = enforcer.generation();
    let (remotes, passwords): (_, Vec<_>) = workspace::remote_passwords(&run_scope.places).into_iter().unzip();
    generation.learn_project_secrets(".git/config", passwords.into_iter().map(|it| ("url".into(), it)).collect());
    enforcer
        .set_user_keys(UserKeys { keys: workspace::UserKeys::new(run_scope, &generation.policy, variables), remotes });
}
