//! Tells the enforcer which keys are the user's.

use std::ffi::OsString;

use config::RunScope;
use enforce::{Enforcer, KeyKind};
use workspace::UserKeys;

/// Call it before the command starts, which could change the project's `.env`.
pub(crate) fn tell(enforcer: &Enforcer, run_scope: &RunScope, variables: &[(OsString, OsString)]) {
    let keys = UserKeys::new(run_scope, &enforcer.generation().policy, variables);
    enforcer.set_user_keys(move |key, host| match keys.is_login(key) {
        true => Some(KeyKind::Login),
        false => keys.is_given(key, host).then_some(KeyKind::Given),
    });
}
