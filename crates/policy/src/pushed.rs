//! A document that is pushed to the daemon. It is a layer like any other, but gets nothing of the
//! daemon's machine: no secret, and no private address that the daemon's own settings do not open.

use serde_json::Value;

use crate::judge::Index;
use crate::{
    AddressClass, Bundle, Decision, Document, Floor, Host, Mode, Policy, Question, Reason, SecretSource, UserError,
    Verdict,
};

const KEYS: &[&str] =
    &["version", "use", "mode", "network", "git", "limits", "models", "budgets", "secrets", "guard", "credentials"];

impl Document {
    /// What it holds that a push may not.
    pub fn unpushable(&self) -> Vec<UserError> {
        let stated = self.as_stated();
        let keys =
            |table: &Value| Vec::from_iter(table.as_object().into_iter().flat_map(|table| table.keys().cloned()));
        let guards = keys(&stated["guard"]).into_iter().filter(|key| key != "after_untrusted");
        let beyond = keys(&stated).into_iter().filter(|key| !KEYS.contains(&key.as_str()));
        let beyond = beyond.chain(guards.map(|key| format!("guard.{key}"))).map(|key| {
            UserError::new(
                format!("a pushed policy cannot hold `{key}`"),
                "keep to `use`, `mode`, `network`, `git`, `limits`, `models`, `budgets`, `secrets`, \
                 `guard.after_untrusted` and `credentials`",
            )
        });
        let credentials = self.grants.credentials.iter();
        let from_machine = credentials.filter(|(_, credential)| !matches!(credential.from, SecretSource::Pushed(_)));
        let from_machine = from_machine.map(|(name, _)| {
            UserError::new(
                format!("the credential `{name}` would be read on the daemon's machine"),
                "write `from = { pushed = \"NAME\" }`, and give the value in the body's `secrets`",
            )
        });
        let resources = (self.limits.of_resources() != crate::Limits::default()).then(|| {
            UserError::new(
                "the daemon cannot limit a client's memory, processes or cpus",
                "set those where the client runs",
            )
        });
        beyond.chain(from_machine).chain(resources).collect()
    }
}

impl Bundle {
    /// For a bundle that only a push asks for: what it would read from a variable comes from the push.
    pub(crate) fn take_secrets_from_push(&mut self) {
        self.grants.credentials.retain(|_, credential| {
            if let SecretSource::Env(name) = &credential.from {
                credential.from = SecretSource::Pushed(name.clone());
            }
            matches!(credential.from, SecretSource::Pushed(_))
        });
    }
}

impl Policy {
    /// `decision`, unless it leads to a private address only because a push allows that.
    pub(crate) fn restrict_pushed<'a>(
        &self,
        decision: Decision<'a>,
        question: &Question<'_>,
        floor: &Floor,
    ) -> Decision<'a> {
        let Some(own) = &self.own_private_rules else { return decision };
        let address = if let Host::Address(address) = question.host { Some(*address) } else { question.resolved };
        if address.is_none_or(|address| floor.space(address) != AddressClass::Private) || decision.refuses() {
            return decision;
        }
        // With every name allowed, only the floor is left to refuse.
        fn by<'a>(index: &'a Index, question: &Question<'_>, floor: &Floor) -> Decision<'a> {
            index.judge(question, floor, Verdict::Allow, Mode::Enforce)
        }
        let by_ceiling = self.ceilings().iter().map(|ceiling| by(&ceiling.policy.index, question, floor));
        let by_own = Some(by(own, question, floor)).filter(|opening| opening.verdict != Verdict::Deny);
        match by_ceiling.filter(|opening| opening.verdict == Verdict::Allow).chain(by_own).next() {
            Some(opening) => Decision {
                verdict: decision.verdict.max(opening.verdict),
                inspect: decision.inspect || opening.inspect,
                ..decision
            },
            None => Decision::refusal(Reason::PrivateAddress),
        }
    }
}
