//! The homes in the state folder: one for each project, and one for each of its MCP servers.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use config::files::{entries_of, make_private_folder};
use config::{Places, Stamp};
use serde::{Deserialize, Serialize};

use super::layout::CACHES;
use crate::folder::{Folder, unless_missing};
use crate::locks;

/// The folder that a run gets as its home.
pub(crate) const HOME: &str = "home";
/// Each agent's folder lies apart, so that only a run with that agent's bundle can read its login.
pub(crate) const AGENTS: &str = "agents";

/// Whose home it is: the server's name, a zero byte, and the project.
const OWNER: &str = "owner";
const STATE: &str = "state-1";
/// Every live run shares this lock. Its time is that of the last use.
const LIVE: &str = "live";
/// Held while doorward changes the home.
const BUSY: &str = "busy";

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const KEEP_CACHES_FOR: Duration = DAY.saturating_mul(30);

/// What doorward remembers about a home. Paths start at its root.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub copies: BTreeMap<OsString, Copied>,
    /// What was made only so that something of the user's can appear there.
    pub placeholders: BTreeSet<OsString>,
    /// When each agent's conversations were last exchanged, by working folder.
    pub exchanged: BTreeMap<(String, OsString), SystemTime>,
    /// Of the lock files and public keys that were last copied from.
    pub stamps: BTreeMap<OsString, Option<Stamp>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Copied {
    pub stamp: Option<Stamp>,
    /// The path at which the run found its home, which the copy may name.
    pub home: OsString,
    /// The user's version, as the run got it.
    pub text: String,
}

pub struct Home {
    pub(crate) root: PathBuf,
    pub project: PathBuf,
    pub server: Option<String>,
}

impl Home {
    pub(crate) fn of(places: &Places, server: Option<&str>) -> Self {
        let mut home = Self { root: PathBuf::new(), project: places.project.clone(), server: server.map(Into::into) };
        // Short, since tools make sockets below it, and their paths are limited to about 100 bytes.
        let key = hex::encode(&ring::digest::digest(&ring::digest::SHA256, &home.owner()).as_ref()[..6]);
        home.root = config::paths::resolve(&places.state).target.join("homes").join(key);
        home
    }

    fn owner(&self) -> Vec<u8> {
        [self.server.as_deref().unwrap_or_default().as_bytes(), self.project.as_os_str().as_encoded_bytes()].join(&0)
    }

    pub fn all(places: &Places) -> Vec<Self> {
        let read = |root: PathBuf| {
            let owner = fs::read(root.join(OWNER)).ok()?;
            let (server, project) = owner.split_at(owner.iter().position(|byte| *byte == 0)?);
            let server = Some(String::from_utf8_lossy(server).into_owned()).filter(|name| !name.is_empty());
            Some(Self { root, project: OsString::from_vec(project[1..].into()).into(), server })
        };
        let mut homes = Vec::from_iter(entries_of(&places.state.join("homes")).filter_map(|entry| read(entry.path())));
        homes.sort_by(|one, other| (&one.project, &one.server).cmp(&(&other.project, &other.server)));
        homes
    }

    pub fn path(&self) -> PathBuf {
        self.root.join(HOME)
    }

    pub fn bytes(&self) -> io::Result<u64> {
        Folder::open(&self.root)?.size()
    }

    pub fn last_used(&self) -> io::Result<SystemTime> {
        self.root.join(LIVE).metadata()?.modified()
    }

    /// Makes it if need be, and counts the caller among its live runs until the file is dropped. `prepare` is told
    /// whether there is no other.
    pub(crate) fn enter(&self, prepare: impl FnOnce(&Folder, &mut State, bool) -> io::Result<()>) -> io::Result<File> {
        make_private_folder(&self.root)?;
        self.change(|root, state| {
            match unless_missing(fs::read(self.root.join(OWNER)))? {
                None => root.write(OWNER.as_ref(), &self.owner())?,
                Some(owner) if owner != self.owner() => return Err(io::Error::other("it is another project's")),
                Some(_) => {}
            }
            let is_alone = locks::if_free(&self.root.join(LIVE))?.is_some();
            let live = locks::shared(&self.root.join(LIVE))?;
            live.set_modified(SystemTime::now())?;
            make_private_folder(&self.path())?;
            prepare(root, state, is_alone).map(|()| live)
        })
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&Folder, &mut State) -> io::Result<T>) -> io::Result<T> {
        let (_busy, root) = (locks::exclusive(&self.root.join(BUSY))?, Folder::open(&self.root)?);
        // Without it, the user's files are only copied anew.
        let stored = fs::read(self.root.join(STATE)).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
        let before: State = stored.unwrap_or_default();
        let mut state = before.clone();
        let outcome = change(&root, &mut state);
        if state != before {
            root.write(STATE.as_ref(), &postcard::to_stdvec(&state).map_err(io::Error::other)?)?;
        }
        outcome
    }

    /// `None` if a run is live.
    fn while_unused(&self, work: impl FnOnce(&Folder) -> io::Result<()>) -> io::Result<Option<()>> {
        let _busy = locks::exclusive(&self.root.join(BUSY))?;
        locks::if_free(&self.root.join(LIVE))?.map(|_live| work(&Folder::open(&self.root)?)).transpose()
    }

    /// Returns false, and removes nothing, if a run is using it. The locks stay, since a run may be waiting for one.
    pub fn clear(&self) -> io::Result<bool> {
        let clear = |root: &Folder| [STATE, HOME, AGENTS, OWNER].iter().try_for_each(|it| root.remove_all(it.as_ref()));
        Ok(self.while_unused(clear)?.is_some())
    }

    /// Clears the caches of the homes that have long been unused. It looks once a day.
    pub(crate) fn clear_old_caches(places: &Places) -> io::Result<()> {
        let mark = places.state.join("homes/caches-cleared");
        let age = |time: io::Result<SystemTime>| time.ok().and_then(|time| time.elapsed().ok());
        if age(mark.metadata().and_then(|it| it.modified())).is_some_and(|age| age < DAY) {
            return Ok(());
        }
        locks::open(&mark)?.set_modified(SystemTime::now())?;
        for home in Self::all(places).iter().filter(|home| age(home.last_used()) > Some(KEEP_CACHES_FOR)) {
            home.while_unused(|root| {
                CACHES.iter().map(|cache| Path::new(HOME).join(cache)).try_for_each(|cache| {
                    let remove = |(folder, name): (Folder, &OsStr)| folder.remove_all(name);
                    unless_missing(root.parent_of(&cache).and_then(remove)).map(drop)
                })
            })?;
        }
        Ok(())
    }
}
