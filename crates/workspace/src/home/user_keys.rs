//! Tells the keys and logins that the user gave a run from those that it got elsewhere.

use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::{Mutex, OnceLock};

use config::RunScope;
use config::files::read_text;
use policy::{Api, Host, Issuers, Policy};
use sandbox::lock;
use secrecy::SecretString;

use super::agents::{AGENT_FOLDERS, AgentFolder};
use super::passwords::STAND_IN;
use super::providers::Provider;
use crate::remotes::{RemoteLogin, remote_logins};

const GEMINI_API: &str = "generativelanguage.googleapis.com";

pub struct UserKeys {
    run_scope: RunScope,
    /// The run's variables and the project's `.env`, as they were at the start.
    given: Vec<String>,
    given_words: OnceLock<HashSet<String>>,
    agents: Vec<&'static AgentFolder>,
    /// Every token that the user's login files were seen to hold. One that was replaced is still the user's.
    logins: Mutex<HashSet<String>>,
    /// Set if the user has a key in Gemini CLI's encrypted file, which is then taken to be the first that the run shows.
    encrypted: Option<OnceLock<String>>,
    /// As issuers they are numbered after the providers.
    remotes: Vec<RemoteLogin>,
}

impl UserKeys {
    /// Call it before the command starts.
    pub fn new(run_scope: &RunScope, policy: &Policy, variables: &[(OsString, OsString)]) -> Self {
        let (places, uses) = (&run_scope.places, &policy.document().uses);
        let files = [&places.project, &places.working].map(|folder| read_text(&folder.join(".env")));
        let values = variables.iter().map(|(_, value)| value.to_string_lossy().into_owned());
        let agents = Vec::from_iter(AGENT_FOLDERS.iter().filter(|agent| uses.contains(agent.name)));
        let has_encrypted = |agent: &&AgentFolder| {
            agent.name == "gemini" && agent.file("gemini-credentials.json", places).is_some_and(|file| file.exists())
        };
        Self {
            given: values.chain(files.into_iter().flatten()).collect(),
            given_words: OnceLock::new(),
            logins: Mutex::new(agents.iter().flat_map(|agent| agent.users_tokens(places)).map(|it| it.0).collect()),
            remotes: remote_logins(places),
            encrypted: agents.iter().any(has_encrypted).then(OnceLock::new),
            agents,
            run_scope: run_scope.clone(),
        }
    }

    pub fn is_given(&self, key: &str, host: &Host) -> bool {
        // A variable may hold a whole header, and a file's line a name and quotes.
        let words = || {
            let words =
                self.given.iter().flat_map(|text| text.split(|c: char| c.is_whitespace() || "\"',".contains(c)));
            let with_values =
                words.flat_map(|word| [word, word.split_once(['=', ':']).map_or(word, |(_, value)| value)]);
            with_values.chain(self.given.iter().map(|whole| whole.trim())).map(str::to_owned).collect()
        };
        let encrypted = || self.encrypted.as_ref().filter(|_| host.to_string() == GEMINI_API);
        key == STAND_IN
            || self.given_words.get_or_init(words).contains(key)
            || encrypted().is_some_and(|first| first.get_or_init(|| key.into()) == key)
    }

    /// Those that the user's login files hold now.
    pub fn login_tokens(&self) -> Vec<(String, Issuers)> {
        let tokens = self.agents.iter().flat_map(|agent| agent.users_tokens(&self.run_scope.places));
        tokens.map(|(token, provider)| (token, Issuers::one(provider as usize))).collect()
    }

    /// What may be secret in each remote's URL, by the name of its part.
    pub fn remote_secrets(&self) -> impl Iterator<Item = (Issuers, Vec<(String, SecretString)>)> {
        // One password may serve several hosts.
        self.remotes.iter().map(|login| {
            let issuers = self.remotes_that(|other| other.shares_a_secret_with(login));
            (issuers, login.secrets.iter().map(|(part, value)| ((*part).into(), value.as_str().into())).collect())
        })
    }

    fn remotes_that(&self, is_meant: impl Fn(&RemoteLogin) -> bool) -> Issuers {
        let numbered = self.remotes.iter().zip(Provider::ALL.len()..).filter(|(login, _)| is_meant(login));
        numbered.fold(Issuers::NONE, |all, (_, number)| all.and(Issuers::one(number)))
    }

    /// Those whose host this is. `gateway` is its API, if it is an endpoint of the user's own.
    pub fn issuers_at(&self, host: &Host, gateway: Option<Api>) -> Issuers {
        let providers = Provider::ALL.into_iter().filter(|it| !self.agents.is_empty() && it.is_at(host, gateway));
        providers.fold(self.remotes_that(|login| login.host == *host), |all, it| all.and(Issuers::one(it as usize)))
    }

    /// The user's files are read again for one that is not known, since a refresh replaces it there.
    pub fn is_login(&self, key: &str) -> bool {
        let mut logins = lock(&self.logins);
        if !logins.contains(key) {
            logins.extend(self.login_tokens().into_iter().map(|it| it.0));
        }
        logins.contains(key) || self.run_scope.issued.holds(key)
    }
}
