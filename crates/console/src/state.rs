//! What the console's routes share.

use std::path::Path;
use std::sync::Arc;

use axum::http::StatusCode;
use config::Places;
use record::{Run, Runs};

use crate::display;
use crate::protection::Measurements;
use crate::response::ErrorPage;
use crate::runs::{RunCache, RunView};
use crate::tally::Tallies;
use crate::verification::Verifications;

/// It keeps only what saves work. The runs and the files are the truth, and nothing is read while no
/// page is open.
pub(crate) struct Console {
    pub places: Places,
    /// A daemon's token must not reach into its machine, so there no file is edited.
    pub is_of_daemon: bool,
    pub runs: Runs,
    pub run_cache: RunCache,
    pub tallies: Tallies,
    pub verifications: Verifications,
    pub measurements: Measurements,
}

pub(crate) type Shared = axum::extract::State<Arc<Console>>;

impl Console {
    pub(crate) fn may_edit_files(&self) -> Result<(), ErrorPage> {
        let hint = "Push the run's policy, or edit the daemon's settings on its machine.";
        if self.is_of_daemon {
            Err(ErrorPage::new(StatusCode::FORBIDDEN, "A daemon's console changes no file", hint))
        } else {
            Ok(())
        }
    }

    /// From the home, since the console shows many projects.
    pub(crate) fn shown(&self, path: &Path) -> String {
        let below = self.places.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
        display::short(&below.map_or_else(|| path.display().to_string(), |rest| format!("~/{}", rest.display())))
    }

    /// Only a whole id finds a run, so that no text from a request becomes a path.
    pub(crate) fn run(&self, id: &str) -> Result<Run, ErrorPage> {
        self.runs.elsewhere(id).filter(|run| run.folder.exists()).ok_or_else(|| {
            ErrorPage::new(
                StatusCode::NOT_FOUND,
                "There is no such run",
                "It may have been pruned. Start from the runs.",
            )
        })
    }

    /// The newest first.
    pub(crate) fn views(&self) -> Result<Vec<RunView>, ErrorPage> {
        let all = self.runs.all().map_err(ErrorPage::internal)?;
        let newest_first = self.runs.oldest_first(all).into_iter().rev();
        Ok(self
            .run_cache
            .views_of(&self.places.state, newest_first.filter(|run| self.runs.elsewhere(&run.id).is_some()).collect()))
    }

    pub(crate) fn view(&self, id: &str) -> Result<RunView, ErrorPage> {
        self.run_cache
            .views_of(&self.places.state, vec![self.run(id)?])
            .pop()
            .ok_or_else(|| ErrorPage::internal("the run is gone"))
    }
}
