//! Runs `prove` for the page on protection, and keeps its latest result.

use record::protection::Manifest;
use std::io;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use crate::display;
use sandbox::lock;

#[derive(Default)]
pub(crate) struct Measurements(Arc<Mutex<Latest>>);

#[derive(Clone, Default)]
pub(crate) struct Latest {
    pub is_measuring: bool,
    pub manifest: Option<Arc<Manifest>>,
    pub failure: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum MeasureError {
    #[error(transparent)]
    Start(#[from] io::Error),
    /// What `prove` wrote to standard error.
    #[error("{0}")]
    Failed(String),
}

/// In a process of its own, since each lab is forked from one that has no threads.
fn measure() -> Result<Manifest, MeasureError> {
    let done = Command::new(std::env::current_exe()?).args(["prove", "--json"]).stdin(Stdio::null()).output()?;
    serde_json::from_slice(&done.stdout).map_err(|_| MeasureError::Failed(String::from_utf8_lossy(&done.stderr).into()))
}

impl Measurements {
    /// Starts a measurement if `is_due`, unless one is under way.
    pub(crate) fn start(&self, is_due: impl Fn(&Latest) -> bool) -> io::Result<Latest> {
        let (mut latest, shared) = (lock(&self.0), self.0.clone());
        if !latest.is_measuring && is_due(&latest) {
            std::thread::Builder::new().spawn(move || {
                let (manifest, failure) = match measure() {
                    Ok(manifest) => (Some(manifest.into()), None),
                    Err(error) => (None, Some(display::lines(&error.to_string()))),
                };
                *lock(&shared) = Latest { is_measuring: false, manifest, failure };
            })?;
            latest.is_measuring = true;
        }
        Ok(latest.clone())
    }
}
