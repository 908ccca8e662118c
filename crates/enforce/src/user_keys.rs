//! The user's keys that a run can read, and where each may go.

use policy::{Host, Origin, SecretActions, SecretKind};

use crate::enforcer::Enforcer;
use crate::generation::Generation;

/// How a key is the user's.
#[derive(Clone, Copy, PartialEq)]
pub enum KeyKind {
    Given,
    Login,
}

pub trait UserKeys: Send + Sync {
    fn kind_of(&self, key: &str, host: &Host) -> Option<KeyKind>;
    /// Those of the agents' logins, as they are now.
    fn login_tokens(&self) -> Vec<String>;
    /// Whether `host` belongs to a provider that one of those agents signs in to.
    fn is_provider(&self, host: &str) -> bool;
    /// Whether the project's git configuration has a password for `host`.
    fn has_remote_password(&self, host: &Host) -> bool;
}

impl Enforcer {
    /// For a local run, before its command starts. A daemon knows only the keys that it lends.
    pub fn set_user_keys(&self, keys: impl UserKeys + 'static) {
        self.shared.models.user_keys.get_or_init(|| Box::new(keys));
        self.notice_login(&self.generation());
    }

    pub(crate) fn user_keys(&self) -> Option<&dyn UserKeys> {
        self.shared.models.user_keys.get().map(Box::as_ref)
    }

    /// A refresh, inside a run or outside, reaches the user's file before a run has the new tokens.
    pub(crate) fn notice_login(&self, generation: &Generation) {
        self.user_keys().inspect(|keys| generation.vault.learn_agent_login(keys.login_tokens()));
    }

    pub(crate) fn is_provider(&self, host: &Host) -> bool {
        matches!(host, Host::Name(name) if self.user_keys().is_some_and(|keys| keys.is_provider(name.as_str())))
    }

    /// What happens to a secret on its way to `host`.
    pub(crate) fn secret_actions(&self, generation: &Generation, host: &Host, to: Origin) -> SecretActions {
        let actions = generation.policy.secret_actions(to);
        if self.is_provider(host) { actions.ignoring(SecretKind::AgentLogin) } else { actions }
    }
}
