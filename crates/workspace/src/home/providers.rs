//! Those with whom the agents sign in.

use policy::{Api, Host};

#[derive(Clone, Copy)]
pub(crate) enum Provider {
    Anthropic,
    OpenAi,
    Google,
    GitHub,
}

impl Provider {
    pub(super) const ALL: [Self; 4] = [Self::Anthropic, Self::OpenAi, Self::Google, Self::GitHub];

    /// Whether an agent may show its login there. `gateway` is the API of an endpoint of the user's own.
    pub(super) fn is_at(self, host: &Host, gateway: Option<Api>) -> bool {
        // Not all of `googleapis.com` and `github.com`, where anybody can keep files.
        let (api, domains): (_, &[&str]) = match self {
            Self::Anthropic => (Some(Api::Anthropic), &["anthropic.com", "claude.ai", "claude.com"]),
            Self::OpenAi => (Some(Api::OpenAi), &["chatgpt.com", "openai.com"]),
            Self::Google => (
                Some(Api::Gemini),
                &[
                    "cloudcode-pa.googleapis.com",
                    "generativelanguage.googleapis.com",
                    "oauth2.googleapis.com",
                    "www.googleapis.com",
                ],
            ),
            Self::GitHub => (None, &["api.github.com", "ghe.com", "githubcopilot.com"]),
        };
        let is_in = |domain: &&str| {
            let Host::Name(name) = host else { return false };
            name.as_str().strip_suffix(domain).is_some_and(|below| below.is_empty() || below.ends_with('.'))
        };
        (gateway.is_some() && gateway == api) || domains.iter().any(is_in)
    }
}
