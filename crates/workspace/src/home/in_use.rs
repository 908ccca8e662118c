//! A home while a run uses it: what goes in at the start, what is kept current, and what goes back at the end.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use config::{Places, Stamp};
use rustix::fs::Mode;
use sandbox::lock;

use super::agents::AgentFolder;
use super::conversations::{self, Direction};
use super::copies::{MAX_SETTINGS, SettingsCopy};
use super::layout::Layout;
use super::logins::NewLogin;
use super::packages;
use super::placeholders::{self, Placeholder, make_parent, move_aside};
use super::store::{AGENTS, HOME, Home, State};
use crate::folder::{Folder, unless_missing};
use crate::temporary::Temporary;

/// What a run's walls call for. Paths start at the home's root.
pub(crate) struct HomePlan {
    pub places: Places,
    pub layout: Layout,
    /// Where the run finds its home.
    pub path: PathBuf,
    pub agents: Vec<&'static AgentFolder>,
    pub bundles: Vec<String>,
    pub placeholders: BTreeMap<PathBuf, Placeholder>,
    pub copies: Vec<SettingsCopy>,
    /// Files that are copied as they are, when the user's have changed.
    pub mirrored: Vec<(PathBuf, PathBuf)>,
    /// The variables whose stored keys the door lends.
    pub lent: Vec<String>,
    /// What the run reads in place of its credentials.
    pub stand_ins: Vec<String>,
    pub issued: config::IssuedTokens,
}

pub struct HomeInUse {
    home: Home,
    plan: HomePlan,
    live: File,
    /// The stamps of the user's files and of the run's logins: at the last look, and when they were last followed.
    seen: Mutex<[Vec<Option<Stamp>>; 2]>,
    logins_at_start: Vec<Option<Stamp>>,
    pub(crate) temporary: Mutex<Option<Temporary>>,
}

impl AgentFolder {
    /// The run's own, from the home's root.
    pub(crate) fn own(&self) -> PathBuf {
        Path::new(AGENTS).join(self.name)
    }
}

impl HomePlan {
    fn login_stamps(&self, home: &Home) -> Vec<Option<Stamp>> {
        let file = |agent: &&AgentFolder| Some(home.root.join(agent.own()).join(agent.login.as_ref()?.file));
        self.agents.iter().map(|agent| Stamp::of(&file(agent)?)).collect()
    }

    fn new_login(&self, root: &Folder, agent: &AgentFolder) -> Option<NewLogin> {
        let text = root.read(&agent.own().join(agent.login.as_ref()?.file), MAX_SETTINGS).ok()?;
        let login = NewLogin::find(agent, &String::from_utf8(text).ok()?, &self.places)?;
        (!self.stand_ins.iter().any(|stand_in| login.holds(stand_in))).then_some(login)
    }

    /// Returns what the user should be told.
    fn follow(&self, root: &Folder, state: &mut State) -> io::Result<Vec<String>> {
        for copy in &self.copies {
            // A key that came after the start is not lent, so a stand-in for it would not work.
            let keys = copy
                .of_agent
                .filter(|(agent, _)| !agent.keys.is_empty())
                .map(|(agent, _)| agent.stored_keys(&self.places));
            if keys.iter().flat_map(BTreeMap::keys).all(|variable| self.lent.iter().any(|lent| lent == variable)) {
                copy.follow(root, state, &self.places, &self.path)?;
            }
        }
        let first_logins =
            self.agents.iter().filter_map(|agent| self.new_login(root, agent)).filter(|it| !it.replaces_one);
        Ok(first_logins.filter(|login| login.is_among(&self.issued)).map(|login| self.adopt(&login)).collect())
    }

    fn adopt(&self, login: &NewLogin) -> String {
        match login.adopt() {
            Ok(()) => format!("the sign-in that was made inside is saved in {}", self.places.shown(&login.file)),
            Err(error) => format!("the sign-in that was made inside stays there: {error}"),
        }
    }

    fn mirror(&self, root: &Folder, state: &mut State) -> io::Result<()> {
        for (source, place) in &self.mirrored {
            let stamp = Stamp::of(source);
            if let Ok(mut file) = record::open_regular(source)
                && (state.stamps.insert(source.into(), stamp) != Some(stamp) || root.stat_at(place)?.is_none())
            {
                let (folder, name) = make_parent(root, place)?;
                folder.replace(name, Mode::RUSR | Mode::WUSR, |copy| io::copy(&mut file, copy).map(drop))?;
            }
        }
        Ok(())
    }

    /// Both ways, since a run that was killed has carried nothing back.
    fn exchange_conversations(&self, root: &Folder, state: &mut State) -> Vec<String> {
        let mut notes = Vec::new();
        for agent in &self.agents {
            let Some((name, real)) = conversations::folder_of(agent.name).zip(agent.real(&self.places)) else {
                continue;
            };
            let (real, own) = (real.join(name), agent.own().join(name));
            let (key, now) = ((agent.name.to_owned(), self.places.working.clone().into()), SystemTime::now());
            let since = state.exchanged.get(&key).copied().unwrap_or(SystemTime::UNIX_EPOCH);
            let exchange = || {
                if let Some(source) = unless_missing(root.at(&own))? {
                    conversations::carry(
                        agent.name,
                        &self.places,
                        (&source, Direction::Out),
                        || Folder::make(&real),
                        since,
                    )?;
                }
                let Some(source) = unless_missing(Folder::open(&real))? else { return Ok(()) };
                let target = || root.make_at(&own, Mode::RWXU, move_aside);
                conversations::carry(agent.name, &self.places, (&source, Direction::In), target, since)
            };
            match exchange() {
                Ok(()) => drop(state.exchanged.insert(key, now)),
                Err(error) => {
                    notes.push(format!("cannot carry conversations to or from {}: {error}", self.places.shown(&real)))
                }
            }
        }
        notes
    }
}

impl HomeInUse {
    pub(crate) fn enter(home: Home, plan: HomePlan, notes: &mut Vec<String>) -> io::Result<Self> {
        let live = home.enter(|root, state, is_alone| {
            for agent in &plan.agents {
                root.make_at(&agent.own(), Mode::RWXU, move_aside)?;
            }
            placeholders::make(root, state, &plan.placeholders, is_alone)?;
            // Scripts take it for granted.
            let cache = Path::new(HOME).join(".cache");
            if root.stat_at(&cache)?.is_none() {
                root.make_at(&cache, Mode::RWXU, move_aside)?;
            }
            notes.extend(plan.follow(root, state)?);
            plan.mirror(root, state)?;
            notes.extend(plan.exchange_conversations(root, state));
            let copied = packages::copy_locked(root, state, (&plan.places, &plan.layout), &plan.bundles);
            notes.extend(copied.err().map(|error| format!("cannot copy your downloaded packages to the run: {error}")));
            Ok(())
        })?;
        let logins_at_start = plan.login_stamps(&home);
        Ok(Self { home, plan, live, seen: Mutex::default(), logins_at_start, temporary: Mutex::default() })
    }

    /// Whether `keep_current` has anything to do.
    pub fn has_agents(&self) -> bool {
        !self.plan.agents.is_empty()
    }

    /// Brings in the user's edits and renewed logins, and takes a first sign-in out. Returns what to tell the user.
    /// A change counts at the second look, so that an editor, or an agent that has renewed its login, can finish saving.
    pub fn keep_current(&self) -> Vec<String> {
        let sources = self.plan.copies.iter().map(|copy| Stamp::of(&copy.source));
        let (now, [looked, followed]) =
            (Vec::from_iter(sources.chain(self.plan.login_stamps(&self.home))), &mut *lock(&self.seen));
        if std::mem::replace(looked, now) != *looked || std::mem::replace(followed, looked.clone()) == *followed {
            return Vec::new();
        }
        self.follow()
    }

    fn follow(&self) -> Vec<String> {
        let followed = self.home.change(|root, state| self.plan.follow(root, state));
        followed.unwrap_or_else(|error| vec![format!("the run's home does not follow your settings: {error}")])
    }

    /// Call it once every process of the run has ended. `confirm` puts a question to the user, if one can be asked.
    pub fn finish(&self, confirm: impl Fn(&str) -> bool) -> Vec<String> {
        let (plan, mut notes) = (&self.plan, Vec::new());
        lock(&self.temporary).take();
        if self.has_agents() {
            notes = self.follow();
            let exchanged = self.home.change(|root, state| Ok(plan.exchange_conversations(root, state)));
            notes.extend(exchanged.unwrap_or_else(|error| vec![format!("cannot carry conversations back: {error}")]));
        }
        let stamps = plan.login_stamps(&self.home).into_iter().zip(&self.logins_at_start);
        for (agent, _) in plan.agents.iter().zip(stamps).filter(|(_, (now, then))| now != *then) {
            let Some(login) = Folder::open(&self.home.root).ok().and_then(|root| plan.new_login(&root, agent)) else {
                continue;
            };
            let file = plan.places.shown(&login.file);
            notes.push(
                match confirm(&format!("the run has another login than yours in {file}. Use it outside too?")) {
                    true => plan.adopt(&login),
                    false => format!("the run has another login than yours in {file}; it stays in the run's home, and no model's host is sent it"),
                },
            );
        }
        let tidied = self.live.set_modified(SystemTime::now()).and_then(|()| Home::clear_old_caches(&plan.places));
        notes.extend(tidied.err().map(|error| format!("cannot clear old caches: {error}")));
        notes
    }
}
