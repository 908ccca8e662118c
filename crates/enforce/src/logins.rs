//! Keeps the scanner aware of the agents' logins, and says which hosts may get them.

use policy::{Host, Issuers};

use crate::enforcer::Enforcer;
use crate::generation::Generation;
use crate::user_keys::UserKeys;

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

    /// Those whose secrets may go to `host`.
    pub(crate) fn issuers_at(&self, generation: &Generation, host: &Host, port: u16) -> Issuers {
        self.user_keys().map_or(Issuers::NONE, |keys| keys.issuers_at(host, generation.policy.own_api_at(host, port)))
    }
}
