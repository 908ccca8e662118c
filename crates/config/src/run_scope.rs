//! What a run can write. Nothing there may decide what doorward runs or grants.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use secrecy::{ExposeSecret, SecretString};

use crate::Places;
use crate::forge_logins::ForgeLogin;
use crate::paths::{Resolved, resolve};

#[derive(Clone, Debug)]
pub struct RunScope {
    pub places: Places,
    /// False for a run with no walls, which could read them from the supervisor.
    pub lends_credentials: bool,
    pub writable: Vec<PathBuf>,
    /// The keys that the user's tools keep in files, each by the variable that it stands for if that is not set.
    pub stored: BTreeMap<String, SecretString>,
    /// Those of them that their tool can renew.
    pub(crate) renewable: BTreeMap<String, ForgeLogin>,
    pub issued: IssuedTokens,
    /// The secrets that came with its policy. `None` unless it is a client of the daemon.
    pub(crate) pushed: Option<BTreeMap<String, SecretString>>,
}

/// The tokens that a provider was seen to issue when the user signed in from inside the run. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct IssuedTokens(Arc<Mutex<Vec<SecretString>>>);

impl IssuedTokens {
    pub fn add(&self, token: &str) {
        let mut tokens = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let surplus = tokens.len().saturating_sub(63);
        tokens.drain(..surplus);
        tokens.push(token.into());
    }

    pub fn holds(&self, token: &str) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().any(|issued| issued.expose_secret() == token)
    }
}

impl RunScope {
    /// Before the policy is known, the project is all that a run is sure to write.
    pub fn of_project(places: &Places) -> Self {
        let is_home = places.home.as_ref().is_some_and(|home| home.starts_with(&places.project));
        Self {
            places: places.clone(),
            lends_credentials: true,
            pushed: None,
            stored: BTreeMap::new(),
            renewable: BTreeMap::new(),
            issued: IssuedTokens::default(),
            writable: Vec::from_iter((!is_home && places.project.parent().is_some()).then(|| places.project.clone())),
        }
    }

    /// A client of the daemon can write nothing on this machine.
    pub fn of_client(places: &Places, pushed: &BTreeMap<String, String>) -> Self {
        let pushed = Some(pushed.iter().map(|(name, secret)| (name.clone(), secret.as_str().into())).collect());
        let (writable, stored, renewable, issued) = Default::default();
        Self { places: places.clone(), lends_credentials: true, writable, stored, renewable, issued, pushed }
    }

    pub fn is_of_client(&self) -> bool {
        self.pushed.is_some()
    }

    pub fn holds(&self, resolved: &Path) -> bool {
        self.writable.iter().any(|folder| resolved.starts_with(folder))
    }

    /// Whether a run could change what is found at `path`.
    pub fn can_write(&self, path: &Path) -> bool {
        let Resolved { target, links } = resolve(path);
        links.iter().chain([&target]).any(|place| self.holds(place))
    }

    /// `PATH`, without the folders that a run can write.
    pub fn safe_path(&self) -> OsString {
        let all = std::env::var_os("PATH").unwrap_or_default();
        std::env::join_paths(
            std::env::split_paths(&all).filter(|folder| folder.is_absolute() && !self.can_write(folder)),
        )
        .unwrap_or_default()
    }
}
