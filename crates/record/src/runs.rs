//! The runs of a state folder: one folder for each, named by its id, and the ledger that lists them.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::chain::Link;
use crate::id::is_id;
use crate::ledger::LedgerOfRuns;
use crate::lookup::{Position, choose};
use crate::reader::first_line;
use crate::{
    Delivery, Entry, Event, FindError, FirstLine, Key, Listing, Order, Reader, RunEnd, RunStart, Signed, Writer, new_id,
};

pub struct Runs {
    pub(crate) folder: PathBuf,
    pub(crate) ledger: LedgerOfRuns,
    /// Where the user stands.
    project: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub id: String,
    pub folder: PathBuf,
}

impl Runs {
    pub fn ledger_file(&self) -> &Path {
        &self.ledger.path
    }

    pub fn new(state_folder: &Path) -> Self {
        Self { folder: state_folder.join("runs"), ledger: LedgerOfRuns::of(state_folder), project: None }
    }

    /// Makes `last` the newest run of `project`, or else of the nearest project around it that has one.
    pub fn seen_from(self, project: &Path) -> Self {
        Self { project: Some(project.to_owned()), ..self }
    }

    /// The one among `runs` that a name or `last` means.
    fn newest(&self, wanted: &str, runs: Vec<Run>) -> Option<String> {
        let (runs, mut nearest) = (self.oldest_first(runs), None);
        let Some(here) = self.project.as_ref().filter(|_| wanted == "last") else {
            return runs.last().map(|run| run.id.clone());
        };
        for run in runs.iter().rev() {
            let project = run.first_line().and_then(|first| first.start.project.or(first.start.folder));
            let distance = project.and_then(|project| Some(here.strip_prefix(project).ok()?.iter().count()));
            let distance = distance.unwrap_or(usize::MAX);
            if nearest.is_none_or(|(least, _)| distance < least) {
                nearest = Some((distance, run));
            }
            if distance == 0 {
                break;
            }
        }
        nearest.map(|(_, run)| run.id.clone())
    }

    /// What tells this state folder from others that share a database.
    pub fn origin(&self) -> String {
        Self::origin_of(first_line(&self.ledger.path).as_ref().map(|first| &*first.bytes))
    }

    /// The origin of a state folder whose ledger begins with `first_line`.
    pub fn origin_of(first_line: Option<&[u8]>) -> String {
        first_line.map_or(Link::FIRST, Link::to).as_str().into()
    }

    /// Makes a run with a new id, private to the user. Its record holds `start` and a checkpoint, and
    /// the ledger lists it. With `sync`, this and every later line waits for the disk.
    pub fn begin(&self, key: Arc<Key>, sync: bool, start: &RunStart) -> io::Result<(Run, Writer)> {
        self.begin_as(new_id()?, key, sync, start)
    }

    pub fn begin_as(&self, id: String, key: Arc<Key>, sync: bool, start: &RunStart) -> io::Result<(Run, Writer)> {
        let run = self.run(id);
        // Under a hidden name until it is signed, so that no reader and no crash finds an empty record.
        let draft = self.run(format!(".{}", run.id));
        crate::make_private_folder(&draft.folder)?;
        let begin = || {
            let file = File::options().write(true).create_new(true).mode(0o600).open(draft.record())?;
            // Only readers' sense of "live" rests on the lock.
            let _ = file.lock();
            let mut writer = Writer::new(file, run.id.clone(), key.clone(), sync);
            writer.append(None, &Event::RunStart(start.clone()))?;
            writer.checkpoint()?;
            let name = start.name.clone();
            let mut ledger = self.ledger.lock()?;
            fs::rename(&draft.folder, &run.folder)?;
            ledger.append(&run.id, &Entry::Started { name, head: writer.head().as_str().into() }, Some(&key), false)?;
            io::Result::Ok(writer)
        };
        // A run that could not begin leaves nothing for `verify` to report.
        let writer = begin().inspect_err(|_| drop([&draft, &run].map(|run| fs::remove_dir_all(&run.folder))))?;
        if sync {
            self.sync(&run, true)?;
        }
        Ok((run, writer))
    }

    /// Ends a record with `end` and the seal, and tells the ledger. Returns the seal's line.
    pub fn seal(&self, mut writer: Writer, end: &Event) -> io::Result<Arc<[u8]>> {
        writer.write_counts(true);
        writer.append(None, end)?;
        writer.sign(true)?;
        let (entry, (key, sync)) =
            (Entry::Sealed { lines: writer.lines(), head: writer.head().as_str().into() }, writer.signer());
        self.ledger.append(writer.run(), &entry, key, sync)?;
        Ok(writer.last_checkpoint())
    }

    /// Notes in the ledger what became of a record after its seal.
    pub fn note(&self, run: &str, delivery: &Delivery, key: &Key) -> io::Result<()> {
        self.ledger.append(run, &Entry::Delivery(delivery.clone()), key, false)
    }

    /// Notes in the ledger that a chain's run is over, so that it may be pruned.
    pub fn note_ended(&self, chain: &str, seal: &str, key: &Key) -> io::Result<()> {
        self.ledger.append(chain, &Entry::Ended { seal: seal.into() }, key, false)
    }

    /// What must be on the disk for a run to outlive a power cut, in the order in which to write it.
    pub fn files_of(&self, run: &Run) -> [PathBuf; 5] {
        let state = self.folder.parent().unwrap_or(&self.folder).to_owned();
        [run.record(), run.folder.clone(), self.folder.clone(), self.ledger.path.clone(), state]
    }

    /// Waits until the disk has the record, and with `whole` its folders and the ledger too.
    pub fn sync(&self, run: &Run, whole: bool) -> io::Result<()> {
        let files = self.files_of(run);
        files[..if whole { files.len() } else { 1 }].iter().try_for_each(|path| File::open(path)?.sync_all())
    }

    pub fn run(&self, id: String) -> Run {
        Run { folder: self.folder.join(&id), id }
    }

    /// A run that is not known here, if `id` has the form of an id.
    pub fn elsewhere(&self, id: &str) -> Option<Run> {
        is_id(id).then(|| self.run(id.into()))
    }

    /// The lines of the ledger that are `wanted`, and the runs that had a folder at that moment.
    pub fn listing(&self, wanted: impl Fn(&Signed) -> bool) -> Result<(Listing, Vec<Run>), FindError> {
        let mut listing = Listing::default();
        let all = self.read_ledger(|line| listing.add(line, &wanted))?;
        Ok((listing, all))
    }

    pub fn read_ledger(&self, each: impl FnMut(&[u8])) -> Result<Vec<Run>, FindError> {
        self.ledger.read(|| self.all(), each).map_err(|error| FindError::Unreadable(self.ledger.path.clone(), error))?
    }

    /// In no order.
    pub fn all(&self) -> Result<Vec<Run>, FindError> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| FindError::Unreadable(self.folder.clone(), error))?,
        };
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| !name.starts_with('.')).map(|id| self.run(id)).collect())
    }

    /// It takes no lock and cannot fail, since `kill last` depends on it.
    pub(crate) fn order(&self) -> Order {
        let (mut order, mut reader) = (Order::default(), Reader::open(&self.ledger.path).ok());
        order.add_ledger(std::iter::from_fn(|| Some(reader.as_mut()?.next_line().ok()??.bytes)));
        order
    }

    pub fn oldest_first(&self, mut runs: Vec<Run>) -> Vec<Run> {
        let order = self.order();
        runs.sort_by_cached_key(|run| (run.position_in(&order), run.id.clone()));
        runs
    }

    /// Finds a run by its id, its name (the newest so named), a unique prefix of its id, or `last`.
    pub fn find(&self, wanted: &str) -> Result<Run, FindError> {
        let all = self.all()?;
        if let Some(run) = all.iter().find(|run| run.id == wanted) {
            return Ok(run.clone());
        }
        let named = all.iter().filter(|run| wanted == "last" || run.name().as_deref() == Some(wanted));
        let newest = self.newest(wanted, named.cloned().collect());
        Ok(self.run(choose(wanted, all.iter().map(|run| &*run.id), newest)?))
    }

    /// The same by the ledger, which still knows a run whose record was emptied, deleted or pruned.
    pub fn find_listed(&self, wanted: &str) -> Result<Run, FindError> {
        let (listing, all) =
            self.listing(|signed| matches!(signed.entry, Entry::Started { .. } | Entry::Pruned { .. }))?;
        let unlisted = || all.iter().filter(|run| listing.about(&run.id).is_empty());
        let ids = listing.runs.keys().chain(unlisted().map(|run| &run.id)).map(String::as_str);
        let is_meant = |name: Option<&str>| wanted == "last" || name == Some(wanted);
        let listed = listing.runs.values().filter_map(|entries| match &entries[..] {
            [Signed { entry: Entry::Started { name, .. }, run, .. }, later @ ..]
                if is_meant(name.as_deref()) && (later.is_empty() || wanted != "last") =>
            {
                Some(self.run(run.clone()))
            }
            _ => None,
        });
        let named = listed.chain(unlisted().filter(|run| is_meant(run.name().as_deref())).cloned());
        Ok(self.run(choose(wanted, ids, self.newest(wanted, named.collect()))?))
    }
}

impl Run {
    pub fn record(&self) -> PathBuf {
        self.folder.join("record.jsonl")
    }

    /// Whether its supervisor is alive.
    pub fn is_live(&self) -> bool {
        Reader::open(&self.record()).is_ok_and(|reader| reader.is_live())
    }

    pub fn name(&self) -> Option<String> {
        self.first_line()?.start.name
    }

    /// `None` if it cannot be read.
    pub fn first_line(&self) -> Option<FirstLine> {
        FirstLine::of(&first_line(&self.record())?.bytes)
    }

    /// Its `run.end` line, with the time. Only the end of the record is read.
    pub fn end(&self) -> Option<(String, RunEnd)> {
        const TAIL: u64 = 16 << 10;
        let size = self.record().metadata().ok()?.len();
        let mut reader = Reader::open_at(&self.record(), size.saturating_sub(TAIL)).ok()?;
        let lines = Vec::from_iter(std::iter::from_fn(|| reader.next_line().ok()?));
        lines.iter().rev().take(4).filter_map(|line| line.parse()).find_map(|line| match line.event {
            Event::RunEnd(end) => Some((line.time, end)),
            _ => None,
        })
    }

    pub(crate) fn position_in(&self, order: &Order) -> Position {
        order.position(&self.id, || self.first_line().map(|first| first.time).unwrap_or_default())
    }
}
