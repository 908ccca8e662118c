//! What every page has around it: the questions that wait, and the halts.

use config::Halts;

use crate::display;
use crate::questions::Question;
use crate::response::ErrorPage;
use crate::state::Console;

pub(crate) struct Frame {
    pub section: &'static str,
    pub waiting: usize,
    pub questions: Vec<Question>,
    /// The stored halts, in words. They bind runs that start later too.
    pub halts: Option<String>,
    pub all_halted: bool,
}

impl Console {
    pub(crate) fn frame(&self, section: &'static str) -> Result<Frame, ErrorPage> {
        let (waiting, questions) = self.questions()?;
        let stored = Halts::read(&self.places);
        let all_halted = stored.as_ref().is_ok_and(|halts| halts.all);
        let halts = match stored {
            Err(error) => Some(display::short(&error.what)),
            Ok(halts) if halts.all => Some("Every run is halted, and so is each one that starts.".into()),
            Ok(halts) => {
                // A halt by id shows on its run, and binds no other.
                let names = halts.runs.into_iter().filter(|name| self.runs.elsewhere(name).is_none());
                let all = Vec::from_iter(names.chain(halts.labels.iter().map(Halts::as_flags)));
                (!all.is_empty()).then(|| display::short(&format!("Halted by name or label: {}", all.join(", "))))
            }
        };
        Ok(Frame { section, waiting, questions, halts, all_halted })
    }
}
