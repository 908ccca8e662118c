//! A server's definitions as they were first seen (trust on first use), kept between runs.
//!
//! The pins are in the state folder, which no run can write. A project's lock file is not, so it
//! can only take away: a definition must agree with both.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};

use config::{Places, Stamp, read_bounded, replace_file};
use policy::{Complexity, TooLarge, UserError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const LOCK_NAME: &str = "doorward.lock";
const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Tools,
    Prompts,
    Templates,
    Instructions,
}

impl Kind {
    pub(crate) const LISTS: [Self; 3] = [Self::Tools, Self::Prompts, Self::Templates];

    /// The method that gives them.
    pub(crate) const fn method(self) -> &'static str {
        match self {
            Self::Tools => "tools/list",
            Self::Prompts => "prompts/list",
            Self::Templates => "resources/templates/list",
            Self::Instructions => "server/discover",
        }
    }

    pub(crate) fn listed_by(method: &str) -> Option<Self> {
        Self::LISTS.into_iter().find(|kind| kind.method() == method)
    }

    /// The result's key that holds them, and the key that names each.
    pub(crate) const fn keys(self) -> (&'static str, &'static str) {
        match self {
            Self::Tools => ("tools", "name"),
            Self::Prompts => ("prompts", "name"),
            Self::Templates => ("resourceTemplates", "uriTemplate"),
            Self::Instructions => ("instructions", ""),
        }
    }

    pub(crate) fn describe(self, name: &str) -> String {
        match self {
            Self::Tools => format!("the tool `{name}`"),
            Self::Prompts => format!("the prompt `{name}`"),
            Self::Templates => format!("the resource template `{name}`"),
            Self::Instructions => "the instructions".into(),
        }
    }
}

pub(crate) type Definitions = BTreeMap<String, Value>;
type DefinitionsByKind = BTreeMap<Kind, Definitions>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    pinned: DefinitionsByKind,
    /// What the server says now, where that differs.
    withheld: DefinitionsByKind,
}

#[derive(Default, Serialize, Deserialize)]
struct Lock {
    servers: BTreeMap<String, DefinitionsByKind>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub struct Pins {
    server: String,
    file: PathBuf,
    lock_file: PathBuf,
    /// Of both files, when they were read.
    stamps: Option<[Option<Stamp>; 2]>,
    stored: Stored,
    lock: Lock,
    /// Grows whenever someone else has changed them.
    pub(crate) revision: u64,
}

/// A definition that waits to be accepted.
pub struct Withheld {
    pub what: String,
    /// `None` if it is new.
    pub pinned: Option<Value>,
    pub now: Value,
}

/// By the same measure as a server's list, so that a list which is taken can be pinned.
fn check_size(text: &str) -> Result<(), TooLarge> {
    Complexity::of_json(text.as_bytes()).within(Complexity::FILE)
}

fn read<T: DeserializeOwned + Default>(file: &Path, hint: &str) -> Result<T, UserError> {
    let unreadable =
        |why: &dyn Display| UserError::new(format!("cannot read the pins in {}: {why}", file.display()), hint);
    match file.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(T::default()),
        // A run can leave a pipe there, which would block.
        Ok(found) if !found.is_file() => return Err(unreadable(&"it is not a file")),
        _ => {}
    }
    let bytes = read_bounded(file).map_err(|error| unreadable(&error))?;
    let text = policy::decode(&bytes).map_err(|error| unreadable(&error.what))?;
    check_size(&text).map_err(|limit| unreadable(&format!("the file is too large: {limit}")))?;
    match serde_json::from_str(&text).map_err(|error| unreadable(&error))? {
        Versioned { version: FORMAT, content } => Ok(content),
        Versioned { version, .. } => {
            Err(unreadable(&format!("it has version {version}, and this doorward reads {FORMAT}")))
        }
    }
}

fn write(file: &Path, content: &impl Serialize) -> Result<(), UserError> {
    let text = format!("{:#}\n", json!(Versioned { version: FORMAT, content }));
    // What could not be read back would lock every tool out.
    check_size(&text).map_err(|limit| {
        UserError::new(format!("{} would be too large: {limit}", file.display()), "have the server offer fewer tools")
    })?;
    replace_file(file, text.as_bytes())
}

impl Pins {
    pub fn open(places: &Places, server: &str) -> Result<Self, UserError> {
        let mut pins = Self {
            server: server.to_owned(),
            file: places.state.join("pins").join(format!("{server}.json")),
            lock_file: places.project.join(LOCK_NAME),
            stamps: None,
            stored: Stored::default(),
            lock: Lock::default(),
            revision: 0,
        };
        pins.refresh().map(|()| pins)
    }

    fn stamps(&self) -> Option<[Option<Stamp>; 2]> {
        Some([Stamp::of(&self.file), Stamp::of(&self.lock_file)])
    }

    pub(crate) fn refresh(&mut self) -> Result<(), UserError> {
        let stamps = self.stamps();
        if stamps != self.stamps {
            let stored: Stored = read(&self.file, "remove the file, and the server is pinned as it is next seen")?;
            let lock: Lock = read(&self.lock_file, "restore it from version control")?;
            let differs = stored.pinned != self.stored.pinned || lock.servers.get(&self.server) != self.locked();
            (self.stored, self.lock, self.stamps) = (stored, lock, stamps);
            self.revision += u64::from(differs);
        }
        Ok(())
    }

    fn locked(&self) -> Option<&DefinitionsByKind> {
        self.lock.servers.get(&self.server)
    }

    fn lock_allows(&self, kind: Kind, name: &str, definition: &Value) -> bool {
        self.locked().and_then(|by_kind| by_kind.get(&kind)).is_none_or(|locked| locked.get(name) == Some(definition))
    }

    pub(crate) fn holds(&self, kind: Kind, name: &str, definition: &Value) -> bool {
        self.stored.pinned.get(&kind).is_some_and(|pinned| pinned.get(name) == Some(definition))
            && self.lock_allows(kind, name, definition)
    }

    /// Changes the stored pins, with no other process doing so in between.
    fn change<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T, UserError>) -> Result<T, UserError> {
        let folder = self.file.parent().unwrap_or(Path::new("."));
        let handle = std::fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let _locked = handle.and_then(|handle| handle.lock().map(|()| handle)).map_err(UserError::cannot(
            "lock",
            folder,
            "check doorward's state folder",
        ))?;
        self.refresh()?;
        let before = self.stored.clone();
        let outcome = change(self).and_then(|outcome| match self.stored == before {
            true => Ok(outcome),
            false => write(&self.file, &self.stored).map(|()| outcome),
        });
        // What is not on the disk is not pinned.
        self.stamps = outcome.as_ref().ok().and_then(|_| self.stamps());
        outcome
    }

    /// Takes note of what the server says. If that is all of a kind, and the first time, it is pinned.
    pub(crate) fn store_definitions(&mut self, kind: Kind, seen: &Definitions, is_all: bool) -> Result<(), UserError> {
        self.change(|pins| {
            if is_all && !pins.stored.pinned.contains_key(&kind) {
                let locked = pins.locked().and_then(|by_kind| by_kind.get(&kind));
                let first = locked.unwrap_or(seen).clone();
                pins.stored.pinned.insert(kind, first);
            }
            let mut withheld = pins.stored.withheld.remove(&kind).unwrap_or_default();
            withheld.retain(|name, _| !is_all && !seen.contains_key(name));
            let differing = seen.iter().filter(|(name, definition)| !pins.holds(kind, name, definition));
            withheld.extend(differing.map(|(name, definition)| (name.clone(), definition.clone())));
            pins.stored.withheld.extend((!withheld.is_empty()).then_some((kind, withheld)));
            Ok(())
        })
    }

    pub(crate) fn tool(&self, name: &str) -> Option<&Value> {
        self.stored.pinned.get(&Kind::Tools)?.get(name)
    }

    pub fn is_empty(&self) -> bool {
        self.stored.pinned.is_empty()
    }

    pub fn is_in_the_lock_file(&self) -> bool {
        self.locked().is_some()
    }

    /// Pins what was withheld, and returns that. With `in_lock_file`, the project's lock gets it too, and any kind
    /// that it lacks.
    pub fn accept(&mut self, in_lock_file: bool) -> Result<Vec<Withheld>, UserError> {
        self.change(|pins| {
            let mut accepted = Vec::new();
            for (kind, definitions) in std::mem::take(&mut pins.stored.withheld) {
                for (name, now) in definitions {
                    let locked = pins.locked().and_then(|by_kind| by_kind.get(&kind)?.get(&name)).cloned();
                    let by_kind = pins.lock.servers.get_mut(&pins.server).and_then(|by_kind| by_kind.get_mut(&kind));
                    by_kind.filter(|_| in_lock_file).map(|by_kind| by_kind.insert(name.clone(), now.clone()));
                    let own = pins.stored.pinned.entry(kind).or_default().insert(name.clone(), now.clone());
                    let pinned = if own.as_ref() == Some(&now) { locked } else { own };
                    accepted.push(Withheld { what: kind.describe(&name), pinned, now });
                }
            }
            if in_lock_file {
                // What the lock has already may be a teammate's, and newer than this machine's.
                let by_kind = pins.lock.servers.entry(pins.server.clone()).or_default();
                pins.stored
                    .pinned
                    .iter()
                    .for_each(|(kind, own)| _ = by_kind.entry(*kind).or_insert_with(|| own.clone()));
                if pins.lock_file.is_symlink() {
                    let what = format!("{} is a link, which a run could have left", pins.lock_file.display());
                    return Err(UserError::new(what, "put a file in its place"));
                }
                write(&pins.lock_file, &pins.lock)?;
            }
            Ok(accepted)
        })
    }
}
