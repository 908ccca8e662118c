//! Tells the keys and logins that the user gave a run from those that it got elsewhere.

use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::{Mutex, OnceLock};

use config::RunScope;
use config::files::read_text;
use policy::{Host, Policy};
use sandbox::lock;

use super::agents::{AGENT_FOLDERS, AgentFolder};
use super::passwords::STAND_IN;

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
            logins: Mutex::new(agents.iter().flat_map(|agent| agent.users_tokens(places)).collect()),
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
    pub fn login_tokens(&self) -> Vec<String> {
        self.agents.iter().flat_map(|agent| agent.users_tokens(&self.run_scope.places)).collect()
    }

    pub fn is_provider(&self, host: &str) -> bool {
        let mut domains = self.agents.iter().flat_map(|agent| &agent.login).flat_map(|login| login.domains);
        domains.any(|domain| host.strip_suffix(domain).is_some_and(|below| below.is_empty() || below.ends_with('.')))
    }

    /// The user's files are read again for one that is not known, since a refresh replaces it there.
    pub fn is_login(&self, key: &str) -> bool {
        let mut logins = lock(&self.logins);
        if !logins.contains(key) {
            logins.extend(self.login_tokens());
        }
        logins.contains(key) || self.run_scope.issued.holds(key)
    }
}
