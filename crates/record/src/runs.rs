//! The `runs` folder: one folder for each run, named by its id.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ring::rand::{SecureRandom, SystemRandom};

use crate::{Reader, Writer};

pub struct Runs {
    folder: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub id: String,
    pub folder: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error("there are no runs yet\n    hint: start one with `doorward run -- COMMAND`")]
    NoRuns,
    #[error("no run has the id or name `{0}`\n    hint: give an id, the start of one, a `--name`, or `last`")]
    Unknown(String),
    #[error("`{0}` is the start of several ids\n    hint: choose from {1}")]
    Ambiguous(String, String),
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
}

impl Runs {
    pub fn new(state_folder: &Path) -> Self {
        Self { folder: state_folder.join("runs") }
    }

    /// Makes a run with a new id and an empty record, both private to the user.
    pub fn create(&self) -> io::Result<(Run, Writer)> {
        let run = self.run(new_id()?);
        DirBuilder::new().recursive(true).mode(0o700).create(&run.folder)?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(run.record())?;
        // Only readers' sense of "live" rests on the lock, and not every file system has locks.
        let _ = file.lock();
        let writer = Writer::new(file, run.id.clone());
        Ok((run, writer))
    }

    fn run(&self, id: String) -> Run {
        Run { folder: self.folder.join(&id), id }
    }

    pub fn all(&self) -> Result<Vec<Run>, FindError> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| FindError::Unreadable(self.folder.clone(), error))?,
        };
        Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).map(|id| self.run(id)).collect())
    }

    /// Finds a run by its id, its name (the newest so named), a unique prefix of its id, or `last`.
    pub fn find(&self, wanted: &str) -> Result<Run, FindError> {
        let all = self.all()?;
        if let Some(run) = all.iter().find(|run| run.id == wanted) {
            return Ok(run.clone());
        }
        let started = all.iter().filter_map(|run| Some((run.start()?, run)));
        let named = started.filter(|((_, name), _)| wanted == "last" || name.as_deref() == Some(wanted));
        if let Some((_, run)) = named.max_by(|a, b| a.0.cmp(&b.0)) {
            return Ok(run.clone());
        }
        match &all.iter().filter(|run| !wanted.is_empty() && run.id.starts_with(wanted)).collect::<Vec<_>>()[..] {
            [run] => Ok((*run).clone()),
            [] if wanted == "last" => Err(FindError::NoRuns),
            [] => Err(FindError::Unknown(wanted.into())),
            many => Err(FindError::Ambiguous(
                wanted.into(),
                Vec::from_iter(many.iter().take(8).map(|run| &*run.id)).join(", "),
            )),
        }
    }
}

impl Run {
    pub fn record(&self) -> PathBuf {
        self.folder.join("record.jsonl")
    }

    pub fn name(&self) -> Option<String> {
        self.start()?.1
    }

    /// Its time and name, from the first line.
    fn start(&self) -> Option<(String, Option<String>)> {
        let first = Reader::open(&self.record()).ok()?.next_line().ok()??.fields();
        let text = |key: &str| first.get(key)?.as_str().map(str::to_owned);
        Some((text("time")?, text("name")))
    }
}

/// 60 random bits, in letters that are hard to misread. No id begins with `last`.
pub fn new_id() -> io::Result<String> {
    const LETTERS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let mut random = [0; 12];
    SystemRandom::new().fill(&mut random).map_err(|_| io::Error::other("the system gives no random numbers"))?;
    Ok(random.iter().map(|byte| char::from(LETTERS[usize::from(byte % 32)])).collect())
}
