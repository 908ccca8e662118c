//! A first sign-in from inside a run. The tokens that the door saw the provider issue are the only ones that become the
//! user's unasked, since a run can write any into its own file.

use config::{IssuedTokens, RunScope};
use serde::Deserialize;
use serde_json::Value;

use super::agents::{AGENT_FOLDERS, AgentFolder};
use super::logins::fields_as_json;

const COPILOT: &str = "github.com/login/oauth/access_token";
/// It makes a key for the login that the request carries, which the door has judged.
const CLAUDE_KEY: &str = "api.anthropic.com/api/oauth/claude_cli/create_api_key";

pub struct SignIn(IssuedTokens);

/// A field that is given twice is an error, since the provider might read the other.
#[derive(Deserialize)]
struct Grant {
    grant_type: String,
    refresh_token: Option<String>,
    subject_token: Option<String>,
}

fn agents_at(endpoint: &str) -> impl Iterator<Item = &'static AgentFolder> {
    AGENT_FOLDERS.iter().filter(move |agent| {
        let mut refreshes = agent.login.iter().flat_map(|login| login.refreshes);
        refreshes.any(|refresh| refresh.endpoint == endpoint) || (agent.name, endpoint) == ("copilot", COPILOT)
    })
}

impl SignIn {
    /// `endpoint` is a host and a path.
    pub fn is_endpoint(endpoint: &str) -> bool {
        endpoint == CLAUDE_KEY || agents_at(endpoint).next().is_some()
    }

    /// `None` unless it signs in an agent of these bundles for which the user has no login and no key.
    pub fn recognise(
        run_scope: &RunScope,
        is_in_use: impl Fn(&str) -> bool,
        (endpoint, content_type, body): (&str, &str, &[u8]),
    ) -> Option<Self> {
        let issued = &run_scope.issued;
        if endpoint == CLAUDE_KEY {
            return Some(Self(issued.clone()));
        }
        let grant: Grant = serde_json::from_str(&fields_as_json(content_type, body)?).ok()?;
        let is_first = || {
            let mut agents = agents_at(endpoint).filter(|agent| is_in_use(agent.name));
            // With a key the user needs no login, and one that is made inside may be a stranger's.
            let has_key = |name: &str| config::variable(name).is_some() || run_scope.stored.contains_key(name);
            agents.any(|agent| !agent.is_signed_in(&run_scope.places) && !agent.keys.iter().any(|it| has_key(it.2)))
        };
        let is_wanted = match &Vec::from_iter(grant.refresh_token.iter().chain(&grant.subject_token))[..] {
            [] => ["authorization_code", "device_code"].iter().any(|it| grant.grant_type.ends_with(it)) && is_first(),
            // A later step, as Codex trades its new login for a key.
            earlier => earlier.iter().all(|token| issued.holds(token)),
        };
        is_wanted.then(|| Self(issued.clone()))
    }

    /// Returns false if `answer` is not yet whole.
    pub fn complete(&self, answer: &[u8]) -> bool {
        let Ok(answer) = serde_json::from_slice::<Value>(answer) else { return false };
        let tokens = ["access_token", "refresh_token", "id_token", "raw_key"].map(|name| answer[name].as_str());
        tokens.into_iter().flatten().for_each(|token| self.0.add(token));
        true
    }
}
