//! Gives a run its own home and temporary folders: by mounts, or else by links and variables.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use config::files::{make_private_folder, read_text};
use config::paths::resolve;
use policy::{Policy, SecretSource};
use sandbox::{Access, Rung, lock};

use super::state::Walls;
use crate::Environment;
use crate::home::agents::{AGENT_FOLDERS, AgentFolder};
use crate::home::copies::SettingsCopy;
use crate::home::in_use::{HomeInUse, HomePlan};
use crate::home::layout::{CACHES, LOCKED_FOLDERS};
use crate::home::placeholders::Placeholder;
use crate::home::settings::of_gpg;
use crate::home::store::{HOME, Home};
use crate::temporary::Temporary;

/// Where a run finds its home if the user has none.
const WITHOUT_A_HOME: &str = "/dev/home";
const WITHOUT_A_RUNTIME_FOLDER: &str = "/dev/runtime";

pub(super) fn bundles_of(policy: &Policy) -> Vec<String> {
    policy.grants().filter_map(|(source, _)| Some(source.bundle?.to_string())).collect()
}

impl Walls {
    /// Decides which of the home's paths are the run's own, and reads the keys that the door is to lend. Returns the
    /// logins in the agents' folders that the policy grants as they are.
    pub(super) fn choose_own_paths(&mut self, policy: &Policy) -> Vec<PathBuf> {
        let (places, bundles, mut logins) = (self.run_scope.places.clone(), bundles_of(policy), Vec::new());
        let mut own = Vec::from_iter(CACHES.iter().chain(LOCKED_FOLDERS).map(PathBuf::from));
        own.extend(self.settings.iter().filter_map(|file| self.home.inside(file)));
        own.push(".claude.json".into());
        for agent in AGENT_FOLDERS {
            let Some((real, place)) = agent.real(&places).and_then(|it| Some((it.clone(), self.home.inside(&it)?)))
            else {
                continue;
            };
            own.push(place);
            if !agent.bundles.iter().any(|name| bundles.iter().any(|used| used == name)) {
                continue;
            }
            let is_the_home = |folder: &PathBuf| self.home.real.iter().any(|home| home.starts_with(folder));
            if self.run_scope.writable.iter().any(|folder| real.starts_with(folder) && !is_the_home(folder)) {
                logins.extend(agent.copied().map(|name| resolve(&real.join(name)).target));
            } else if !self.is_forbidden(&resolve(&real).target) {
                self.agents.push(agent);
            }
        }
        self.own = self.home.real.iter().flat_map(|home| own.iter().map(|place| home.join(place))).collect();

        let keys = self.agents.iter().flat_map(|agent| agent.stored_keys(&places));
        self.run_scope.stored = keys.map(|(variable, key)| (variable.to_owned(), key.into())).collect();
        let login = |lent: &policy::NamedCredential| match &lent.credential.from {
            SecretSource::Env(name) if name.starts_with("DOORWARD_LOGIN_") => Some(name.clone()),
            _ => None,
        };
        let wanted = std::collections::BTreeSet::from_iter(policy.credentials().iter().filter_map(login));
        if !wanted.is_empty() {
            let stored = Vec::from_iter(config::registry_logins(&self.run_scope));
            self.run_scope.stored.extend(stored.into_iter().filter(|(name, _)| wanted.contains(name)));
            wanted.iter().for_each(|name| self.run_scope.read_forge_login(name));
        }
        logins
    }

    pub(super) fn place_of(&self, agent: &AgentFolder) -> Option<PathBuf> {
        self.home.inside(&agent.real(&self.run_scope.places)?)
    }

    /// The user's own folders of the agents in use, where the home is granted whole.
    pub(super) fn close_agents_folders(&mut self) {
        let places = Vec::from_iter(
            self.agents.iter().filter_map(|agent| Some(self.home.real.as_ref()?.join(self.place_of(agent)?))),
        );
        for folder in places.iter().filter(|folder| self.is_visible(folder)).collect::<Vec<_>>() {
            self.add(folder, Access::Hidden { as_empty: true });
        }
    }

    /// Where the run's folder has what the run finds at `place` in its home.
    fn in_store(&self, place: &Path) -> PathBuf {
        let in_agents = |agent: &&AgentFolder| Some(agent.own().join(place.strip_prefix(self.place_of(agent)?).ok()?));
        self.agents.iter().find_map(in_agents).unwrap_or_else(|| Path::new(HOME).join(place)).components().collect()
    }

    /// What of the user's appears in the run's home, by its place there. None lies within another.
    fn appearing(&mut self) -> BTreeMap<PathBuf, PathBuf> {
        let mut all = std::mem::take(&mut self.elsewhere);
        let Some(home) = self.home.real.clone() else { return all };
        let is_granted = self.run_scope.holds(&home);
        let is_an_agents =
            |place: &Path| self.agents.iter().filter_map(|it| self.place_of(it)).any(|it| place.starts_with(it));
        let granted =
            self.mounts.iter().filter(|it| matches!(it.access, Access::Write | Access::Show | Access::Socket));
        let mut paths = Vec::from_iter(granted.map(|mount| mount.path.clone()));
        if is_granted && self.layout.rung != Rung::Netns {
            paths.extend(self.beside_own(&home));
        }
        let below_home = paths.into_iter().filter_map(|path| Some((path.strip_prefix(&home).ok()?.to_owned(), path)));
        all.extend(below_home.filter(|(place, _)| !place.as_os_str().is_empty()));
        all.retain(|place, _| !self.agents.iter().any(|agent| self.place_of(agent).as_ref() == Some(place)));
        // With mounts, a granted home is there as it is.
        all.retain(|place, _| !is_granted || self.layout.rung != Rung::Netns || is_an_agents(place));
        let outermost =
            all.iter().filter(|(place, _)| !place.ancestors().skip(1).any(|folder| all.contains_key(folder)));
        outermost.map(|(place, path)| (place.clone(), path.clone())).collect()
    }

    fn copies(&self, appearing: &BTreeMap<PathBuf, PathBuf>) -> Vec<SettingsCopy> {
        let places = &self.run_scope.places;
        let of_tools = self.settings.iter().filter_map(|file| Some((file.clone(), self.home.inside(file)?, None)));
        let of_agents = self.agents.iter().flat_map(|agent| agent.copied().map(move |name| (*agent, name)));
        let of_agents = of_agents.filter_map(|(agent, name)| {
            Some((agent.file(name, places)?, self.place_of(agent)?.join(name), Some((agent, name))))
        });
        let copy = |(source, place, of_agent): (PathBuf, PathBuf, Option<(&'static AgentFolder, _)>)| {
            let is_withheld = source.exists()
                && (self.is_forbidden(&resolve(&source).target) || !self.is_as_the_user_left_it(&source));
            // With no source, an earlier run's copy is removed.
            let source = if is_withheld { PathBuf::new() } else { source };
            let defaults = of_agent.and_then(|(agent, name)| agent.preface(name, &source));
            SettingsCopy { source, place: self.in_store(&place), of_agent, defaults }
        };
        let is_free = |(_, place, _): &(_, PathBuf, _)| !place.ancestors().any(|folder| appearing.contains_key(folder));
        of_tools.chain(of_agents).filter(is_free).map(copy).collect()
    }

    /// `server` is the name of an MCP server, which has a home apart, and `agent` the bundle of the agent that the command
    /// is. A run with no walls keeps the user's home.
    pub fn give_home(
        &mut self,
        (server, agent): (Option<&str>, Option<&str>),
        policy: &Policy,
        stand_ins: Vec<String>,
        environment: &mut Environment,
    ) -> io::Result<Option<HomeInUse>> {
        if self.layout.rung == Rung::None {
            return Ok(None);
        }
        let (home, has_mounts) = (Home::of(&self.run_scope.places, server), self.layout.rung == Rung::Netns);
        let path = if has_mounts { self.home.real.clone().unwrap_or(WITHOUT_A_HOME.into()) } else { home.path() };
        let appearing = self.appearing();
        let (mut copies, mut placeholders) = (self.copies(&appearing), BTreeMap::new());
        let has_gpg = self
            .mounts
            .iter()
            .any(|it| it.access == Access::Socket && it.path.to_string_lossy().contains("S.gpg-agent"));
        let for_gpg = of_gpg(&self.run_scope.places).into_iter().filter(|file| has_gpg && !self.is_forbidden(file));
        let for_gpg = for_gpg.filter_map(|file| Some((self.home.inside(&file)?, file)));
        let mirrored = for_gpg.filter(|(place, _)| !place.ancestors().any(|it| appearing.contains_key(it)));
        let mirrored = mirrored.map(|(place, file)| (file, self.in_store(&place))).collect();
        self.set_home_variables(&path, environment);
        self.keep_pnpms_store(&path, &mut copies, environment);
        if agent == Some("codex") && !has_mounts {
            // Its background server insists on /tmp, which is closed.
            for copy in copies.iter_mut().filter(|copy| matches!(copy.of_agent, Some((_, "config.toml")))) {
                copy.defaults = Some("features.daemon_auto_start = false".into());
            }
        }

        for (place, source) in &appearing {
            let placeholder = match source.symlink_metadata() {
                _ if !has_mounts => Placeholder::Link(source.clone()),
                Ok(found) if found.is_dir() => Placeholder::Folder,
                _ => Placeholder::File,
            };
            placeholders.insert(self.in_store(place), placeholder);
            if has_mounts && path.join(place) != *source {
                self.add(&path.join(place), Access::Mapped { source: source.clone(), writable: false });
            }
        }
        // Without mounts the user's own file lies above the project, and cargo and yarn fail on one that is closed.
        for copy in copies.iter().filter(|_| !has_mounts) {
            match copy.is_found_from(&self.run_scope.places) {
                Some(true) => self.add(&resolve(&copy.source).target, Access::Show),
                Some(false) => self.closed_above.push(copy.source.clone()),
                None => {}
            }
        }
        let is_granted = self.run_scope.holds(&path);
        let agents = self.agents.iter().filter_map(|agent| Some((self.place_of(agent)?, home.root.join(agent.own()))));
        for (place, source) in [(PathBuf::new(), home.path())].into_iter().chain(Vec::from_iter(agents)) {
            let (is_the_home, inside) =
                (place.as_os_str().is_empty(), path.join(&place).components().collect::<PathBuf>());
            if !is_the_home {
                let placeholder = if has_mounts { Placeholder::Folder } else { Placeholder::Link(source.clone()) };
                placeholders.insert(Path::new(HOME).join(&place), placeholder);
            }
            if !has_mounts {
                self.add(&source, Access::Write);
            } else if !(is_the_home && is_granted) {
                self.mounts.retain(|mount| mount.path != inside);
                self.add(&inside, Access::Mapped { source, writable: true });
            }
        }
        if !has_mounts && self.home.real.iter().any(|home| self.run_scope.holds(home)) {
            self.notes.push(format!("on this rung a new entry of `~` goes to the run's own home, {}", path.display()));
        }
        (self.home_path, self.home_root) = (path.clone(), home.root.clone());

        let (places, layout) = (self.run_scope.places.clone(), self.home.clone());
        let (agents, bundles, lent) =
            (self.agents.clone(), bundles_of(policy), self.run_scope.stored.keys().cloned().collect());
        let issued = self.run_scope.issued.clone();
        let plan =
            HomePlan { places, layout, path, agents, bundles, placeholders, copies, mirrored, lent, stand_ins, issued };
        let in_use = HomeInUse::enter(home, plan, &mut self.notes)?;
        *lock(&in_use.temporary) = self.give_temporary_folders(environment)?;
        Ok(Some(in_use))
    }

    /// Leads every variable that names a closed place in the user's home to that place in the run's, at `home`.
    fn set_home_variables(&self, home: &Path, environment: &mut Environment) {
        let is_moved = self.home.real.as_deref() != Some(home);
        let moved = |(name, value): (&OsString, &OsString)| {
            let value = Path::new(value);
            let is_a_tools = self.home.moved.iter().any(|(moved_by, to, _)| name == moved_by && to == value);
            let is_closed = || {
                self.home.below_home(value).is_some()
                    && !value.as_os_str().as_encoded_bytes().contains(&b':')
                    && !self.is_visible(&resolve(value).target)
            };
            let place = self.home.inside(value).filter(|_| is_a_tools || (is_moved && is_closed()))?;
            Some((name.clone(), home.join(place).components().collect::<PathBuf>()))
        };
        for (name, value) in Vec::from_iter(environment.iter().filter_map(moved)) {
            environment.set(name, value);
        }
        if is_moved {
            environment.set("HOME", home);
        }
        // Java takes the home from the password file, which only a mount can change.
        if self.layout.rung != Rung::Netns {
            let mut options = environment.get("MAVEN_OPTS").unwrap_or_default().to_owned();
            options.push(format!(" -Duser.home={}", home.display()));
            environment.set("MAVEN_OPTS", options);
            if environment.get("GRADLE_USER_HOME").is_none() {
                environment.set("GRADLE_USER_HOME", home.join(".gradle"));
            }
        }
    }

    /// The store that pnpm has noted in `node_modules`. It refuses to work with another.
    pub(super) fn pnpm_store_in_use(&self) -> Option<PathBuf> {
        let noted = read_text(&self.run_scope.places.project.join("node_modules/.modules.yaml"))?;
        let line = noted.split_once("storeDir")?.1.lines().next()?;
        Path::new(line.trim_matches(['"', '\'', ':', ' ', ','])).parent().map(Path::to_owned)
    }

    /// Left alone, pnpm would see that the home is on another mount, and make a store in the project.
    fn keep_pnpms_store(&self, home: &Path, copies: &mut [SettingsCopy], environment: &mut Environment) {
        let places = &self.run_scope.places;
        if self.layout.rung != Rung::Netns
            || ![&places.project, &places.working].iter().any(|it| it.join("package.json").exists())
        {
            return;
        }
        let usual =
            places.path("$PNPM_HOME/store").or_else(|_| places.path("${XDG_DATA_HOME:-~/.local/share}/pnpm/store"));
        let store = self.pnpm_store_in_use().or(usual.ok()).filter(|store| !self.run_scope.holds(store));
        let Some(store) = store.and_then(|store| self.home.inside(&store)).map(|place| home.join(place)) else {
            return;
        };
        // Version 11 reads only the variable, and earlier ones only the file.
        for copy in copies.iter_mut().filter(|copy| copy.place.ends_with("pnpm/rc")) {
            copy.defaults = Some(format!("store-dir={}\n", store.display()));
        }
        environment.set("pnpm_config_store_dir", store);
    }

    fn give_temporary_folders(&mut self, environment: &mut Environment) -> io::Result<Option<Temporary>> {
        let runtime =
            environment.get("XDG_RUNTIME_DIR").map(|folder| resolve(folder.as_ref()).target).filter(|it| it.is_dir());
        if self.layout.rung != Rung::Netns {
            let own = self.layout.tmp.join(".runtime");
            make_private_folder(&own)?;
            for socket in self.mounts.iter().filter(|mount| mount.access == Access::Socket) {
                if let Some(link) =
                    runtime.iter().find_map(|it| socket.path.strip_prefix(it).ok()).map(|it| own.join(it))
                {
                    make_private_folder(link.parent().unwrap_or(&own))?;
                    std::os::unix::fs::symlink(&socket.path, link)?;
                }
            }
            environment.set("XDG_RUNTIME_DIR", own);
            return Ok(None);
        }
        let temporary = Temporary::make(&self.run_scope.places)?;
        let private = ["/tmp", "/var/tmp"].map(|folder| resolve(folder.as_ref()).target);
        let is_apart = |folder: &PathBuf| {
            !private.iter().chain([&self.home_path]).any(|it| it.starts_with(folder) || folder.starts_with(it))
        };
        let runtime = runtime.filter(is_apart).unwrap_or(WITHOUT_A_RUNTIME_FOLDER.into());
        environment.set("XDG_RUNTIME_DIR", &runtime);
        for (name, path) in ["tmp", "var", "runtime"].into_iter().zip(private.into_iter().chain([runtime])) {
            let is_private =
                self.mounts.nearest(&path).is_some_and(|it| it.path == path && it.access == Access::Private);
            if is_private || (name == "runtime" && !self.run_scope.holds(&path)) {
                self.mounts.retain(|mount| mount.path != path);
                let source = temporary.folder(name)?;
                // Codex covers a folder of `/tmp` at each path that the table of mounts gives for it, and needs all to exist.
                if self.nested_sandboxes && name == "tmp" {
                    self.add(&source, Access::Mapped { source: source.clone(), writable: true });
                }
                self.add(&path, Access::Mapped { source, writable: true });
            }
        }
        Ok(Some(temporary))
    }

    /// The ports on which an agent of this run waits for the browser, if the user may be about to sign in.
    pub fn sign_in_ports(&self, command: &[OsString], environment: &mut Environment) -> Vec<u16> {
        let is_signed_out = |agent: &&&AgentFolder| {
            let has_key = |name: &str| config::variable(name).is_some() || self.run_scope.stored.contains_key(name);
            command.iter().any(|word| word == "login")
                || !(agent.is_signed_in(&self.run_scope.places) || agent.keys.iter().any(|(.., name)| has_key(name)))
        };
        let port_of = |agent: &&AgentFolder| match agent.name {
            "codex" | "opencode" => Some(1455),
            "gemini" => {
                let free = std::net::TcpListener::bind(("127.0.0.1", 0)).and_then(|it| it.local_addr()).ok()?.port();
                environment.set("OAUTH_CALLBACK_PORT", free.to_string());
                Some(free)
            }
            _ => None,
        };
        let ports = BTreeSet::from_iter(self.agents.iter().filter(is_signed_out).filter_map(port_of));
        ports.into_iter().collect()
    }
}
