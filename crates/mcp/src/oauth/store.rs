//! The logins under one server's name, by URL. They are in the state folder, which no run can read.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use config::files::{is_present, make_private_folder};
use config::{Places, Stamp};
use policy::UserError;
use secrecy::ExposeSecret;
use secrets::{OAuthClient, Token};
use serde::{Deserialize, Serialize};

use super::Challenge;

const FORMAT: u32 = 1;

#[derive(Clone)]
pub struct Logins {
    folder: PathBuf,
    pub(super) name: String,
}

#[derive(Serialize, Deserialize)]
struct Content {
    format: u32,
    servers: BTreeMap<String, Stored>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Stored {
    pub grant: Option<Grant>,
    pub issuer: Option<String>,
    pub client: ClientSettings,
    /// What the server has asked of a guard since the last sign-in.
    pub challenge: Option<Challenge>,
}

/// Of a client that was registered by hand.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClientSettings {
    pub id: Option<String>,
    pub secret: Option<String>,
    pub port: Option<u16>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Grant {
    pub token_url: String,
    pub resource: String,
    pub client: OAuthClient,
    pub scope: String,
    pub access: String,
    pub refresh: Option<String>,
    pub renew_at: Option<SystemTime>,
}

impl Grant {
    /// An issuer leaves out what stays the same.
    pub(super) fn take(&mut self, token: Token) {
        self.access = token.access.expose_secret().into();
        self.refresh = token.refresh.map(|it| it.expose_secret().into()).or(self.refresh.take());
        self.scope = token.scope.unwrap_or(std::mem::take(&mut self.scope));
        self.renew_at = token.lifetime.map(|it| SystemTime::now() + it - (it / 5).min(Duration::from_secs(60)));
    }

    pub(super) fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= SystemTime::now())
    }
}

impl Logins {
    /// `name` has passed `policy::server_name`.
    pub fn of(places: &Places, name: &str) -> Self {
        Self { folder: places.state.join("logins"), name: name.into() }
    }

    fn file(&self, ending: &str) -> PathBuf {
        self.folder.join(format!("{}.{ending}", self.name))
    }

    pub(super) fn stamp(&self) -> Option<Stamp> {
        Stamp::of(&self.file("json"))
    }

    fn all(&self) -> Result<BTreeMap<String, Stored>, UserError> {
        let file = self.file("json");
        if !is_present(&file) {
            return Ok(BTreeMap::new());
        }
        let content = config::read_bounded(&file).ok().and_then(|bytes| serde_json::from_slice::<Content>(&bytes).ok());
        let hint = format!("run `doorward mcp logout {}`, and sign in again", self.name);
        let unreadable =
            || UserError::new(format!("{} cannot be read, or is of a later release", file.display()), hint);
        content.filter(|it| it.format == FORMAT).map(|it| it.servers).ok_or_else(unreadable)
    }

    pub fn urls(&self) -> Result<Vec<String>, UserError> {
        Ok(self.all()?.into_keys().collect())
    }

    pub(super) fn read(&self, url: &str) -> Result<Stored, UserError> {
        Ok(self.all()?.remove(url).unwrap_or_default())
    }

    /// A refresh token may be good only once, so guards side by side take turns.
    fn lock(&self) -> Result<File, UserError> {
        let file = self.file("lock");
        let locked =
            make_private_folder(&self.folder).and_then(|()| File::create(&file)).and_then(|it| it.lock().map(|()| it));
        locked.map_err(UserError::cannot("lock", &file, "check the state folder's disk"))
    }

    fn write(&self, servers: BTreeMap<String, Stored>) -> Result<(), UserError> {
        let text = serde_json::to_vec(&Content { format: FORMAT, servers });
        config::replace_file(
            &self.file("json"),
            &text.map_err(|error| UserError::new(error.to_string(), "check the clock"))?,
        )
    }

    pub(super) fn change<T>(&self, url: &str, change: impl FnOnce(&mut Stored) -> T) -> Result<T, UserError> {
        let (_locked, mut servers) = (self.lock()?, self.all()?);
        let outcome = change(servers.entry(url.into()).or_default());
        self.write(servers).map(|()| outcome)
    }

    /// So that a sign-in needs only the name.
    pub fn remember(&self, url: &str, client: ClientSettings) -> Result<(), UserError> {
        self.change(url, |stored| {
            if client.id.is_some() && client.id != stored.client.id {
                (stored.client, stored.issuer) = (client, None);
            }
        })
    }

    /// Forgets the tokens and any client's secret, and returns whether there were tokens.
    pub fn forget(&self) -> Result<bool, UserError> {
        let (_locked, all) = (self.lock()?, self.all().unwrap_or_default());
        let had_some = all.values().any(|stored| stored.grant.is_some());
        let emptied =
            |stored: Stored| Stored { client: ClientSettings { secret: None, ..stored.client }, ..Stored::default() };
        self.write(all.into_iter().map(|(url, stored)| (url, emptied(stored))).collect()).map(|()| had_some)
    }
}
