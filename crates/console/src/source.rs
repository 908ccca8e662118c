//! Where the console's runs come from: a state folder, or a daemon's fleet as one token sees it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use config::Halts;
use control::remote::{Changed, Pending, Reply, Selection};
use control::{LiveStatus, Request};
use enforce::{BudgetBalance, Status};
use policy::UserError;
use record::usage::Use;
use record::{Run, RunEnd, RunState};

use crate::display;
use crate::response::ErrorPage;

/// Every call may wait. It refuses what its user may not do, whatever the pages offer.
pub trait Source: Send + Sync {
    fn rights(&self) -> Rights;
    /// Every run once, in no order. It must be quick with many thousands.
    fn list(&self) -> Result<Vec<Arc<Listed>>, ErrorPage>;
    /// Some of those, with how the live ones stand.
    fn views(&self, listed: Vec<Arc<Listed>>) -> Vec<RunView>;
    /// One run by its id or name, with all its chains.
    fn view(&self, wanted: &str) -> Result<RunView, ErrorPage>;
    /// The oldest first, each with its run's name.
    fn questions(&self) -> Result<Vec<(String, Pending)>, ErrorPage>;
    fn halts(&self) -> Result<Halts, UserError>;
    /// `None` while it is being added up.
    fn spending(&self, since: SystemTime) -> Result<Option<Spending>, ErrorPage>;
    /// Returns once it is in force.
    fn act(&self, action: Action) -> Result<Changed, ErrorPage>;
    fn evidence(&self, run: &str) -> Result<File, ErrorPage>;
    /// A daemon records the requests that it refuses.
    fn note_refusal(&self, _only_reads: bool, _path: &str, _status: u16) {}
}

#[derive(Clone)]
pub struct Rights {
    /// The token that is logged in to a daemon.
    pub who: Option<String>,
    pub answers: bool,
    pub operates: bool,
    /// The machine's own policy and protections.
    pub sees_settings: bool,
    /// A daemon's token must not reach into its machine.
    pub edits_files: bool,
}

/// What is known of a run without asking it or reading its whole record.
#[derive(Clone, Default)]
pub struct Listed {
    pub id: String,
    pub name: Option<String>,
    pub started: Option<SystemTime>,
    pub command: String,
    pub rung: String,
    pub folder: PathBuf,
    pub labels: BTreeMap<String, String>,
    pub is_live: bool,
    /// The last line of its record, if its source reads that.
    pub end: Option<RunEnd>,
    /// How a daemon has ended it.
    pub ended_as: Option<RunState>,
    /// The oldest first. A daemon's list leaves them out.
    pub chains: Vec<Run>,
}

pub struct RunView {
    pub listed: Arc<Listed>,
    /// `None` unless it is live and answers.
    pub status: Option<LiveStatus>,
    /// The file of its `--policy`, if it was seen live with one.
    pub named: Option<PathBuf>,
    /// Its open connections, if its source counts them.
    pub open: Option<u32>,
}

pub enum Action {
    Answer {
        id: String,
        reply: Reply,
    },
    Halt {
        halted: bool,
        selection: Selection,
    },
    Kill {
        run: String,
    },
    /// Gives a run a rule, or takes back a rule or an approval.
    Change {
        run: String,
        request: Request,
    },
}

#[derive(Clone)]
pub struct Spending {
    /// Of calls to models, by day, model and labels.
    pub uses: Vec<Use>,
    pub budgets: Vec<BudgetBalance>,
    /// The runs that are left out, since their records do not verify.
    pub broken: Vec<String>,
}

impl Listed {
    /// Its name, or else its id.
    pub(crate) fn title(&self) -> String {
        display::short(self.name.as_ref().unwrap_or(&self.id))
    }

    pub(crate) fn second(&self) -> u64 {
        self.started.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default().as_secs()
    }
}

impl RunView {
    pub(crate) fn own(&self) -> Option<&Status> {
        self.status.as_ref().map(|status| &status.own)
    }

    pub(crate) fn halted_by(&self) -> Option<String> {
        let halted = self.own().filter(|status| status.state == RunState::Halted)?;
        Some(display::lines(halted.halted_by.as_deref().unwrap_or_default()))
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.own()?.problem.as_deref().map(display::lines)
    }

    /// The lists in its status: each with its title, its first items, and how many more there are.
    pub(crate) fn lists(&self) -> Vec<(&'static str, Vec<String>, usize)> {
        const MAX_ITEMS: usize = 5;
        let Some(status) = self.own() else { return Vec::new() };
        let (bundles, rules) = (status.bundles.iter().collect(), &status.rules);
        let lists = [
            ("Bundles", bundles),
            ("Allows", rules.allow.iter().collect()),
            ("Asks", rules.ask.iter().collect()),
            ("Denies", rules.deny.iter().collect()),
        ];
        let shortened = |(title, items): (_, Vec<&String>)| {
            let first = items.iter().take(MAX_ITEMS).map(|item| display::short(item)).collect();
            (title, first, items.len().saturating_sub(MAX_ITEMS))
        };
        lists.map(shortened).into()
    }
}
