//! Finds the first rung that works on this machine.

use std::collections::VecDeque;
use std::fmt;

use crate::{Error, Kernel, Rung, Sandbox};

/// A rung that cannot work here.
#[derive(Clone, Debug)]
pub struct Refused {
    pub(crate) rung: Rung,
    pub cause: String,
    pub hint: String,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}\n    hint: {}", self.rung.name(), self.cause, self.hint)
    }
}

pub struct RungSelector {
    kernel: Kernel,
    untried: VecDeque<Rung>,
    trying: Result<Option<Sandbox>, Error>,
    pub refused: Vec<Refused>,
}

impl RungSelector {
    /// Begins with the first of `rungs`, which sets up while the caller prepares. Call it before any
    /// thread starts, and before any secret is read or key made.
    pub fn start(kernel: Kernel, rungs: &[Rung]) -> Self {
        let mut selector =
            Self { kernel, untried: rungs.iter().copied().collect(), trying: Ok(None), refused: Vec::new() };
        selector.trying = selector.open_next();
        selector
    }

    /// The first rung that works, if any does. It may fork for another.
    pub fn settle(&mut self) -> Result<Option<Sandbox>, Error> {
        while let Some(mut sandbox) = std::mem::replace(&mut self.trying, Ok(None))? {
            match sandbox.await_layout() {
                Ok(()) => return Ok(Some(sandbox)),
                Err(error) => self.note(sandbox.layout().rung, error)?,
            }
            drop(sandbox);
            self.trying = self.open_next();
        }
        Ok(None)
    }

    fn open_next(&mut self) -> Result<Option<Sandbox>, Error> {
        while let Some(rung) = self.untried.pop_front() {
            match Sandbox::open(rung, self.kernel) {
                Ok(sandbox) => return Ok(Some(sandbox)),
                Err(error) => self.note(rung, error)?,
            }
        }
        Ok(None)
    }

    /// Only what the machine lacks is a reason to go on to a weaker rung.
    fn note(&mut self, rung: Rung, error: Error) -> Result<(), Error> {
        let Error::Unavailable { cause, hint } = error else { return Err(error) };
        self.refused.push(Refused { rung, cause, hint });
        Ok(())
    }
}
